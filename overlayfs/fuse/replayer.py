"""Make the system calls that raise file events in a mount. `file_events` says why, and starts it.

    python -I -S replayer.py MOUNT

It is a process of its own because a daemon that waits on its own mount cannot even be killed. Its calls are
harmless only where the daemon answers them, so it follows no symlink and never leaves the mount.
"""

from __future__ import annotations

import ctypes
import errno
import marshal
import os
import stat
import sys

# Looking this name up fails with this error only in a mount whose daemon knows this process.
PROBE, RECOGNISED = b".overtrace-replayer", errno.EXDEV

_FOLDER = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW
_AT_SYMLINK_NOFOLLOW = 0x100
# Two `struct timespec`: UTIME_OMIT and UTIME_NOW. Setting only the modification time raises IN_MODIFY.
_MODIFIED_NOW = (ctypes.c_long * 4)(0, (1 << 30) - 2, 0, (1 << 30) - 1)
_utimensat = ctypes.CDLL(None).utimensat


def create(folder: int, name: bytes, kind: int) -> None:
    if kind == stat.S_IFDIR:
        os.mkdir(name, dir_fd=folder)
    elif kind == stat.S_IFLNK:
        os.symlink(name, name, dir_fd=folder)
    else:
        os.mknod(name, dir_fd=folder)
        change(folder, name, kind)


def change(folder: int, name: bytes, kind: int) -> None:
    if kind == stat.S_IFDIR:
        os.utime(name, dir_fd=folder, follow_symlinks=False)
        return
    _utimensat(folder, name, _MODIFIED_NOW, _AT_SYMLINK_NOFOLLOW)
    os.close(os.open(name, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder))  # IN_CLOSE_WRITE


def remove(folder: int, name: bytes, kind: int) -> None:
    (os.rmdir if kind == stat.S_IFDIR else os.unlink)(name, dir_fd=folder)


def _replay(root: int, path: bytes, calls: list[tuple[str, bytes, int]]) -> None:
    """The calls are for names in one folder. One that fails was overtaken by a program's own change."""
    folder = os.dup(root)
    try:
        for name in path.split(b"/") if path else ():
            above, folder = folder, os.open(name, _FOLDER, dir_fd=folder)
            os.close(above)
        for action, name, kind in calls if os.fstat(folder).st_dev == os.fstat(root).st_dev else ():
            try:
                globals()[action](folder, name, kind)
            except PermissionError:
                if action != change.__name__:  # the folder is read-only, so say that it has changed
                    _utimensat(folder, b".", _MODIFIED_NOW, 0)
            except OSError:
                continue
    except OSError:
        return
    finally:
        os.close(folder)


def _is_recognised(root: int) -> bool:
    try:
        os.stat(PROBE, dir_fd=root, follow_symlinks=False)
    except OSError as error:
        return error.errno == RECOGNISED
    return False


def main() -> None:
    while True:
        try:
            folders = marshal.load(sys.stdin.buffer)
        except EOFError:  # the daemon has ended
            return
        try:
            root = os.open(sys.argv[1], _FOLDER)
        except OSError:  # it has just been unmounted
            pass
        else:
            for path, calls in folders if _is_recognised(root) else ():
                _replay(root, path, calls)
            os.close(root)
        os.write(1, b".")


if __name__ == "__main__":
    main()
