"""The one clock that a layer's file times come from."""

from __future__ import annotations

import os
import sys
import time

from overtrace.system.linux import memfd_create

_file = -1


def now() -> int:
    """The time that the kernel would give a file on a disk.

    It lags the system's clock by up to a timer tick. So with the system's clock, a stamp file touched outside
    the mount could be older than a file written in the mount before it, and `make` would be misled.
    """
    global _file
    if sys.platform != "linux":  # nothing is mounted there
        return time.time_ns()
    if _file < 0:
        _file = memfd_create(b"clock")
    os.utime(_file)
    return os.fstat(_file).st_mtime_ns
