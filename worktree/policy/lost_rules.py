"""Find, in git's reflogs, ignore rules that a checkout, reset or stash took away while no scan looked."""

from __future__ import annotations

import os
import re
from collections.abc import Container
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from overtrace.store.content.trees import is_within, join
from overtrace.system.disk import status_of
from overtrace.worktree.git import objects
from overtrace.worktree.git.repository import Worktree

from .gitignore import MAX_IGNORE_FILE
from .names import IGNORE_FILE
from .other_ignores import OtherIgnores
from .rules import Rules

# Of each reflog. Each costs a git process, once, if an untracked file is older.
_MOST_MOVES = 10
_TAIL_BYTES = 16 << 10
_ENTRY = re.compile(rb"^([0-9a-f]{40,64}) ([0-9a-f]{40,64}) .*?> (\d+) [-+]\d+\t?(.*)$", re.MULTILINE)
# Reflogs in a reftable are read through git.
_MOST_LISTED = 100
_LISTED = re.compile(rb"^([0-9a-f]{40,64}) \S*@\{(\d+)\} ?(.*)$", re.MULTILINE)


class Move(NamedTuple):
    """Git replaced the files of one commit with those of another."""

    left: str
    arrived: str
    # In seconds.
    time: int

    @property
    def key(self) -> str:
        return f"{self.left[:12]} {self.time}"


def recent_moves(checkout: Worktree) -> list[Move]:
    # A checkout of the outer repository that recurses into a submodule gives no reason there.
    of_head = [
        Move(old.decode(), new.decode(), int(time))
        for old, new, time, action in _entries(checkout, checkout.git_dir, "HEAD")
        if old != new and (not action or action.startswith((b"checkout", b"reset")))
    ]
    stashes = [
        Move(new.decode(), f"{new.decode()}^", int(time))
        for _, new, time, _ in _entries(checkout, checkout.common_dir, "refs/stash")
    ]
    return of_head[-_MOST_MOVES:] + stashes[-_MOST_MOVES:]


def _entries(checkout: Worktree, folder: Path | None, ref: str) -> list[tuple[bytes, bytes, bytes, bytes]]:
    """Oldest first: the commits before and after, the time and the reason."""
    if folder and (folder / "reftable").is_dir():
        options = ("--no-show-signature", "--ignore-missing", "--date=unix", "--format=%H %gd %gs")
        listed = _LISTED.findall(checkout.git("log", "-g", f"-{_MOST_LISTED}", *options, ref, "--"))[::-1]
        return [(old[0], *new) for old, new in pairwise(listed[:1] + listed)]
    if folder is None or not (folder / "logs" / ref).is_file():
        return []
    with open(folder / "logs" / ref, "rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - _TAIL_BYTES))
        return _ENTRY.findall(file.read())


class LostRules:
    """Those of the worktree, or of the submodule or repository at `top`."""

    def __init__(self, rules: Rules, top: bytes, seen: Container[str]) -> None:
        self.rules = rules
        self.top = top
        self.checkout = rules.scope(top).repository.checkout
        recent = recent_moves(self.checkout)
        self.keys = {each.key for each in recent}
        self.moves = [each for each in recent if each.key not in seen]
        self._ends = cache(self._read_ends)

    def ignored(self, path: bytes, is_folder: bool) -> bool:
        """Whether the path was there, and ignored, until one of the moves."""
        if not self.moves or not (status := status_of(self.rules.absolute(path))):
            return False
        written = int(status.st_mtime)
        ends = filter(None, (self._ends(move) for move in self.moves if move.time >= written))
        return any(old.ignores(path, is_folder) and not new.ignores(path, is_folder) for old, new in ends)

    def _read_ends(self, move: Move) -> tuple[OtherIgnores, OtherIgnores] | None:
        """None if the move changed no ignore file, or git has pruned a commit of it."""
        checkout, ends = self.checkout, (move.left, move.arrived)
        if len(objects.describe(checkout, ends)) < len(ends):
            return None
        if not checkout.git("diff-tree", "-r", "--name-only", *ends, "--", b":(glob)**/" + IGNORE_FILE):
            return None
        old, new = (OtherIgnores(self.rules, partial(self._ignore_file, commit)) for commit in ends)
        return old, new

    def _ignore_file(self, commit: str, folder: bytes) -> bytes:
        if not is_within(folder, self.top):
            return b""
        name = join(folder, IGNORE_FILE)[len(self.top) :].lstrip(b"/")
        return objects.read_blob(self.checkout, f"{commit}:{os.fsdecode(name)}", MAX_IGNORE_FILE) or b""
