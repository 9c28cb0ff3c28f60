"""Ask whoever holds a trace's layer to act on it: its daemon, or else this process.

Every command imports this module, so it loads the layer's code only when there is no daemon.
"""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from overtrace.store.database import BUSY_SECONDS, Busy
from overtrace.store.errors import OvertraceError, error_from_json
from overtrace.store.store import Store
from overtrace.store.traces import Trace
from overtrace.worktree.git.repository import Worktree

from . import table

SOCKET = "control.sock"
# Lists the paths at which programs have seen the trace.
PLACES = "places"


class _NoDaemon(Exception):
    pass


def layer_lock(store: Store, trace: Trace, wait: float = 0) -> AbstractContextManager[None]:
    """Held by the one process that has the layer in memory."""
    store.trace_folder(trace).mkdir(mode=0o700, parents=True, exist_ok=True)
    return store.lock(f"traces/{trace.n}/layer", wait=wait)


def mounting_lock(store: Store, name: str, wait: float = BUSY_SECONDS) -> AbstractContextManager[None]:
    """Mounting and unmounting one trace happen one at a time."""
    (store.folder / "mounting").mkdir(exist_ok=True)
    return store.lock(f"mounting/{name.lower()}", wait=wait)


def users_lock(store: Store, trace: Trace, shared: bool) -> AbstractContextManager[None]:
    """Shared by the commands that have a trace mounted for a while."""
    return store.lock(f"traces/{trace.n}/users", shared, wait=0)


def has_layer(store: Store, trace: Trace) -> bool:
    return store.db.row("SELECT 1 FROM layers WHERE trace = ?", trace.n) is not None


def has_uncut_writes(store: Store, trace: Trace) -> bool:
    return bool(store.db.value("SELECT uncut FROM layers WHERE trace = ?", trace.n))


def is_served(store: Store, trace: Trace) -> bool:
    try:
        with _connection(store, trace):
            return True
    except _NoDaemon:
        return False


def ask(
    store: Store, trace: Trace, worktree: Worktree, operation: str, arguments: Mapping[str, object]
) -> Any:
    """Run one of `operations.Operations`."""
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            return _ask_daemon(store, trace, operation, arguments)
        except _NoDaemon:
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
    except _NoDaemon:
        return None


@contextmanager
def socket_address(store: Store, trace: Trace) -> Iterator[str]:
    """A short name for the socket, since the kernel takes only 108 bytes."""
    folder = os.open(store.trace_folder(trace), os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{SOCKET}"
    finally:
        os.close(folder)


@contextmanager
def _connection(store: Store, trace: Trace) -> Iterator[int]:
    if not os.path.exists(store.trace_folder(trace) / SOCKET):
        raise _NoDaemon
    import _socket  # the wrapper module takes longer to import than the request takes

    connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    try:
        try:
            with socket_address(store, trace) as address:
                connection.connect(address)
        except (FileNotFoundError, ConnectionError):
            raise _NoDaemon from None
        yield connection.fileno()
    finally:
        connection.close()


def _ask_daemon(store: Store, trace: Trace, operation: str, arguments: Mapping[str, object]) -> Any:
    with _connection(store, trace) as connection:
        if operation in ("cut", "move"):
            _queue_mapped_pages(store, trace)
        try:
            with open(connection, "wb", closefd=False) as stream:
                stream.write(json.dumps([operation, arguments]).encode() + b"\n")
            with open(connection, "rb", closefd=False) as stream:
                line = stream.readline()
        except ConnectionError:
            line = b""
    if not line.endswith(b"\n"):
        if operation != "move":  # the others can safely be done twice
            raise _NoDaemon
        raise OvertraceError(
            f"the daemon of {trace.name} ended before it answered",
            f"`overtrace log {trace.name}` shows whether the change was made",
        )
    reply = json.loads(line)
    if "error" in reply:
        raise error_from_json(reply["error"])
    return reply["result"]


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
