"""Take build output out of a mount as soon as the worktree rebuilds or removes it.

The kernel caches names for ever. Left to find out by reading, a build tool would first take a file for up to
date, and then fail on it.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable

import trio

from overtrace.overlayfs.layer.namespace import Layer
from overtrace.overlayfs.layer.nodes import Folder
from overtrace.store.errors import OvertraceError
from overtrace.system import log
from overtrace.worktree.watch.events import Happened
from overtrace.worktree.watch.inotify import Inotify

# A build changes many files. It gets this long to change more, so that a folder is not listed for each.
_DEBOUNCE = 0.02


class OutputWatch:
    def __init__(self, layer: Layer, inform_kernel: Callable[[], Awaitable[None]]) -> None:
        self.layer = layer
        self.dependencies = layer.dependencies
        self.inform_kernel = inform_kernel
        self._events: Inotify | None = None
        self._has_started = trio.Event()
        self._has_warned = False
        self._folders: dict[bytes, bytes] = {}
        self.dependencies.on_output = self._add
        for source in self.dependencies.output:
            self._add(source)

    async def run(self) -> None:
        await self._has_started.wait()
        assert self._events
        try:
            while True:
                await trio.lowlevel.wait_readable(self._events)
                await trio.sleep(_DEBOUNCE)
                await self.catch_up()
        finally:
            self.dependencies.on_output = lambda _: None
            self._events.close()
            self._events = None

    async def catch_up(self) -> None:
        """Once this returns, the mount shows no output that changed before the call."""
        changed: set[bytes] = set()
        for path, happened in self._events.read() if self._events else ():
            folder, _, name = path.rpartition(b"/")
            source = self._folders.get(folder)
            if happened is Happened.OVERFLOW:
                changed.update(self.dependencies.output)
            elif source is not None and name in self.dependencies.output.get(source, ()):
                # The folder above decides this one's time, and whether it still shows.
                changed |= {source, source.rpartition(b"/")[0]}
        for source in sorted(changed, reverse=True):
            self.dependencies.output.pop(source, None)
            if isinstance(found := self.layer.find(source), Folder):
                self.layer.refresh_dependencies(found)
        if changed:
            await self.inform_kernel()

    def _add(self, source: bytes) -> None:
        folder = self.dependencies.rules.absolute(source).rstrip(b"/")
        self._folders[folder] = source
        try:
            self._events = self._events or Inotify()
            self._has_started.set()
            self._events.add(folder)
        except OvertraceError as error:
            if not self._has_warned:
                log.warning("changed build output is noticed only when it is read: %s", error.message)
            self._has_warned = True
