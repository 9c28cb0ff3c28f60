"""Hear from the operating system that files have changed. Paths here are absolute."""

from __future__ import annotations

import enum
from typing import NamedTuple, Protocol


class Happened(enum.Enum):
    # The file is still open, so more is likely to come.
    WRITING = enum.auto()
    CHANGED = enum.auto()
    # It was open for writing, and may have been written through a mapping, which leaves no other sign.
    CLOSED = enum.auto()
    # Events were dropped, and anything may have changed.
    OVERFLOW = enum.auto()


class FileEvent(NamedTuple):
    path: bytes
    happened: Happened


class FileEvents(Protocol):
    # Whether `read` tells of every change that was made before it was called.
    is_synchronous: bool

    def add(self, folder: bytes) -> None:
        """Tell of changes to this folder's entries from now on. It can be repeated."""

    def fileno(self) -> int:
        """Readable when `read` has something."""

    def read(self) -> list[FileEvent]:
        """What has come so far. It never waits."""

    def close(self) -> None: ...
