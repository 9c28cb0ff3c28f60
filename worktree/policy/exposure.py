"""Find the hidden files that a change of ignore files would leave for git, and for the next scan, to take."""

from __future__ import annotations

import os
import stat
from contextlib import suppress

from overtrace.store.content.trees import join
from overtrace.store.diff.trees import changes
from overtrace.store.store import Store
from overtrace.worktree.scan import Scan

from .names import IGNORE_FILE, is_git_name
from .other_ignores import OtherIgnores
from .rules import Rules
from .traces import stored_ignore_file


def exposed_files(store: Store, rules: Rules, scan: Scan, new: bytes) -> list[bytes]:
    """The hidden files that are ignored now, and would not be if the scanned worktree held the tree `new`."""
    edited = {
        change.path.rpartition(b"/")[0]: change.new
        for change in changes(store.trees, scan.tree, new)
        if change.path.rpartition(b"/")[2] == IGNORE_FILE
    }
    if not edited:
        return []
    present = rules.ignore_file
    before = OtherIgnores(rules, present)
    after = OtherIgnores(rules, lambda f: stored_ignore_file(store, edited[f]) if f in edited else present(f))
    exposed = []
    waiting = [path.rstrip(b"/") for path in (*scan.hidden, *scan.visible)]
    while waiting:
        path = waiting.pop()
        with suppress(FileNotFoundError, PermissionError):  # git cannot take those either
            is_folder = stat.S_ISDIR(os.lstat(rules.absolute(path)).st_mode)
            if after.ignores(path, is_folder):
                continue
            if is_folder:
                waiting += (join(path, n) for n in os.listdir(rules.absolute(path)) if not is_git_name(n))
            elif before.ignores(path, False) and rules.is_private(path):
                exposed.append(path)
    return sorted(exposed)
