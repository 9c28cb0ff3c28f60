"""Fill the kernel's caches for a new mount, in the background.

    python -m overtrace.overlayfs.fuse.prefetch STORE MOUNT TREE READ

First comes what programs asked earlier mounts for (see `working_set`), then all of TREE, so that the first
search is warm too. TREE can be empty. With READ empty, no content is read. The daemon writes
to stdin while programs keep it busy, and this then waits: it would only slow them down.

It is a process of its own because a daemon that waits on its own mount cannot even be killed. The daemon
could push content with FUSE_NOTIFY_STORE instead, but that overwrites pages without regard to a write that is
under way, or to one made through a mapping.
"""

from __future__ import annotations

import marshal
import os
import select
import stat
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import groupby, islice

from overtrace.system.log import ignoring

# A folder's path, a name in it, and the offset and size to read. In place of a size, there can be these.
Hint = tuple[bytes, bytes, int, int]
LOOK_UP, LIST = -1, -2
# Their folder in the store.
HINTS = "working-set"

# Each mount has its own copy in memory. These keep that, and the daemon's inodes, modest.
MAX_HINTS = 40_000
MAX_ENTRIES = 150_000
MAX_BYTES = 128 << 20
PAUSE_SECONDS = 0.1
_HINTS_LAST_SECONDS = 3 * 24 * 3600
# One read of the kernel's. A larger file costs little more to read when it is wanted.
_AHEAD = 128 << 10
# Reads under way at once. A program's own reads queue behind them.
_IN_FLIGHT = 8
_OPEN = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


def saved_hints(store: str) -> Iterator[Hint]:
    """The newest first. Files that are too old, or that the limit leaves no use for, are deleted."""
    seen: set[Hint] = set()
    folder = os.path.join(store, HINTS)
    for name in sorted(os.listdir(folder), reverse=True) if os.path.isdir(folder) else ():
        path = os.path.join(folder, name)
        # Another mount is deleting or still writing it, or a power cut has torn it.
        with ignoring(OSError, EOFError, ValueError, TypeError):
            if len(seen) >= MAX_HINTS or time.time() - os.stat(path).st_mtime > _HINTS_LAST_SECONDS:
                os.unlink(path)
                continue
            with open(path, "rb") as file:
                new = [hint for hint in marshal.loads(file.read()) if hint not in seen]
            seen.update(new)
            yield from new


def tree_hints(store: str, tree: bytes) -> Iterator[Hint]:
    from pathlib import Path

    from overtrace.store.content.trees import join
    from overtrace.store.store import Store

    reads: list[Hint] = []
    waiting = deque([(b"", tree)])
    entries = 0
    with Store(Path(store)) as opened:
        while waiting and entries < MAX_ENTRIES:
            path, id = waiting.popleft()
            yield path, b"", 0, LIST
            folder = opened.trees.get(id)
            entries += len(folder)
            for name, entry in folder.items():
                if entry.is_folder:
                    waiting.append((join(path, name), entry.id))
                elif stat.S_ISREG(entry.mode) and entry.size:
                    reads.append((path, name, 0, min(entry.size, _AHEAD)))
    yield from reads


def _when_idle(hints: Iterator[Hint]) -> Iterator[Hint]:
    for hint in hints:
        while select.select([0], [], [], 0)[0]:
            if not os.read(0, 1 << 16):
                return  # the daemon has ended
            time.sleep(PAUSE_SECONDS)
        yield hint


def fetch(mount: bytes, hints: Iterable[Hint], budget: int) -> None:
    """Ask for each hint, and read up to `budget` bytes."""
    device = os.stat(mount).st_dev
    for path, group in groupby(hints, key=lambda hint: hint[0]):
        with ignoring(OSError):  # this trace lacks the folder
            folder = os.open(os.path.join(mount, path), _OPEN | os.O_DIRECTORY)
            try:
                # A symlink on the way can lead out of the mount.
                while os.fstat(folder).st_dev == device and (some := list(islice(group, _IN_FLIGHT))):
                    budget -= _fetch_in(folder, some, reads=budget > 0)
            finally:
                os.close(folder)


def _fetch_in(folder: int, hints: list[Hint], reads: bool) -> int:
    """Returns about how many bytes that has cached."""
    started = []
    for _, name, offset, size in hints:
        with ignoring(OSError):
            if size == LIST:
                os.listdir(folder)
            elif size == LOOK_UP or not reads:
                os.stat(name, dir_fd=folder, follow_symlinks=False)
            elif stat.S_ISREG(os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode):
                started.append((file := os.open(name, _OPEN, dir_fd=folder), offset, size))
                os.posix_fadvise(file, offset, size, os.POSIX_FADV_WILLNEED)
    for file, offset, size in started:
        with ignoring(OSError):
            os.pread(file, 1, offset + size - 1)
            os.fstat(file)  # a read makes the kernel forget the access time, and the next `stat` asks for it
        os.close(file)
    return sum(size + 4096 for _, _, size in started)


def main(store: str, mount: str, tree: str, reads: str) -> None:
    os.nice(5)  # no lower: a program can be waiting for a folder that this process has locked
    budget = MAX_BYTES if reads else 0
    with ignoring(OSError):  # the mount has gone
        fetch(os.fsencode(mount), _when_idle(saved_hints(store)), budget)
        if tree:
            fetch(os.fsencode(mount), _when_idle(tree_hints(store, bytes.fromhex(tree))), budget)


if __name__ == "__main__":
    main(*sys.argv[1:])
