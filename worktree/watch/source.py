"""Choose this system's source of file events."""

from __future__ import annotations

import sys
from pathlib import Path

from .events import FileEvents


def open_file_events(roots: list[Path]) -> FileEvents:
    if sys.platform == "linux":
        from .inotify import Inotify

        return Inotify()
    from .portable import RecursiveEvents

    return RecursiveEvents(roots)
