"""Content that a mount shows from outside the store."""

from __future__ import annotations

from typing import NamedTuple

from overtrace.worktree.dependencies.manifest import Dependency


class Borrowed(NamedTuple):
    """A worktree file as it was when it was listed, or content made up for the mount."""

    path: bytes
    file: Dependency | None = None
    content: bytes | None = None

    @property
    def is_pointer(self) -> bool:
        return self.path.rpartition(b"/")[2] == b".git"
