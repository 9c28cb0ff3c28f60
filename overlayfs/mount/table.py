"""The overtrace mounts that the kernel knows, dead ones included."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple

from . import links

SUBTYPE = "overtrace"
# A file in the trace's folder, which lists the paths at which programs have seen the trace.
PLACES = "places"


class Mounted(NamedTuple):
    path: Path
    # The name of the store's folder, and the trace's number in it.
    store: str
    trace: int
    # The kernel's name for the connection.
    minor: int

    @property
    def shown_at(self) -> Path | None:
        """The path by which users know it. None for a spare, and after its last run."""
        return links.shown_at(self.path)


def source_name(store: str, trace: int) -> str:
    return f"{store}.{trace}"


def mounts() -> list[Mounted]:
    """Without the hidden ones."""
    return [mount for mount in _all() if mount.shown_at]


def hidden() -> list[Mounted]:
    return [mount for mount in _all() if not mount.shown_at]


def _all() -> list[Mounted]:
    try:
        table = Path("/proc/self/mountinfo").read_bytes()
    except FileNotFoundError:  # not Linux
        return []
    line = rb"(?m)^\d+ \d+ \d+:(\d+) / (\S+) .* - fuse\.%b (\w+)\.(\d+) " % SUBTYPE.encode()
    return [
        Mounted(Path(_unescape(path)), store.decode(), int(trace), int(minor))
        for minor, path, store, trace in (re.findall(line, table) if SUBTYPE.encode() in table else ())
    ]


def around(folder: Path) -> Mounted | None:
    return next((mount for mount in reversed(_all()) if folder.is_relative_to(mount.path)), None)


def of_trace(store: str, trace: int) -> list[Mounted]:
    return [mount for mount in _all() if (mount.store, mount.trace) == (store, trace)]


def _unescape(path: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), path))
