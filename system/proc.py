"""Read Linux's /proc. See proc(5)."""

from __future__ import annotations

import os


def read(process: int | str, name: str, limit: int = 1 << 20) -> bytes:
    """Empty if the process has gone or is not ours to look at, or if this system has no such file."""
    try:
        descriptor = os.open(f"/proc/{process}/{name}", os.O_RDONLY)
        try:
            return os.read(descriptor, limit)
        finally:
            os.close(descriptor)
    except OSError:
        return b""


def stat_fields(pid: int) -> list[bytes]:
    """Those after the program's name, starting with the state. There are none if the process has gone."""
    return read(pid, "stat", 4096).rpartition(b") ")[2].split()
