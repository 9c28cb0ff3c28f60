"""Hear from the operating system that files have changed. Paths here are absolute."""

from __future__ import annotations

import enum
import sys
from pathlib import Path
from typing import NamedTuple, Protocol


class Happened(enum.Enum):
    # The file is still open, so more is likely to come.
    WRITING = enum.auto()
    CHANGED = enum.auto()
    # Notices were dropped, and anything may have changed.
    OVERFLOW = enum.auto()


class Notice(NamedTuple):
    path: bytes
    happened: Happened


class Notices(Protocol):
    # Whether `read` tells of every change that was made before it was called.
    is_prompt: bool

    def add(self, folder: bytes) -> None:
        """Tell of changes to this folder's entries from now on. It can be repeated."""

    def fileno(self) -> int:
        """Readable when `read` has something."""

    def read(self) -> list[Notice]:
        """What has come so far. It never waits."""

    def close(self) -> None: ...


def open_notices(roots: list[Path]) -> Notices:
    if sys.platform == "linux":
        from .inotify import Inotify

        return Inotify()
    from .portable import RecursiveNotices

    return RecursiveNotices(roots)
