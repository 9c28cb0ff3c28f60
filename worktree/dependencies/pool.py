"""The bytes of kept packages, which all traces share. A file's name says which one it stands for."""

from __future__ import annotations

import errno
import os
import shutil
import time
from collections.abc import Callable, Set
from contextlib import suppress
from functools import partial
from pathlib import Path

from overtrace.system import log
from overtrace.system.disk import status_of
from overtrace.system.log import ignoring
from overtrace.worktree.policy.names import Role

from .checksums import Checksums
from .manifest import Dependency

# How long the process that links a file can be held up half way, on a busy machine.
_LINKING_NANOSECONDS = 100_000_000
_OPEN = os.O_RDONLY | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)
# The ioctl that makes a reflink.
_FICLONE = 0x40049409
# Copies stop when the store's filesystem has less than this free, so that they never cost a checkpoint.
_RESERVE = 2 << 30
# More than this for one trace is a data set, which is read from the worktree for as long as it lasts there.
_MOST_COPIED = 10 << 30


class Pool:
    def __init__(self, store_folder: Path) -> None:
        self.folder = store_folder / "packages"
        self._files = bytes(self.folder / "files") + b"/"
        self._can_reflink = True
        self._copied = 0

    def manifest_file(self, name: str) -> Path:
        return self.folder / "manifests" / name

    def done_marker(self, name: str) -> Path:
        """It exists once each file of that manifest has had its chance to be kept."""
        return self.manifest_file(f"{name}.kept")

    def create(self) -> None:
        for name in ("files", "manifests"):
            (self.folder / name).mkdir(mode=0o700, parents=True, exist_ok=True)

    def names(self, entry: Dependency) -> tuple[bytes, bytes]:
        """Its names in the pool: that of a copy, and that of a hard link.

        A link changes the file's ctime, but keeps its inode number from being reused. A copy does neither.
        """
        link = b"%x-%x-%x" % (entry.inode, entry.size, entry.mtime)
        return b"%b-%x" % (link, entry.ctime), link

    def checksums(self, name: str) -> Checksums:
        return Checksums(self.manifest_file(f"{name}.sums"), self.done_marker(name))

    def has_manifest_over(self, size: int) -> bool:
        """Whether earlier traces tell that the worktree has that many packages."""
        found = (status_of(bytes(file)) for file in self.folder.glob("manifests/*"))
        return any(status and status.st_size > size for status in found)

    def reuse_twin(self, name: str) -> bool:
        """Finish a manifest at once, if one that lists the very same files is kept and has checksums."""
        import filecmp

        file = self.manifest_file(name)
        for sums in file.parent.glob("*.sums"):
            with ignoring(OSError):  # no hard links here, or another process is at it too
                if filecmp.cmp(file, sums.with_suffix(""), shallow=False):
                    for ending in (".kept", ".sums"):
                        os.link(sums.with_suffix(ending), file.with_suffix(ending))
                    return True
        return False

    def link_of(self, entry: Dependency) -> bytes:
        return self._files + self.names(entry)[1]

    def has_link(self, entry: Dependency) -> bool:
        return os.path.lexists(self.link_of(entry))

    def find(self, entry: Dependency, original: bytes) -> bytes | None:
        """The path of a file that still has the entry's bytes: a kept one, or else the original."""
        for path in self._places(entry, original):
            with ignoring(OSError):  # the next place may have it
                if _has_bytes(entry, partial(os.lstat, path), path is original):
                    return path
        return None

    def read(
        self, entry: Dependency, original: bytes, offset: int, size: int, sums: Checksums
    ) -> bytes | None:
        """None if no file has the entry's bytes any more."""
        copy, link = self.names(entry)
        for path in self._places(entry, original):
            try:
                descriptor = os.open(path, _OPEN)
            except OSError as error:
                if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                    continue
                raise
            try:
                with suppress(IsADirectoryError):
                    if path == self._files + copy:
                        data: bytes | None = os.pread(descriptor, size, offset)
                    else:
                        data = sums.read(link, entry, descriptor, offset, size)
                    # After the read, so that a write during it is noticed too.
                    if _has_bytes(entry, partial(os.fstat, descriptor), path is original):
                        return data
            finally:
                os.close(descriptor)
        return None

    def keep(self, entry: Dependency, original: bytes, prefers_copy: bool) -> None:
        """A reflink is best. A hard link takes no space either, but a write in place reaches it."""
        copy, link = (self._files + name for name in self.names(entry))
        if self.find(entry, b""):
            return
        try:
            if self._can_reflink and self._copy(entry, original, copy, only_reflink=True):
                return
            if not (prefers_copy and self._copy(entry, original, copy)) and not _link(entry, original, link):
                self._copy(entry, original, copy)
        except OSError as error:  # it is read from the worktree for as long as it lasts there
            log.debug("cannot keep %r: %s", original, error)

    def remove_all_but(self, manifests: Set[str], files: Set[bytes]) -> None:
        for file in self.folder.glob("manifests/*"):
            if file.stem not in manifests:
                file.unlink()
        for name in set(os.listdir(self._files)) - files:
            os.unlink(self._files + name)

    def _places(self, entry: Dependency, original: bytes) -> list[bytes]:
        kept = () if entry.role is Role.OUTPUT else self.names(entry)
        return [*(self._files + name for name in kept), original]

    def _copy(self, entry: Dependency, original: bytes, copy: bytes, only_reflink: bool = False) -> bool:
        if not only_reflink and not self._take_space(entry.size):
            return False
        temporary = copy + b".%d" % os.getpid()
        try:
            with open(os.open(original, _OPEN), "rb") as source, open(temporary, "wb") as target:
                if not _is_same(entry, os.fstat(source.fileno()), True):
                    return False
                if not only_reflink:
                    shutil.copyfileobj(source, target)
                elif not _reflink(source.fileno(), target.fileno()):
                    self._can_reflink = False
                    return False
                if not _is_same(entry, os.fstat(source.fileno()), True):
                    return False
            os.utime(temporary, ns=(entry.mtime, entry.mtime))
            os.rename(temporary, copy)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(temporary)
        return True

    def _take_space(self, size: int) -> bool:
        total, _, free = shutil.disk_usage(self._files)
        if self._copied + size > _MOST_COPIED or free - size < min(_RESERVE, total // 4):
            return False
        self._copied += size
        return True


def _has_bytes(entry: Dependency, look: Callable[[], os.stat_result], is_original: bool) -> bool:
    """`_is_same`, for a file that another process may be linking just now.

    Linking changes the ctime before the link count, and `stat` can come between the two.
    """
    while not _is_same(entry, status := look(), is_original):
        is_only_ctime = status.st_ino == entry.inode and _is_same(entry, status, is_original=False)
        is_recent = abs(time.time_ns() - status.st_ctime_ns) < _LINKING_NANOSECONDS
        if not (is_original and is_only_ctime and is_recent and entry.role is not Role.OUTPUT):
            return False
        time.sleep(0.001)
    return True


def _is_same(entry: Dependency, status: os.stat_result, is_original: bool) -> bool:
    """Whether a file still has the entry's bytes. `is_original`: it is the worktree's, not the pool's."""
    if (status.st_size, status.st_mtime_ns) != (entry.size, entry.mtime):
        return False
    if not is_original:
        return True
    # Package managers share files by hard links, and so do we. Each new link changes the ctime.
    may_be_linked = entry.role is not Role.OUTPUT and status.st_nlink > 1
    return status.st_ino == entry.inode and (may_be_linked or status.st_ctime_ns == entry.ctime)


def _link(entry: Dependency, original: bytes, link: bytes) -> bool:
    """False if there can be no such link: on another filesystem, or to another user's file."""
    if not _is_same(entry, os.lstat(original), True):
        return True
    try:
        os.link(original, link, follow_symlinks=False)
    except FileExistsError:  # another process is keeping it too
        return True
    except OSError as error:
        if error.errno in (errno.EXDEV, errno.EPERM, errno.EMLINK, errno.EOPNOTSUPP):
            return False
        raise
    if os.lstat(link).st_ino != entry.inode:  # it was replaced just then
        os.unlink(link)
    return True


def _reflink(source: int, target: int) -> bool:
    import fcntl

    try:
        fcntl.ioctl(target, _FICLONE, source)
    except OSError as error:
        log.debug("no reflinks here: %s", error)
        return False
    return True
