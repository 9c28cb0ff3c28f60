"""Notice at once that git has changed a trace's folders, inside a sandbox or outside.

The kernel queues a file event before git's rename returns. So a write that follows a commit can be held back
until the commit has its checkpoint, and no later edit gets into that.
"""

from __future__ import annotations

import math
import os
import time
from collections.abc import Awaitable, Callable
from itertools import chain, islice
from pathlib import Path

import trio

from overtrace.store.errors import OvertraceError
from overtrace.system import log
from overtrace.system.log import ignoring
from overtrace.worktree.watch.inotify import Inotify

from .checkout import Checkout
from .exchange import ref_folders

# No git command is over sooner, so a burst of writes need not look for each of them.
_LOOK_EVERY = 0.0003
# With no writer waiting, git is given this long to finish. It moves a ref before it renames the index.
_QUIET = 0.05
_LONGEST_WAIT = 2.0
# Without inotify, whose instances are limited for each user.
_POLL_SECONDS = 1.0
_MOST_FOLDERS = 2000
# Git writes these without changing any state.
_NOISE = (b".lock", b"_EDITMSG", b"FETCH_HEAD", b"/gc.pid", b"/gc.log")


class Monitor:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._has_changed = True
        self._looked = 0.0
        self._urged = trio.Event()
        self._sleep = trio.CancelScope()
        self._git_dirs: list[Path] = []
        self._events: Inotify | None = None
        try:
            self._events = Inotify()
        except OvertraceError as error:
            log.warning("commits are noticed only once a second: %s", error.message)

    def has_changed(self) -> bool:
        """Whether git may have changed anything since `reset`."""
        self._look()
        return self._has_changed or self._events is None

    def holds_writers(self) -> bool:
        """Ask before each change to the mount. The change must then wait for the recording."""
        if not self._has_changed and (now := time.monotonic()) > self._looked + _LOOK_EVERY:
            self._looked = now
            self._look()
        if self._has_changed:
            self._urged.set()
        return self._has_changed

    def reset(self) -> None:
        """Call it just before reading the folders."""
        self._look()
        self._has_changed = False
        checkouts = Checkout.all(self.folder)
        self._git_dirs = [each.outside for each in checkouts]
        self._git_dirs += [each.inside for each in checkouts if not each.module]
        watched = list(self._git_dirs)
        for each in (each for each in checkouts if each.module):
            with ignoring(OSError), each.open_inside():  # unless a symlink is on the way
                watched.append(each.inside)
        # A sandbox's folder is made at the first run. Each folder is watched before it is listed.
        folders = chain(
            (each.folder for each in checkouts),
            *(islice(ref_folders(side), _MOST_FOLDERS) for side in watched),
        )
        try:
            for folder in folders if self._events else ():
                assert self._events
                self._events.add(bytes(folder))
        except OvertraceError as error:
            log.warning("some commits are noticed only by the next command: %s", error.message)

    async def run(self, record: Callable[[], Awaitable[None]]) -> None:
        """Call `record`, which calls `reset`, after each change."""
        while True:
            with trio.move_on_after(math.inf if self._events else _POLL_SECONDS):
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._wait_for_git, nursery.cancel_scope)
                    await self._urged.wait()
                    nursery.cancel_scope.cancel()
            self._urged = trio.Event()
            await record()

    async def _wait_for_git(self, waiting: trio.CancelScope) -> None:
        while self._events and not self._has_changed:
            with trio.CancelScope() as self._sleep:
                await trio.lowlevel.wait_readable(self._events.fileno())
            self._look()
        if self._events:
            with trio.move_on_after(_LONGEST_WAIT):
                await trio.sleep(_QUIET)
                while any(os.path.lexists(side / "index.lock") for side in self._git_dirs):
                    await trio.sleep(_QUIET)
            waiting.cancel()

    def _look(self) -> None:
        for event in self._events.read() if self._events else ():
            holder, _, name = event.path.rpartition(b"/")
            is_ours = holder.rpartition(b"/")[0] == bytes(self.folder / "git") and name != b"sandboxed"
            self._has_changed |= not is_ours and not event.path.endswith(_NOISE)
        if self._has_changed:  # these events no longer wake `_wait_for_git`
            self._sleep.cancel()
