"""Turn stored entries into real files, and compare the two."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from overtrace.store.content.files import CHUNK, identify, split
from overtrace.store.content.trees import SYMLINK, Entry, join
from overtrace.store.errors import Refused
from overtrace.store.store import Store
from overtrace.system.disk import remove_folder
from overtrace.system.durable import start_writeback
from overtrace.worktree.policy.names import is_git_name

_BINARY = getattr(os, "O_BINARY", 0)
_CREATE_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_EXCL | _BINARY
_SEPARATORS = frozenset(b"/\\:" if os.name == "nt" else b"/")
_HOLE = bytes(CHUNK)
# Set-user-id and set-group-id would let whoever wrote a file run as the user who took it.
PRIVILEGES = stat.S_ISUID | stat.S_ISGID


def check_name(folder: bytes, name: bytes) -> None:
    """Refuse a name that would lead out of its folder, or into git's."""
    if name in (b"", b".", b"..") or is_git_name(name) or not _SEPARATORS.isdisjoint(name):
        path = os.fsdecode(join(folder, name))
        raise Refused(
            f"overtrace never writes {path}: it lies in a .git or outside its folder",
            "name the other paths after --",
            paths=[path],
        )


def create_file(store: Store, entry: Entry, file: bytes, will_sync: bool = False) -> None:
    """Make a new file or symlink, a chunk at a time. Each chunk is checked against its hash.

    With `will_sync` it sets off for the disk at once, so that the fsyncs of many files wait only once.
    """
    if entry.is_symlink:
        os.symlink(store.files.read(entry), file)
        return
    # Never more open than it will end up, so that no one else reads a private file halfway.
    descriptor = os.open(file, _CREATE_FLAGS, entry.mode & 0o777)
    try:
        for chunk in store.files.chunks(entry):
            if chunk == _HOLE:
                os.ftruncate(descriptor, os.lseek(descriptor, CHUNK, os.SEEK_CUR))
                continue
            while chunk:
                chunk = chunk[os.write(descriptor, chunk) :]
        if os.fstat(descriptor).st_mode != entry.mode:
            os.chmod(file, stat.S_IMODE(entry.mode))
        if will_sync:
            start_writeback(descriptor)
    finally:
        os.close(descriptor)


def holds(file: bytes, entry: Entry) -> bool:
    """Whether the disk has exactly this file or symlink."""
    try:
        status = os.lstat(file)
        if stat.S_ISLNK(status.st_mode):
            return entry.mode == SYMLINK and identify([os.readlink(file)]) == entry.id
        if entry.is_folder or (status.st_mode, status.st_size) != (entry.mode, entry.size):
            return False
        with open(file, "rb") as stream:
            return identify(split(stream.read)) == entry.id
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return False


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """A place to fill, whose content reaches `folder` only once it is complete.

    An empty folder that exists is kept, since it may be a mountpoint or someone's working directory.
    """
    exists = folder.is_dir()
    partial = (folder if exists else folder.parent) / f".overtrace-partial-{os.urandom(4).hex()}"
    partial.mkdir(parents=True)
    try:
        yield partial
        for source in list(partial.iterdir()) if exists else [partial]:
            mode = source.lstat().st_mode
            target = folder / source.name if exists else folder
            if stat.S_ISDIR(mode):  # moving a folder takes the right to write to it
                source.chmod(0o700)
            source.rename(target)
            if stat.S_ISDIR(mode):
                target.chmod(stat.S_IMODE(mode))
    finally:
        remove_folder(partial)


def unpack(
    store: Store, tree: bytes, folder: Path, progress: Callable[[int, int], None] | None = None
) -> int:
    """Write a tree into an empty folder, and return the number of files.

    Every name is created afresh, so none can lead through a symlink.
    """
    root = bytes(folder) + b"/"
    waiting = [(b"", tree)]
    modes = []
    files = size = 0
    while waiting:
        inside, id = waiting.pop()
        for name, entry in store.trees.get(id).items():
            check_name(inside, name)
            path = join(inside, name)
            if entry.is_folder:
                os.mkdir(root + path, 0o700)
                modes.append((path, stat.S_IMODE(entry.mode)))
                waiting.append((path, entry.id))
                continue
            create_file(store, Entry(entry.mode & ~PRIVILEGES, entry.size, entry.id), root + path)
            files, size = files + 1, size + entry.size
            if progress:
                progress(files, size)
    for path, mode in reversed(modes):
        os.chmod(root + path, mode)
    return files
