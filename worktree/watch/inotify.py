"""File events from Linux's inotify.

Used directly, because the kernel queues an event before the write returns. Emptying the queue then stands in
for a whole scan. It also lets ignored folders, which hold most files, go unwatched.
"""

from __future__ import annotations

import ctypes
import errno
import os
import struct
from collections.abc import Iterator

from overtrace.store.errors import OvertraceError

from .events import FileEvent, Happened

_MODIFY, _ATTRIB, _CLOSE_WRITE, _MOVED_FROM, _MOVED_TO = 0x2, 0x4, 0x8, 0x40, 0x80
_CREATE, _DELETE, _DELETE_SELF, _MOVE_SELF = 0x100, 0x200, 0x400, 0x800
_OVERFLOW, _IGNORED, _IS_FOLDER = 0x4000, 0x8000, 0x4000_0000
_ONLY_FOLDER, _DONT_FOLLOW, _EXCLUDE_UNLINKED = 0x100_0000, 0x200_0000, 0x400_0000
_FINISHED = _CLOSE_WRITE | _MOVED_FROM | _MOVED_TO | _DELETE | _DELETE_SELF | _MOVE_SELF
_WANTED = _FINISHED | _MODIFY | _ATTRIB | _CREATE | _ONLY_FOLDER | _DONT_FOLLOW | _EXCLUDE_UNLINKED

_EVENT = struct.Struct("iIII")
# More than the kernel queues by default. A writer that never rests cannot keep `read` from returning.
_MOST_AT_ONCE = 100_000


class Inotify:
    is_synchronous = True

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._descriptor: int = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self._descriptor < 0:
            raise _exhausted("max_user_instances")
        self._folders: dict[int, bytes] = {}
        # Files that were created or written, and have not been closed since.
        self._open: set[bytes] = set()

    def add(self, folder: bytes) -> None:
        # A folder that was renamed keeps its number, and takes its new path here.
        number = self._libc.inotify_add_watch(self._descriptor, folder, _WANTED)
        if number >= 0:
            self._folders[number] = folder
        elif ctypes.get_errno() in (errno.ENOSPC, errno.ENOMEM):
            raise _exhausted("max_user_watches")
        # Otherwise it is gone or unreadable, and its parent will tell when that changes.

    def fileno(self) -> int:
        return self._descriptor

    def read(self) -> list[FileEvent]:
        found: list[FileEvent] = []
        while len(found) < _MOST_AT_ONCE:
            try:
                found += self._parse(os.read(self._descriptor, 1 << 16))
            except BlockingIOError:
                return found
        return [FileEvent(b"", Happened.OVERFLOW)]

    def close(self) -> None:
        os.close(self._descriptor)

    def _parse(self, data: bytes) -> Iterator[FileEvent]:
        at = 0
        while at < len(data):
            number, mask, _, length = _EVENT.unpack_from(data, at)
            at += _EVENT.size + length
            name = data[at - length : at].rstrip(b"\0")
            if mask & _OVERFLOW:
                yield FileEvent(b"", Happened.OVERFLOW)
            elif mask & _IGNORED:
                self._folders.pop(number, None)
            elif folder := self._folders.get(number):
                path = folder + b"/" + name if name else folder
                if mask & (_FINISHED | _IS_FOLDER):
                    self._open.discard(path)
                elif not mask & _ATTRIB:
                    self._open.add(path)
                if mask & _CLOSE_WRITE:
                    yield FileEvent(path, Happened.CLOSED)
                else:
                    yield FileEvent(path, Happened.WRITING if path in self._open else Happened.CHANGED)


def _exhausted(limit: str) -> OvertraceError:
    return OvertraceError(
        f"the system's limit fs.inotify.{limit} is used up",
        f"raise it with `sudo sysctl fs.inotify.{limit}=524288`, or ignore large folders in .gitignore",
    )
