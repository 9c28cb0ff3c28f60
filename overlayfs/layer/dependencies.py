"""What a mount shows from outside the store: the worktree's visible files, and `.git` pointers."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from overtrace.store.content.trees import FILE, SYMLINK, join
from overtrace.store.store import Store
from overtrace.store.traces import Trace
from overtrace.system import log
from overtrace.worktree.dependencies import pnpm
from overtrace.worktree.dependencies.listing import BUILT
from overtrace.worktree.dependencies.manifest import Dependency
from overtrace.worktree.dependencies.view import View
from overtrace.worktree.git.repository import Worktree
from overtrace.worktree.policy.names import Role
from overtrace.worktree.policy.rules import Rules
from overtrace.worktree.secrets.scrubber import CurrentScrubber

from .nodes import Borrowed, failure
from .venv_paths import Relocation

GIT_FOLDER = b".git"


class Found(NamedTuple):
    name: bytes
    mode: int
    size: int
    mtime: int
    # None for a folder.
    borrowed: Borrowed | None


class Dependencies:
    """Call `reset` before anything else."""

    def __init__(self, store: Store, trace: Trace, worktree: Worktree) -> None:
        self.worktree = worktree
        self.pointers: Mapping[bytes, bytes] = {}
        # For each folder that is captured, the names of the dependencies that have shown in it.
        self.topmost: dict[bytes, set[bytes]] = {}
        # For each folder, the build output that shows in it. `on_output` is told of each new folder.
        self.output: dict[bytes, set[bytes]] = {}
        self.on_output: Callable[[bytes], None] = lambda _: None
        self._folders = store.folder, store.trace_folder(trace)
        self.scrubber = CurrentScrubber(lambda: self.worktree, os.environ, store.folder)
        self._relocation: Relocation | None = None
        self._shown_at: Path | None = None

    def reset(self, pointers: Mapping[bytes, bytes], shown_at: Path | None) -> None:
        """Read the policy and the baseline afresh.

        With `shown_at`, files that name the worktree name that path instead.
        """
        self.rules = Rules(self.worktree, self._folders[0]).ignore_broken_settings()
        self.view = View(self.rules, *self._folders, self.scrubber.get)
        self.pointers = pointers
        self._shown_at = shown_at
        self._relocation = Relocation([self.worktree.root], shown_at) if shown_at else None

    def list(self, source: bytes, taken: Collection[bytes]) -> Iterator[Found]:
        """What shows in the folder that stands for this worktree path, besides the names already taken."""
        git = join(source, b".git")
        if source == GIT_FOLDER:
            yield from self._stand_ins()
            return
        if git == GIT_FOLDER and git in self.pointers and not self._shown_at:
            # Only sandboxes use this mount. Each puts its git folder over this one.
            yield Found(git, stat.S_IFDIR | 0o755, 0, 0, None)
        elif pointer := self.pointers.get(git):
            yield Found(b".git", FILE, len(pointer), 0, Borrowed(git, content=pointer))
        for entry in self.view.list(source, taken):
            if taken or not source:
                self.topmost.setdefault(source, set()).add(entry.name)
            if entry.role is Role.OUTPUT:
                if source not in self.output:
                    self.on_output(source)
                self.output.setdefault(source, set()).add(entry.name)
            try:
                yield self._found(join(source, entry.name), entry)
            except OSError as error:
                log.debug("%r has changed, or is not ours to read: %s", join(source, entry.name), error)

    def read(self, borrowed: Borrowed, offset: int, size: int) -> bytes:
        """Raises ESTALE if the file has changed since it was listed, and was not kept."""
        if borrowed.content is not None:
            return borrowed.content[offset : offset + size]
        data = self.view.read(borrowed.path, borrowed.file, offset, size) if borrowed.file else None
        if data is None:
            raise failure(errno.ESTALE)
        return data

    def _stand_ins(self) -> Iterator[Found]:
        """Enough for git outside the sandbox, in a shell prompt say, to read the trusted git folder."""
        trusted = self.pointers.get(GIT_FOLDER, b"").removeprefix(b"gitdir: ").rstrip(b"\n")
        links = {name: join(trusted, name) for name in (b"config", b"index", b"logs", b"objects", b"refs")}
        # Git follows a HEAD that is a symlink only if it starts this way and is no ref's name.
        for name, target in {**links, b"HEAD": b"refs/../HEAD"}.items():
            yield Found(name, SYMLINK, len(target), 0, Borrowed(GIT_FOLDER, content=target))
        yield Found(b"commondir", FILE, len(trusted) + 1, 0, Borrowed(GIT_FOLDER, content=trusted + b"\n"))

    def _found(self, path: bytes, entry: Dependency) -> Found:
        name, mode, size, mtime = entry.name, entry.mode, entry.size, entry.mtime
        if entry.role in BUILT:
            mtime = min(mtime, self.view.baseline.began)
        if entry.is_folder:
            return Found(name, mode, 0, mtime, None)
        if (content := entry.content) is not None:
            content = self._relocation.apply(content) if self._relocation and stat.S_ISLNK(mode) else content
            return Found(name, mode, len(content), mtime, Borrowed(path, content=content))
        borrowed = Borrowed(path, entry)
        if self._shown_at and path.endswith(pnpm.RECORD):
            content = pnpm.record_at(self._shown_at, self.read(borrowed, 0, size))
            return Found(name, mode, len(content), mtime, Borrowed(path, content=content))
        if self._relocation and self._relocation.applies(path, size):
            original = self.read(borrowed, 0, size)
            if (content := self._relocation.apply(original)) != original:
                # Another time, so that Python does not take bytecode that was compiled from the original.
                return Found(name, mode, len(content), mtime + 10**9, Borrowed(path, content=content))
        return Found(name, mode, size, mtime, borrowed)
