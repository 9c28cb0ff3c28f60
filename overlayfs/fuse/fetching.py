"""Fetch content that a remote holds, while the requests that do not need it go on."""

from __future__ import annotations

import errno
import threading
from collections.abc import Callable

import trio

from overtrace.overlayfs.layer.nodes import Later, failure
from overtrace.store.content import promises
from overtrace.store.errors import OvertraceError
from overtrace.store.store import Store
from overtrace.store.traces import Trace
from overtrace.system import log

from .device import Device

# The kernel repeats a failed read at once, which should not wait for the network again.
_FAILURE_LASTS = 0.5


class Fetching:
    """A value for `Objects.fetch`, in the store that serves requests."""

    def __init__(self, open_store: Callable[[], Store], device: Device, nursery: trio.Nursery) -> None:
        self._open_store = open_store
        self._device = device
        self._nursery = nursery
        self._store: Store | None = None
        self._lock = threading.Lock()
        self._waiting: dict[bytes, list[bytes]] = {}
        self._failures: dict[bytes, str] = {}

    def __call__(self, id: bytes) -> None:
        if id in self._failures:
            raise OvertraceError(self._failures[id], "see `overtrace check` and `overtrace sync`")
        if trio.lowlevel.current_task() is not self._device.task:
            return self._fetch(id)  # for a cut or a command, which cannot be parked
        if id not in self._waiting:
            self._waiting[id] = []
            self._nursery.start_soon(self._fetch_and_resume, id)
        raise Later(self._waiting[id])

    async def _fetch_and_resume(self, id: bytes) -> None:
        try:
            await trio.to_thread.run_sync(self._fetch, id, abandon_on_cancel=True)
        except Exception as error:
            self._failures[id] = str(error)
        self._device.serve_again(self._waiting.pop(id))
        if id in self._failures:
            await trio.sleep(_FAILURE_LASTS)
            del self._failures[id]

    def _fetch(self, id: bytes) -> None:
        with self._lock:
            self._store = self._store or self._open_store()
            self._store.objects.drop_cache()  # it must reach the database, where the other store looks
            self._store.objects.get(id)
            self._store.objects.flush()


class Completion:
    """Holds back the first change to a received trace until all of its content is here."""

    def __init__(
        self, open_store: Callable[[], Store], trace: Trace, device: Device, nursery: trio.Nursery
    ) -> None:
        self._open_store = open_store
        self._trace = trace
        self._device = device
        self._nursery = nursery
        self._is_whole = self._is_fetching = self._has_failed = False

    def admit(self) -> bool:
        if self._has_failed:
            raise failure(errno.EROFS)
        if not self._is_whole and not self._is_fetching:
            self._is_fetching = True
            self._nursery.start_soon(self._fetch_and_resume)
        return self._is_whole

    async def _fetch_and_resume(self) -> None:
        try:
            await trio.to_thread.run_sync(self._fetch, abandon_on_cancel=True)
            self._is_whole = True
        except Exception as error:
            log.warning("the trace is read-only for now: %s", error)
            self._has_failed = True
        self._device.resume()
        await trio.sleep(_FAILURE_LASTS)
        self._is_fetching = self._has_failed = False

    def _fetch(self) -> None:
        with self._open_store() as store:
            promises.make_whole(store, self._trace)
