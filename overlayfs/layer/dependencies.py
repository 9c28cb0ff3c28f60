"""What a mount shows from outside the store: the worktree's visible files, and `.git` pointers."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from overtrace.store.errors import Usage
from overtrace.store.trees import FILE, join
from overtrace.worktree.git.repository import Worktree
from overtrace.worktree.policy.gitignore import Patterns
from overtrace.worktree.policy.rules import Kind, Rules, is_git_name

from .nodes import failure
from .venv_paths import Relocation

_OPEN = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_CLOEXEC


class Borrowed(NamedTuple):
    """A worktree file as it was when it was listed, or content made up for the mount."""

    path: bytes
    # Inode number, size and modification time.
    identity: tuple[int, int, int]
    content: bytes | None = None

    @property
    def is_pointer(self) -> bool:
        return self.path.rpartition(b"/")[2] == b".git"


class Found(NamedTuple):
    name: bytes
    mode: int
    size: int
    mtime: int
    # None for a folder.
    borrowed: Borrowed | None


class Dependencies:
    def __init__(self, worktree: Worktree) -> None:
        self.rules = Rules(worktree)
        self.pointers: Mapping[bytes, bytes] = {}
        self._relocation: Relocation | None = None

    def reset(self, pointers: Mapping[bytes, bytes], shown_at: Path | None) -> None:
        """Read the policy afresh. With `shown_at`, files that name the worktree name that path instead."""
        self.rules = Rules(self.rules.worktree)
        try:
            _ = self.rules.allowed
        except Usage:  # commands report a half-edited settings file; the mount must go on working
            self.rules.allowed = Patterns(())
        self.pointers = pointers
        self._relocation = Relocation([self.rules.worktree.root], shown_at) if shown_at else None

    def list(self, source: bytes, taken: Container[bytes]) -> Iterator[Found]:
        """What shows in the folder that stands for this worktree path, besides the names already taken."""
        git = join(source, b".git")
        if pointer := self.pointers.get(git):
            yield Found(b".git", FILE, len(pointer), 0, Borrowed(git, (0, len(pointer), 0), pointer))
        absolute = self.rules.absolute(source).rstrip(b"/")
        try:
            # A symlink could lead anywhere, even into the mount that this process serves.
            names = os.listdir(absolute) if stat.S_ISDIR(os.lstat(absolute).st_mode) else []
        except OSError:
            return
        for name in names:
            if name not in taken and not is_git_name(name) and (found := self.find(source, name)):
                yield found

    def find(self, source: bytes, name: bytes) -> Found | None:
        path = join(source, name)
        with suppress(OSError):  # it has gone, or is not ours to read
            status = os.lstat(self.rules.absolute(path))
            mode, mtime = status.st_mode, status.st_mtime_ns
            if self.rules.scope(source).classify(name, stat.S_ISDIR(mode)) is not Kind.VISIBLE:
                return None
            if stat.S_ISDIR(mode):
                return Found(name, mode, 0, mtime, None)
            borrowed = Borrowed(path, (status.st_ino, status.st_size, mtime))
            if stat.S_ISLNK(mode):
                target = os.readlink(self.rules.absolute(path))
                target = self._relocation.apply(target) if self._relocation else target
                return Found(name, mode, len(target), mtime, borrowed._replace(content=target))
            if stat.S_ISREG(mode):
                return self._relocated(Found(name, mode, status.st_size, mtime, borrowed), borrowed)
        return None

    def read(self, borrowed: Borrowed, offset: int, size: int) -> bytes:
        """Raises ESTALE if the file is no longer the one that was listed."""
        if borrowed.content is not None:
            return borrowed.content[offset : offset + size]
        try:
            descriptor = os.open(self.rules.absolute(borrowed.path), _OPEN)
        except OSError as error:
            is_replaced = error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
            raise failure(errno.ESTALE) if is_replaced else error from None
        try:
            data = b""
            with suppress(IsADirectoryError):
                data = os.pread(descriptor, size, offset)
            # After the read, so that a write during it is noticed too.
            status = os.fstat(descriptor)
        finally:
            os.close(descriptor)
        if (status.st_ino, status.st_size, status.st_mtime_ns) != borrowed.identity:
            raise failure(errno.ESTALE)
        return data

    def _relocated(self, found: Found, borrowed: Borrowed) -> Found:
        if not self._relocation or not self._relocation.applies(borrowed.path, found.size):
            return found
        original = self.read(borrowed, 0, found.size)
        content = self._relocation.apply(original)
        if content == original:
            return found
        # Another time, so that Python does not take bytecode that was compiled from the original.
        mtime = found.mtime + 10**9
        return found._replace(size=len(content), mtime=mtime, borrowed=borrowed._replace(content=content))
