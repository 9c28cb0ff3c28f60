"""Linux system calls that `os` lacks in Pythons built for old systems, such as conda's and uv's."""

from __future__ import annotations

import ctypes
import os
import struct
import sys

_CLOSE_ON_EXEC = 1
# The same on every architecture. The C library has had a name for it only since 2022.
_PIDFD_OPEN = 434
_AT_FDCWD = -100
_STATX_BTIME = 0x800


def memfd_create(name: bytes) -> int:
    return _checked(ctypes.CDLL(None, use_errno=True).memfd_create(name, _CLOSE_ON_EXEC))


def pidfd_open(pid: int) -> int:
    return _checked(ctypes.CDLL(None, use_errno=True).syscall(*map(ctypes.c_long, (_PIDFD_OPEN, pid, 0))))


def creation_time(path: os.PathLike[str]) -> int:
    """In nanoseconds, or 0 where the system or the filesystem does not say."""
    if sys.platform != "linux":
        return int(getattr(os.stat(path), "st_birthtime", 0) * 1e9)
    statx = getattr(ctypes.CDLL(None), "statx", None)
    status = ctypes.create_string_buffer(256)
    if statx is None or statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, status):
        return 0
    mask, seconds, nanoseconds = struct.unpack_from("=I76xqI", status)
    return int(seconds * 10**9 + nanoseconds) if mask & _STATX_BTIME else 0


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
