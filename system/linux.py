"""Linux system calls that `os` lacks in Pythons built for old systems, such as conda's and uv's."""

from __future__ import annotations

import ctypes
import os

_CLOSE_ON_EXEC = 1
# The same on every architecture. The C library has had a name for it only since 2022.
_PIDFD_OPEN = 434


def memfd_create(name: bytes) -> int:
    return _checked(ctypes.CDLL(None, use_errno=True).memfd_create(name, _CLOSE_ON_EXEC))


def pidfd_open(pid: int) -> int:
    return _checked(ctypes.CDLL(None, use_errno=True).syscall(*map(ctypes.c_long, (_PIDFD_OPEN, pid, 0))))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
