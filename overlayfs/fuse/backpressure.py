"""When a mounted layer is saved, and when writers must wait for that."""

from __future__ import annotations

import errno
import math
import time
from collections.abc import Callable
from typing import TypeVar

import trio

from overtrace.overlayfs.layer.nodes import failure
from overtrace.overlayfs.mount.requests import Operations
from overtrace.overlayfs.record.flush import write_mounted
from overtrace.overlayfs.record.recorder import QUIET, RENAME_SECONDS
from overtrace.store.errors import DiskFull, OvertraceError
from overtrace.store.store import Store
from overtrace.system import log

from .device import Device
from .fetching import Completion
from .file_events import FileEvents
from .free_space import write_budget

# Just after a lone edit's cut, so that the edit and its checkpoint take one transaction.
SAVE_AFTER = QUIET + 0.005
# Writers wait rather than run further ahead of the database. It is what a kill can lose.
MAX_UNSAVED_SECONDS = 0.1
_RETRY_AFTER = 0.25
# The kernel has 12 writes of mapped pages under way at most. After this many others, it has none.
_DRAINED_AFTER = 64

_T = TypeVar("_T")


class Pacer:
    def __init__(self, operations: Operations, device: Device, file_events: FileEvents, store: Store) -> None:
        """`store` is for the saving thread alone."""
        self.operations = operations
        self.device = device
        self.file_events = file_events
        self._store = store
        self._store_lock = trio.Lock()
        # Why the last save failed, until one succeeds.
        self.failure: OvertraceError | None = None
        # Set for a received trace that may lack content.
        self.completion: Completion | None = None
        # Whether changes must wait, until its owner calls `unpause`.
        self.must_wait: Callable[[], bool] = bool
        # While the mount is hidden. Whatever writes to it then has strayed there.
        self.is_read_only = False
        self._pauses = 0
        self._budget = 0
        # When the oldest change was made that is not collected yet, and the oldest that is not stored.
        self._uncollected = self._unstored = math.inf
        self._syncs: list[int] = []
        self._next_save = trio.Event()
        self._is_wanted = self._wants_resume = False
        self._alarm = trio.CancelScope()
        self._invalidating = trio.Lock()
        self._has_outdated = trio.Event()

    def admit(self, frees_space: bool, is_mapped: bool) -> bool:
        """Whether a change may go ahead now. If not, it is parked."""
        if self.is_read_only and not is_mapped:
            raise failure(errno.EROFS)
        if self._pauses or (self.completion and not self.completion.admit()):
            return False
        if not is_mapped and self.must_wait():
            return False
        if self.failure:
            if frees_space:
                return True
            raise failure(self._errno)
        now = time.monotonic()
        # Mapped pages are no safer in the kernel, and a process that waits for them cannot be killed.
        if (now - self._unstored > MAX_UNSAVED_SECONDS and not is_mapped) or (
            self.operations.content.unsaved_bytes >= self._budget and self._is_over_budget(frees_space)
        ):
            self._is_wanted = True
            return False
        if now < self._uncollected:
            self._uncollected = now
        if now < self._unstored:
            self._unstored = now
        return True

    def _is_over_budget(self, frees_space: bool) -> bool:
        """Whether a change must wait for a save. Raises ENOSPC where that would not help."""
        try:
            self._budget = write_budget(self.operations.store)
        except (OSError, OvertraceError) as error:
            log.failure("the store is out of reach", error)
            raise failure(errno.EIO) from None
        if self._budget:
            return self.operations.content.unsaved_bytes >= self._budget
        if frees_space:
            return False
        if self.operations.saver.has_work or self._store_lock.locked():  # it may hold a removal
            return True
        raise failure(errno.ENOSPC)

    def sync(self, request: int) -> None:
        self._syncs.append(request)
        self._alarm.cancel()

    def resume_soon(self) -> None:
        self._wants_resume = True

    def idle(self) -> None:
        if self._wants_resume:
            self._wants_resume = False
            self.device.resume()
        if self.operations.layer.outdated:
            self._has_outdated.set()
        if self._uncollected == math.inf and self.operations.saver.has_work:
            self._uncollected = time.monotonic()
        wait = self._due() - time.monotonic()
        if trio.current_time() + wait < self._alarm.deadline - 0.001:
            self._alarm.deadline = trio.current_time() + wait

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._keep_kernel_informed)
            while True:
                with trio.CancelScope(
                    relative_deadline=max(0, self._due() - time.monotonic())
                ) as self._alarm:
                    await trio.sleep_forever()
                try:
                    await self._step()
                except Exception as error:
                    self._fail(error)
                    await trio.sleep(_RETRY_AFTER)

    async def cut(self) -> None:
        """Return once every write so far, mapped pages included, is in a stored checkpoint."""
        mapped = served = -1
        while self.device.has_waiting and not self._pauses:
            if mapped != self.device.mapped_writes:
                mapped, served = self.device.mapped_writes, self.device.served
            elif self.device.served - served > _DRAINED_AFTER:
                break
            await trio.sleep(0.001)
        with trio.move_on_after(RENAME_SECONDS):
            while not self._pauses and self.operations.recorder.is_mid_save:
                await trio.sleep(0.001)
        while not self.operations.recorder.cut_all():
            await self.save()
        await self.save()

    async def save(self) -> None:
        if self.operations.saver.has_work or self._store_lock.locked() or self.failure:
            self._is_wanted = True
            self._alarm.cancel()
            await self._next_save.wait()
            if self.failure:
                raise self.failure

    def pause(self) -> None:
        """Changes wait, and reads go on."""
        self._pauses += 1

    def unpause(self) -> None:
        self._pauses -= 1
        self.device.resume()

    async def with_store(self, work: Callable[[Store], _T]) -> _T:
        """Do something slow to the database, off the thread that serves requests."""
        async with self._store_lock:
            self.device.may_spin = False
            try:
                return await trio.to_thread.run_sync(work, self._store)
            finally:
                self.device.may_spin = True

    async def inform_kernel(self) -> None:
        """Return once the kernel has forgotten what is outdated, and file watchers have heard why."""
        async with self._invalidating:
            layer, events = self.operations.layer, self.file_events.take()
            outdated, layer.outdated = dict.fromkeys(layer.outdated), []
            if outdated:
                await trio.to_thread.run_sync(self.device.invalidate, outdated, abandon_on_cancel=True)
                self.device.resume()
            await self.file_events.send(events)

    async def _keep_kernel_informed(self) -> None:
        while True:
            await self._has_outdated.wait()
            self._has_outdated = trio.Event()
            await self.inform_kernel()

    def _due(self) -> float:
        if self._syncs or self._is_wanted:
            return 0
        return min(self._uncollected + SAVE_AFTER, self.operations.recorder.due or math.inf)

    async def _step(self) -> None:
        operations = self.operations
        if time.monotonic() < self._due():
            return
        # A writer that waits for us is not resting.
        if operations.recorder.is_overdue or not (self._syncs or self.device.has_parked):
            operations.recorder.tick()
        syncs, self._syncs = self._syncs, []
        saved, self._next_save = self._next_save, trio.Event()
        self._is_wanted = False
        try:
            if syncs or operations.saver.has_work:
                await self._store_batch(syncs, saved)
            else:
                self._uncollected = self._unstored = math.inf
            self.failure = None
        except Exception as error:
            self._fail(error)
            raise
        finally:
            self._answer(syncs, saved)

    async def _store_batch(self, syncs: list[int], saved: trio.Event) -> None:
        saver, trace = self.operations.saver, self.operations.trace
        batch = saver.collect()
        self._uncollected = math.inf
        while True:
            try:
                written = await self.with_store(lambda store: write_mounted(store, trace, batch, bool(syncs)))
                break
            except Exception as error:
                # The batch stays in memory, and everyone who waits hears why.
                self._fail(error)
                self._answer(syncs, saved)
                for _ in range(10):
                    self._answer(self._syncs, self._next_save)
                    self._next_save = trio.Event()
                    await trio.sleep(_RETRY_AFTER / 10)
        saver.release(batch, written)
        self._unstored = self._uncollected
        self._budget = 0  # the next change measures it
        if saver.has_work:
            self._uncollected = min(self._uncollected, time.monotonic())

    def _answer(self, syncs: list[int], saved: trio.Event) -> None:
        if self.device.resume() or syncs:
            self.operations.recorder.stay_busy()
        while syncs:
            self.device.reply(syncs.pop(), self._errno if self.failure else 0)
        saved.set()

    def _fail(self, error: Exception) -> None:
        if self.failure is None:
            log.failure("the layer cannot be saved", error)
        if not isinstance(error, OvertraceError):
            hint = f"see {self._store.trace_folder(self.operations.trace) / 'daemon.log'}"
            error = OvertraceError(f"the trace cannot be saved: {error!r}", hint)
        self.failure = error

    @property
    def _errno(self) -> int:
        return errno.ENOSPC if isinstance(self.failure, DiskFull) else errno.EIO
