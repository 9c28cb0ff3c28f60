"""Reach into a folder that a sandbox can write, without following any symlink that it has left there."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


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


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    import fcntl  # Windows lacks it, and commands that never come here must still load there

    with opened(folder) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
