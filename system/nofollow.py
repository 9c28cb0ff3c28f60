"""Reach into a folder that a sandbox can write, without following any symlink that it has left there."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from .log import ignoring


@contextmanager
def opened(path: str | Path, parent: int | None = None) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def parent_of(top: Path | int, path: str, *, create: bool) -> Iterator[tuple[int, str]]:
    """The open folder that holds `top/path`, and the last name."""
    *folders, name = path.split("/")
    with ExitStack() as stack:
        current = top if isinstance(top, int) else stack.enter_context(opened(top))
        for folder in folders:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(folder, dir_fd=current)
            current = stack.enter_context(opened(folder, current))
        yield current, name


def open_file(top: Path, path: str) -> BinaryIO:
    """For reading. It does not wait for a named pipe's writer."""
    with parent_of(top, path, create=False) as (parent, name):
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        return open(name, "rb", opener=lambda *_: os.open(name, flags, dir_fd=parent))


def read_file(top: Path, path: str, largest: int) -> bytes | None:
    """None unless a regular file is there, and no larger than that."""
    with ignoring(OSError), open_file(top, path) as file:
        found = os.fstat(file.fileno())
        if stat.S_ISREG(found.st_mode) and found.st_size <= largest:
            return file.read(found.st_size)
    return None


def write_file(top: Path, path: str, data: bytes, mode: int = 0o666, is_durable: bool = False) -> None:
    """Put a whole new file in place of whatever has the name."""
    temporary = f".overtrace-{os.urandom(8).hex()}"
    with parent_of(top, path, create=True) as (parent, name):
        descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=parent)
        try:
            with open(descriptor, "wb") as file:
                file.write(data)
                if is_durable:
                    file.flush()
                    os.fsync(descriptor)
            os.rename(temporary, name, src_dir_fd=parent, dst_dir_fd=parent)
        except OSError:
            os.unlink(temporary, dir_fd=parent)
            raise


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Lock a trace's private folder itself, with `flock`. Everything else uses `database.lock`.

    The two kinds do not exclude each other. A run or a mount of version 0.1 can outlive an upgrade, and
    takes each kind where this version does, so neither can stand in for the other.
    """
    import fcntl  # Windows lacks it, and commands that never come here must still load there

    with opened(folder) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
