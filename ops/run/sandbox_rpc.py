"""The socket through which a sandbox calls the `sandboxed` operations. Trust nothing that arrives on it."""

from __future__ import annotations

import os
import socket
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from overtrace.ops.core.repo import Repo
from overtrace.ops.core.sandboxed import permitted
from overtrace.system import ipc
from overtrace.system.log import ignoring

LARGEST_REQUEST = 8 << 20
# Agents run a few hooks at once. More callers wait their turn, which bounds what a sandbox can cost us.
_WORKERS = 4
# A caller sends and reads at once. One that does neither must not keep a worker.
_TIMEOUT = 10


class Caller(NamedTuple):
    trace: int
    # The two paths at which the sandbox sees the trace.
    root: Path
    mount: Path
    environ: Mapping[str, str]


@contextmanager
def serving(folder: Path, caller: Caller) -> Iterator[Path]:
    """Answer on a new socket in `folder`, and yield its path. Calls under way are finished on leaving."""
    folder.mkdir(0o700, exist_ok=True)
    path = folder / f"{os.urandom(6).hex()}.sock"
    with ipc.listen(path) as listener:
        workers = [threading.Thread(target=_work, args=(listener, caller)) for _ in range(_WORKERS)]
        try:
            for worker in workers:
                worker.start()
            yield path
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            path.unlink(missing_ok=True)
            for worker in workers:
                worker.join()


def _work(listener: socket.socket, caller: Caller) -> None:
    while True:
        try:
            connection, _ = listener.accept()
        except OSError:  # it has been shut down
            return
        connection.settimeout(_TIMEOUT)
        with ignoring(OSError), connection:
            message = ipc.receive(connection, LARGEST_REQUEST)
            try:
                answer = ipc.reply(_call(message, caller))
            except Exception as error:  # arguments of the wrong shape must not end the run
                answer = ipc.error_reply(error, "check its arguments")
            connection.sendall(answer)


def _call(message: bytes, caller: Caller) -> object:
    name, request = ipc.read_request(message, LARGEST_REQUEST)
    function, arguments = permitted(request["module"], name, request["arguments"])
    cwd = Path(os.path.normpath(request["cwd"]))
    with Repo(caller.root, caller.environ) as repo:
        repo.confined_to = caller.trace
        for top in (caller.root, caller.mount):
            if cwd.is_relative_to(top):
                repo.cwd = caller.root / cwd.relative_to(top)
        return function(repo, **arguments)
