"""Find, in git's reflogs, ignore rules that a checkout, reset or stash took away while no scan looked."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from overtrace.store.content.trees import join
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
_ENTRY = re.compile(rb"^([0-9a-f]{40,64}) ([0-9a-f]{40,64}) .*> (\d+) [-+]\d+\t(.*)$", re.MULTILINE)


class Move(NamedTuple):
    """Git replaced the files of one commit with those of another."""

    left: str
    arrived: str
    # In seconds.
    time: int

    @property
    def key(self) -> str:
        return f"{self.left[:12]} {self.time}"


def recent_moves(worktree: Worktree) -> list[Move]:
    of_head = [
        Move(old.decode(), new.decode(), int(time))
        for old, new, time, action in _entries(worktree.git_dir, "logs/HEAD")
        if old != new and action.startswith((b"checkout", b"reset"))
    ]
    stashes = [
        Move(new.decode(), f"{new.decode()}^", int(time))
        for _, new, time, _ in _entries(worktree.common_dir, "logs/refs/stash")
    ]
    return of_head[-_MOST_MOVES:] + stashes[-_MOST_MOVES:]


def _entries(folder: Path | None, name: str) -> list[tuple[bytes, bytes, bytes, bytes]]:
    if folder is None or not (folder / name).is_file():
        return []
    with open(folder / name, "rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - _TAIL_BYTES))
        return _ENTRY.findall(file.read())


class LostRules:
    def __init__(self, rules: Rules, moves: Collection[Move]) -> None:
        self.rules = rules
        self.moves = moves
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
        worktree, ends = self.rules.worktree, (move.left, move.arrived)
        if len(objects.describe(worktree, ends)) < len(ends):
            return None
        if not worktree.git("diff-tree", "-r", "--name-only", *ends, "--", b":(glob)**/" + IGNORE_FILE):
            return None
        old, new = (OtherIgnores(self.rules, partial(self._ignore_file, commit)) for commit in ends)
        return old, new

    def _ignore_file(self, commit: str, folder: bytes) -> bytes:
        name = f"{commit}:{os.fsdecode(join(folder, IGNORE_FILE))}"
        return objects.read_blob(self.rules.worktree, name, MAX_IGNORE_FILE) or b""
