"""The paths that a trace's own git tracks, inside the sandbox or outside."""

from __future__ import annotations

import os
from functools import cached_property
from pathlib import Path

from overtrace.store.content.trees import is_within
from overtrace.system import log
from overtrace.system.nofollow import read_file
from overtrace.worktree.git.index_file import index_paths, may_hold
from overtrace.worktree.git.index_state import identity
from overtrace.worktree.policy.rules import Rules

from .checkout import Checkout

# About two million files.
_LARGEST_INDEX = 256 << 20


class TrackedPaths:
    """Tracked files and the folders that hold them. An index is read only when a question needs it."""

    def __init__(self, trace_folder: Path, worktree: Rules) -> None:
        self._worktree = worktree
        self._indexes = [
            _Index(os.fsencode(checkout.start().path), side)
            for checkout in Checkout.all(trace_folder)
            for side in ([checkout.outside] if checkout.module else [checkout.outside, checkout.inside])
        ]

    def __contains__(self, path: object) -> bool:
        assert isinstance(path, bytes)
        if not self._indexes:  # its git will start as a copy of the worktree's
            return path in self._worktree.root.repository.tracked
        return any(index.holds(path) for index in self._indexes)

    @property
    def is_locked(self) -> bool:
        """Whether git is in the middle of a change."""
        return any(os.path.lexists(index.git_folder / "index.lock") for index in self._indexes)

    def refresh(self) -> bool:
        """Returns whether an index has changed."""
        before = self._indexes
        self._indexes = [each if each.is_current else _Index(each.top, each.git_folder) for each in before]
        return self._indexes != before


class _Index:
    def __init__(self, top: bytes, git_folder: Path) -> None:
        self.top = top
        self.git_folder = git_folder
        self._file = f"{git_folder}/index"
        self._identity = identity(self._file)
        self._answers: dict[bytes, bool] = {}

    @property
    def is_current(self) -> bool:
        return identity(self._file) == self._identity

    def holds(self, path: bytes) -> bool:
        if self._identity is None or not is_within(path, self.top):
            return False
        inner = path[len(self.top) :].lstrip(b"/")
        if "_paths" in vars(self):
            return inner in self._paths
        if inner not in self._answers:
            # After many searches, parsing is the cheaper way.
            is_worth_parsing = len(self._answers) > 50 or may_hold(self._data, inner)
            self._answers[inner] = is_worth_parsing and inner in self._paths
        return self._answers[inner]

    @cached_property
    def _data(self) -> bytes:
        return self._read("index")

    @cached_property
    def _paths(self) -> set[bytes]:
        try:
            paths, shared = index_paths(self._data)
            if shared and (data := self._read(shared)):
                paths += index_paths(data)[0]
        except ValueError:
            log.warning("%s cannot be read, so it counts as empty", self._file)
            return set()
        found = set(paths)
        while paths := list({path.rpartition(b"/")[0] for path in paths} - found):
            found.update(paths)
        return found

    def _read(self, name: str) -> bytes:
        return read_file(self.git_folder, name, _LARGEST_INDEX) or b""
