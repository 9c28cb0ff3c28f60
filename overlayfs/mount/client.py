"""Ask whoever holds a trace's layer to act on it: its daemon, or else this process.

Every command imports this module, so it loads the layer's code only when there is no daemon.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

from overtrace.store.errors import OvertraceError
from overtrace.store.sqlite.database import BUSY_SECONDS, Busy
from overtrace.store.store import Store
from overtrace.store.traces import Trace
from overtrace.system import ipc
from overtrace.worktree.git.repository import Worktree

from . import idle, table

SOCKET = "control.sock"
_IDLE_POLL_SECONDS = 0.05
# From removing its socket to giving up the lock.
_ENDING_SECONDS = 1


@contextmanager
def layer_lock(store: Store, trace: Trace, wait: float = 0) -> Iterator[None]:
    """Held by the one process that has the layer in memory. The daemon of an idle mount gives it up."""
    folder, name = store.trace_folder(trace), f"traces/{trace.n}/layer"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    hidden = [folder / idle.LEAVING, folder / idle.SOCKET]
    was_hidden, deadline = any(map(os.path.exists, hidden)), time.monotonic() + BUSY_SECONDS
    with ExitStack() as held:
        while any(map(os.path.exists, hidden)) and time.monotonic() < deadline:
            ipc.notify(folder / idle.SOCKET, "end_if_idle")
            with suppress(Busy):
                held.enter_context(store.lock(name, wait=_IDLE_POLL_SECONDS))
                break
        else:
            held.enter_context(store.lock(name, wait=max(wait, _ENDING_SECONDS) if was_hidden else wait))
        for socket in hidden:
            socket.unlink(missing_ok=True)
        yield


def mounting_lock(store: Store, name: str, wait: float = BUSY_SECONDS) -> AbstractContextManager[None]:
    """Mounting and unmounting one trace happen one at a time."""
    (store.folder / "mounting").mkdir(exist_ok=True)
    return store.lock(f"mounting/{name.lower()}", wait=wait)


def users_lock(store: Store, trace: Trace, shared: bool) -> AbstractContextManager[None]:
    """Shared by the commands that have a trace mounted for a while."""
    return store.lock(f"traces/{trace.n}/users", shared, wait=0)


def has_layer(store: Store, trace: Trace) -> bool:
    return store.layers.state(trace) is not None


def has_uncut_writes(store: Store, trace: Trace) -> bool:
    state = store.layers.state(trace)
    return bool(state and state[2])


def is_served(store: Store, trace: Trace) -> bool:
    return ipc.is_listening(store.trace_folder(trace) / SOCKET)


def ask(
    store: Store, trace: Trace, worktree: Worktree, operation: str, arguments: Mapping[str, object]
) -> Any:
    """Run one of `requests.Operations`."""
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            return _ask_daemon(store, trace, operation, arguments)
        except ipc.NotListening:
            pass
        with ExitStack() as held:
            try:
                held.enter_context(layer_lock(store, trace, wait=0.02))
            except Busy:  # a daemon is starting or ending, or another command has the layer
                if time.monotonic() > deadline:
                    raise
                continue
            from .requests import run_unmounted

            return run_unmounted(store, store.traces.get(trace.n), worktree, operation, arguments)


def tell_daemon(store: Store, trace: Trace, operation: str, **arguments: object) -> Any:
    """Like `ask`, but None if there is no daemon."""
    try:
        return _ask_daemon(store, trace, operation, arguments)
    except ipc.NotListening:
        return None


def detach(mount: table.Mounted, force: bool) -> bool:
    """The kernel itself can keep a mount busy for a moment, as by reading ahead for a program now gone."""
    from . import fusermount
    from .users import users

    for _ in range(40):
        if fusermount.unmount(mount.path, lazily=force):
            return True
        if users(mount):
            break
        time.sleep(0.05)
    return False


def _ask_daemon(store: Store, trace: Trace, operation: str, arguments: Mapping[str, object]) -> Any:
    path = store.trace_folder(trace) / SOCKET
    if operation == "uncaptured" and not os.path.exists(path):  # `status` need not end an idle mount
        path = path.with_name(idle.SOCKET)
    if not os.path.exists(path):
        raise ipc.NotListening
    if operation in ("cut", "move"):
        _queue_mapped_pages(store, trace)
    try:
        return ipc.call(path, operation, arguments)
    except ipc.OtherVersion:
        raise ipc.OtherVersion(
            f"{trace.name} was mounted by another version of overtrace",
            f"run `overtrace unmount {trace.name}`, which keeps its work, and try again",
        ) from None
    except ipc.NoReply:
        if operation != "move":  # the others can safely be done twice
            raise ipc.NotListening from None
        raise OvertraceError(
            f"the daemon of {trace.name} ended before it answered",
            f"`overtrace log {trace.name}` shows whether the change was made",
        ) from None


def _queue_mapped_pages(store: Store, trace: Trace) -> None:
    """Have the kernel send what was written through `mmap`. The daemon serves it before it cuts."""
    import ctypes

    for mount in table.of_trace(store.folder.name, trace.n)[:1]:
        try:
            root = os.open(mount.path, os.O_RDONLY)
        except OSError:  # the mount is going away, which sends the pages too
            return
        ctypes.CDLL(None).syncfs(root)
        os.close(root)
