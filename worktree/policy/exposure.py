"""Find the hidden files that a change of ignore files would leave for git, and for the next scan, to take."""

from __future__ import annotations

import os
import stat
from contextlib import suppress

from overtrace.store.diff.trees import changes
from overtrace.store.store import Store
from overtrace.store.trees import Entry, join, parents
from overtrace.worktree.scan import Scan

from .gitignore import MAX_IGNORE_FILE, Ignores
from .rules import Kind, Rules, is_git_name, read_start


def exposed_files(store: Store, rules: Rules, scan: Scan, new: bytes) -> list[bytes]:
    """The hidden files that are ignored now, and would not be if the scanned worktree held the tree `new`."""
    edited = {
        change.path.rpartition(b"/")[0]: change.new
        for change in changes(store.trees, scan.tree, new)
        if change.path.rpartition(b"/")[2] == b".gitignore"
    }
    if not edited:
        return []
    before, after = _Ignoring(store, rules, {}), _Ignoring(store, rules, edited)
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
            elif before.ignores(path, False) and rules.classify(path, False) is Kind.HIDDEN:
                exposed.append(path)
    return sorted(exposed)


class _Ignoring:
    """The worktree's ignore files, with those of some folders replaced."""

    def __init__(self, store: Store, rules: Rules, replaced: dict[bytes, Entry | None]) -> None:
        self.store = store
        self.rules = rules
        self.replaced = replaced
        # None for a folder that is itself ignored.
        self._inside: dict[bytes, Ignores | None] = {}

    def ignores(self, path: bytes, is_folder: bool) -> bool:
        for folder in reversed(list(parents(path))):
            if folder not in self._inside:
                self._inside[folder] = self._enter(folder)
        found = self._inside[path.rpartition(b"/")[0]]
        return found is None or found.match(path, is_folder)

    def _enter(self, folder: bytes) -> Ignores | None:
        scope = self.rules.scope(folder)
        above = scope.repository.ignores if scope.is_repository else self._inside[folder.rpartition(b"/")[0]]
        if above is None or (not scope.is_repository and above.match(folder, True)):
            return None
        return above.with_file(folder, self._ignore_file(folder))

    def _ignore_file(self, folder: bytes) -> bytes:
        """Git does not follow an ignore file that is a symlink."""
        if folder not in self.replaced:
            file = self.rules.absolute(join(folder, b".gitignore"))
            return b"" if os.path.islink(file) else read_start(file, MAX_IGNORE_FILE)
        entry = self.replaced[folder]
        is_read = entry and stat.S_ISREG(entry.mode) and entry.size <= MAX_IGNORE_FILE
        return self.store.files.read(entry) if entry and is_read else b""
