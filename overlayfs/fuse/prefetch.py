"""Walk a new mount once, in the background, so that the first search finds the kernel's caches full.

    python -m overtrace.overlayfs.fuse.prefetch STORE TREE MOUNT

It is a process of its own because a daemon that waits on its own mount cannot even be killed.
"""

from __future__ import annotations

import os
import stat
import sys
from collections import deque
from contextlib import suppress
from pathlib import Path

from overtrace.store.store import Store
from overtrace.store.trees import Tree, join

# Each mount has its own copy in memory. These keep that, and the daemon's inodes, modest.
MAX_ENTRIES = 150_000
MAX_BYTES = 128 << 20
# One read of the kernel's. A larger file costs little more to read when it is wanted.
_AHEAD = 128 << 10
_OPEN = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


def warm(store: Store, tree: bytes, mount: bytes) -> None:
    """Captured files only: a dependency is best listed late, since the worktree may still change it."""
    device = os.stat(mount).st_dev
    listed: list[tuple[bytes, Tree]] = []
    waiting = deque([(mount, tree)])
    entries = 0
    while waiting and entries < MAX_ENTRIES:
        path, id = waiting.popleft()
        with suppress(OSError):  # the trace's files may be changing already
            os.close(_open_folder(path, device, listing=True))
            listed.append((path, folder := store.trees.get(id)))
            entries += len(folder)
            waiting += [(join(path, name), entry.id) for name, entry in folder.items() if entry.is_folder]
    # Content that a remote still holds should come only when someone wants it.
    budget = 0 if store.db.row("SELECT 1 FROM promised LIMIT 1") else MAX_BYTES
    for path, folder in listed:
        files = {name: e.size for name, e in folder.items() if stat.S_ISREG(e.mode) and e.size}
        budget -= sum(min(size, _AHEAD) + 4096 for size in files.values())
        if files and budget > 0:
            with suppress(OSError):
                _read_ahead(_open_folder(path, device), list(files))


def _open_folder(path: bytes, device: int, listing: bool = False) -> int:
    folder = os.open(path, _OPEN | os.O_DIRECTORY)
    try:
        if listing:
            os.listdir(folder)
        if os.fstat(folder).st_dev != device:
            raise NotADirectoryError  # a symlink on the way has led out of the mount
    except OSError:
        os.close(folder)
        raise
    return folder


def _read_ahead(folder: int, names: list[bytes]) -> None:
    try:
        for name in names:
            file = os.open(name, _OPEN, dir_fd=folder)
            try:
                os.read(file, _AHEAD)
            finally:
                os.close(file)
    finally:
        os.close(folder)


if __name__ == "__main__":
    os.nice(19)
    with Store(Path(sys.argv[1])) as opened, suppress(OSError):
        warm(opened, bytes.fromhex(sys.argv[2]), os.fsencode(sys.argv[3]))
