"""The process that serves one mounted trace, and its control socket."""

from __future__ import annotations

import os
import signal
import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import trio

from overtrace.overlayfs.fuse.backpressure import Pacer
from overtrace.overlayfs.fuse.device import Device
from overtrace.overlayfs.fuse.fetching import Completion, Fetching
from overtrace.overlayfs.fuse.file_events import FileEvents, Replay
from overtrace.overlayfs.fuse.filesystem import Filesystem
from overtrace.overlayfs.fuse.handlers import Handlers
from overtrace.overlayfs.fuse.working_set import WorkingSet
from overtrace.overlayfs.gitdir.checkout import pointers
from overtrace.overlayfs.gitdir.monitor import Monitor
from overtrace.overlayfs.gitdir.reconcile import reconcile
from overtrace.overlayfs.layer.dependencies import Dependencies
from overtrace.overlayfs.layer.new_base import replace_base
from overtrace.overlayfs.layer.nodes import Folder
from overtrace.store import git_folders
from overtrace.store.content.promises import is_copy
from overtrace.store.errors import OvertraceError
from overtrace.store.store import Store
from overtrace.store.traces import Trace
from overtrace.system import ipc, linux, log
from overtrace.system.log import ignoring
from overtrace.worktree.git.repository import Worktree

from . import client, fusermount, idle, links, table
from .output_watch import OutputWatch
from .requests import Operations, check_head, record_move

MAX_REQUEST = 64 << 20
# Long enough for a command that is reading the unmounted layer to finish.
_LOCK_SECONDS = 60
_ABANDONED_SECONDS = 1
# A run that is starting needs the cores more, and a short one has ended by then.
_WARM_AFTER_SECONDS = 1
_MEMORY_CHECK_SECONDS = 0.1


class Order(NamedTuple):
    trace: Trace
    worktree: Worktree
    path: Path
    allow_other: bool
    # Started by `mount`: it outlasts any `run`, and programs use it at its own path.
    is_kept: bool
    # For a spare, the id of the process that keeps it.
    keeper: int | None = None

    @property
    def shown_at(self) -> Path:
        return links.shown_at(self.path) or self.path


def serve(open_store: Callable[[], Store], order: Order, on_ready: Callable[[], None]) -> None:
    """Mount, and return when the mount has ended and everything is saved."""
    with (
        open_store() as store,
        open_store() as saving_store,
        client.layer_lock(store, order.trace, wait=_LOCK_SECONDS),
    ):
        trio.run(_Daemon(store, order).run, open_store, saving_store, on_ready)


class _Daemon:
    def __init__(self, store: Store, order: Order) -> None:
        self.store = store
        self.order = order
        self.trace = order.trace
        self.folder = store.trace_folder(order.trace)
        self.dependencies = Dependencies(store, order.trace, order.worktree)
        # Whether programs use the mount at its own path, and not only a sandbox at the worktree's.
        self.is_used_here = order.is_kept
        self._reset_dependencies()
        self.operations = Operations(store, order.trace, self.dependencies)
        self._point_launchers()
        self.operations.layer.outdated.clear()
        self.git = Monitor(self.folder)
        if order.keeper:  # it has just recorded them
            self.git.reset()
        git_folders.set_in_use(store, order.trace, True)
        self.stopping = trio.Event()
        self.warming = trio.CancelScope()
        self.has_warmed = trio.Event()
        # While this is a spare or is idle, the process that it ends with. It then writes nothing, so that
        # it is no obstacle to deleting the store.
        self.owner = order.keeper
        self.phase = trio.CancelScope()
        # While it is idle, what it shows of the worktree.
        self.idle_view: str | None = None
        # Held by a command while it changes the layer.
        self.change_lock = trio.Lock()

    async def run(
        self, open_store: Callable[[], Store], saving_store: Store, on_ready: Callable[[], None]
    ) -> None:
        operations, path = self.operations, self.order.path
        source = table.source_name(self.store.folder.name, self.trace.n)
        device = Device(fusermount.mount(path, source, self.order.allow_other))
        try:
            filesystem = Filesystem(operations.layer, operations.content, operations.recorder)
            replay = Replay(filesystem)
            self.pacer = Pacer(operations, device, FileEvents(replay, path), saving_store)
            self.pacer.must_wait = self.git.holds_writers
            self.pacer.is_read_only = self.owner is not None
            handlers = Handlers(filesystem, replay, device, self.pacer)
            self.working_set = handlers.working_set
            self.output = OutputWatch(operations.layer, self.pacer.inform_kernel)
            listener = self._listen()
            async with trio.open_nursery() as nursery:
                self.store.objects.fetch = Fetching(open_store, device, nursery)
                if is_copy(self.store, self.trace):
                    self.pacer.completion = Completion(open_store, self.trace, device, nursery)
                nursery.start_soon(self._serve_kernel, device, handlers)
                nursery.start_soon(self.pacer.run)
                nursery.start_soon(self.output.run)
                nursery.start_soon(self._run_phases)
                nursery.start_soon(trio.serve_listeners, self._serve_command, [listener])
                await nursery.start(self._stop_on_signal)
                on_ready()
                nursery.start_soon(self._warm, handlers.working_set)
                nursery.start_soon(handlers.working_set.keep_saving)
                await self.stopping.wait()
                await self.do_stop_warming()
                handlers.working_set.save()
                if self.owner is None or operations.saver.has_work:
                    await self.change_lock.acquire()
                    self.pacer.pause()
                    await self._save_for_good()
                nursery.cancel_scope.cancel()
        finally:
            (self.folder / client.SOCKET).unlink(missing_ok=True)
            # Close the device first. Pending requests then fail, so fusermount cannot hang on this mount.
            os.close(device.descriptor)
            for mount in table.of_trace(self.store.folder.name, self.trace.n):
                fusermount.unmount(mount.path, lazily=True)
            if links.is_spares(path):
                links.remove_mountpoint(path)
            # Last, since whoever wants the layer waits for us while one of these exists.
            for name in (idle.LEAVING, idle.SOCKET):
                (self.folder / name).unlink(missing_ok=True)

    async def _serve_kernel(self, device: Device, handlers: Handlers) -> None:
        await device.serve(handlers.answer, self.pacer.idle)
        self.stopping.set()

    async def _warm(self, working_set: WorkingSet) -> None:
        with self.warming, ignoring(OSError):
            if not (self.order.is_kept or self.order.keeper):
                await trio.sleep(_WARM_AFTER_SECONDS)
            tree = self.store.traces.head(self.store.traces.get(self.trace.n)).tree
            await working_set.prefetch(tree, self.order.path)
        self.has_warmed.set()

    async def _run_phases(self) -> None:
        """Whoever changes `owner` cancels `phase`."""
        while True:
            with trio.CancelScope() as self.phase:
                if self.owner is not None:
                    with suppress(ProcessLookupError):
                        await self._wait_for_end(self.owner)
                    self.stopping.set()
                    return
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self.git.run, self._record_git_locked)
                    nursery.start_soon(self._end_when_abandoned)

    async def _end_when_abandoned(self) -> None:
        """A `run` that is killed cannot unmount what it mounted."""
        while not self.order.is_kept:
            await trio.sleep(_ABANDONED_SECONDS)
            with (
                ignoring(OvertraceError),  # it is in use
                client.mounting_lock(self.store, self.trace.name, wait=0),
                client.users_lock(self.store, self.trace, shared=False),
            ):
                if not self.order.is_kept:
                    await self.do_stop_warming()
                    await trio.to_thread.run_sync(self._unmount_if_free)

    async def _wait_for_end(self, pid: int) -> None:
        """Once the caches are warm, nothing else wakes this process."""
        with open(linux.pidfd_open(pid), "rb", buffering=0) as ending:
            while not self.has_warmed.is_set():
                with trio.move_on_after(_MEMORY_CHECK_SECONDS):
                    await trio.lowlevel.wait_readable(ending)
                    return
                size, other = idle.memory_of(os.getpid()), idle.Idle.find(self.store.folder.parents[1])
                if other and size + idle.memory_of(other.pid) > idle.MEMORY:
                    other.end()
                if size > idle.MEMORY:
                    await self.do_stop_warming()
            await trio.lowlevel.wait_readable(ending)

    def _unmount_if_free(self) -> None:
        if fusermount.unmount(self.order.path) and not links.is_spares(self.order.path):
            with ignoring(OSError):  # someone has put something there since
                self.order.path.rmdir()

    async def _stop_on_signal(self, task_status: trio.TaskStatus[None]) -> None:
        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
            task_status.started()
            async for _ in signals:
                self.stopping.set()

    async def _save_for_good(self) -> None:
        """With a full disk this waits for space, since leaving would lose what was written."""
        while True:
            with ignoring(OvertraceError):
                await self.pacer.cut()
                await self.pacer.save()
                if await self._record_git():
                    await self.pacer.with_store(
                        lambda store: git_folders.set_in_use(store, self.trace, False)
                    )
                return await self.pacer.with_store(Store.sync)
            await trio.sleep(1)

    async def _record_git_locked(self) -> None:
        async with self.change_lock:
            await self._record_git()

    async def _record_git(self) -> bool:
        """Writers wait meanwhile, so that the checkpoint of a commit has the files of that moment."""
        if not self.git.has_changed() and git_folders.is_current(self.store, self.trace, is_watched=True):
            return True
        self.pacer.pause()
        try:
            self.git.reset()
            await self.pacer.cut()
            is_done = await self.pacer.with_store(
                lambda store: reconcile(
                    store, self.trace, self.order.worktree, self.dependencies.scrubber.get
                )
            )
            self.operations.capture.rules.base = self.store.traces.base(
                self.store.traces.get(self.trace.n)
            ).tree
        except OvertraceError as error:  # the next change or command tries again
            log.warning("git's state cannot be recorded: %s", error.message)
            return False
        finally:
            self.pacer.unpause()
        return is_done

    def _listen(self) -> trio.SocketListener:
        listening = ipc.listen(self.folder / client.SOCKET)
        return trio.SocketListener(trio.socket.from_stdlib_socket(listening))

    async def _serve_command(self, stream: trio.SocketStream) -> None:
        with suppress(trio.BrokenResourceError):
            credentials = stream.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
            if struct.unpack("3i", credentials)[1] != os.getuid():
                return
            message = bytearray()
            while len(message) <= MAX_REQUEST and (received := await stream.receive_some()):
                message += received
            if message:  # else someone only looked whether we are listening
                await stream.send_all(await self._answer(bytes(message)))

    async def _answer(self, message: bytes) -> bytes:
        try:
            operation, arguments = ipc.read_request(message, MAX_REQUEST)
            return ipc.reply(await getattr(self, f"do_{operation}")(**arguments))
        except Exception as error:
            return ipc.error_reply(error, f"see {self.folder / 'daemon.log'}")

    def _reset_dependencies(self) -> None:
        self.dependencies.reset(pointers(self.folder), self.order.shown_at if self.is_used_here else None)

    def _point_launchers(self) -> None:
        self.operations.launchers.point_at(
            self.order.shown_at if self.is_used_here else self.order.worktree.root
        )

    async def do_describe(self, keep: bool = False) -> dict[str, object]:
        await self.output.catch_up()  # a run starts with this request
        if self.owner is None and len(found := pointers(self.folder)) > 1:
            async with self.change_lock:
                self.dependencies.pointers = found
                self.operations.launchers.fix_git_pointers()
            await self._publish()
        if keep:
            self.order = self.order._replace(is_kept=True)
            await self.do_use_here()
        options = {"is_kept": self.order.is_kept, "allow_other": self.order.allow_other}
        return {"pid": os.getpid(), "path": str(self.order.shown_at), **options}

    async def do_replace_base(self, tree: str, times: str) -> None:
        """This spare has been started again, with new git folders, from a later scan."""
        self._read_rules()
        replace_base(self.operations.layer, bytes.fromhex(tree), bytes.fromhex(times))
        git_folders.set_in_use(self.store, self.trace, True)
        self.git.reset()
        await self.pacer.inform_kernel()

    async def do_adopt(self, name: str, link: str) -> dict[str, object]:
        """Turn this spare into a new trace."""
        links.show(self.order.path, Path(link))
        try:
            self.trace = self.store.traces.adopt(self.trace, name)
        except OvertraceError:
            links.hide(self.order.path)
            raise
        self._set_owner(None)
        return await self.do_describe()

    async def do_become_idle(self, owner: int, view: str) -> None:
        """The mount is hidden, and nothing uses it. All is saved as for an unmount."""
        self.working_set.save()
        async with self.change_lock:
            await self._save_for_good()
            self._set_owner(owner)
            self.idle_view = view
            os.replace(self.folder / idle.LEAVING, self.folder / idle.SOCKET)

    async def do_resume(self, view: str, link: str) -> dict[str, object] | None:
        """None if a new mount would show anything else."""
        head = self.store.traces.head(self.store.traces.get(self.trace.n))
        if (
            self.stopping.is_set()
            or self.is_used_here
            or (view, head.tree) != (self.idle_view, self.operations.tree)
        ):
            return None
        self._read_rules()
        links.show(self.order.path, Path(link))
        git_folders.set_in_use(self.store, self.trace, True)
        self.idle_view = None
        self._set_owner(None)
        os.replace(self.folder / idle.SOCKET, self.folder / client.SOCKET)
        return await self.do_describe()

    async def do_end_if_idle(self) -> None:
        if self.idle_view is not None:
            self.stopping.set()

    def _set_owner(self, pid: int | None) -> None:
        self.owner = pid
        self.pacer.is_read_only = pid is not None
        self.phase.cancel()

    def _read_rules(self) -> None:
        """As a daemon that started now would."""
        self.trace = self.store.traces.get(self.trace.n)
        self._reset_dependencies()
        self.operations.capture.start_again(self.trace)
        self.operations.layer.rules_epoch += 1

    async def do_use_here(self) -> None:
        if not self.is_used_here:
            self.is_used_here = True
            await self.do_refresh()
        async with self.change_lock:
            self._point_launchers()
        await self._publish()

    async def do_follow_worktree(self, root: str) -> None:
        """The repository has been moved."""
        worktree = Worktree.at(Path(root))._replace(key=self.order.worktree.key)
        self.order = self.order._replace(worktree=worktree)
        self.dependencies.worktree = worktree
        await self.do_refresh()

    async def do_cut(self) -> None:
        await self.pacer.cut()
        await self._record_git_locked()

    async def do_move(self, **move: Any) -> int:
        async with self.change_lock:
            await self.pacer.cut()
            self.pacer.pause()
            try:
                await self.pacer.cut()
                check_head(self.store, self.trace, move["head"])
                self.operations.adopter.check(self.operations.tree, bytes.fromhex(move["tree"]))
                n = await self.pacer.with_store(lambda store: record_move(store, self.trace, move))
                self.operations.adopt(move["tree"], move["base"])
            finally:
                self.pacer.unpause()
        await self._publish()
        return n

    async def do_uncaptured(self) -> object:
        if self.idle_view is not None:
            self._read_rules()
        return self.operations.uncaptured()

    async def do_store_uncaptured(self, paths: list[str]) -> object:
        return await self.pacer.with_store(self.operations.freeze_uncaptured(paths).store)

    async def do_drop_uncaptured(self, paths: list[str]) -> None:
        async with self.change_lock:
            self.operations.drop_uncaptured(paths)
        await self._publish()

    async def do_refresh(self) -> None:
        layer = self.operations.layer
        self._reset_dependencies()
        layer.rules_epoch += 1
        stack = [layer.root]
        while stack:
            folder = stack.pop()
            layer.refresh_dependencies(folder)
            stack += [node for node in (folder.children or {}).values() if isinstance(node, Folder)]
            await trio.lowlevel.checkpoint()
        await self.pacer.inform_kernel()

    async def do_stop_warming(self) -> None:
        """It would keep the mount busy."""
        self.warming.cancel()
        await self.has_warmed.wait()

    async def do_stop(self) -> None:
        self.stopping.set()

    async def _publish(self) -> None:
        self.pacer.idle()
        await self.pacer.inform_kernel()
