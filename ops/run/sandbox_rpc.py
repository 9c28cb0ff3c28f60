"""The socket through which a sandbox calls the `sandboxed` operations. Trust nothing that arrives on it."""

from __future__ import annotations

import json
import os
import socket
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from overtrace.ops.core.repo import Repo
from overtrace.ops.core.sandboxed import permitted
from overtrace.store.errors import OvertraceError, Usage
from overtrace.system.nofollow import opened

LARGEST_REQUEST = 8 << 20
# Agents run a few hooks at once. More callers wait their turn, which bounds what a sandbox can cost us.
_WORKERS = 4
# A caller sends and reads at once. One that does neither must not keep a worker.
_PATIENCE = 10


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
    with socket.socket(socket.AF_UNIX) as listener:
        with opened(folder) as descriptor:  # the kernel takes only 108 bytes of a name
            listener.bind(f"/proc/self/fd/{descriptor}/{path.name}")
        path.chmod(0o600)
        listener.listen(128)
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
        connection.settimeout(_PATIENCE)
        with suppress(OSError), connection, connection.makefile("rb") as stream:
            connection.sendall(_answer(stream.readline(LARGEST_REQUEST + 1), caller).encode() + b"\n")


def _answer(line: bytes, caller: Caller) -> str:
    try:
        return json.dumps({"result": _call(line, caller)})
    except OvertraceError as error:
        failure = error
    except Exception as error:  # arguments of the wrong shape must not end the run
        failure = OvertraceError(
            f"the request failed: {type(error).__name__}: {error}", "check its arguments"
        )
    return json.dumps({"error": failure.to_json()}, default=str)


def _call(line: bytes, caller: Caller) -> object:
    if len(line) > LARGEST_REQUEST:
        raise Usage(f"a request from a sandbox may hold at most {LARGEST_REQUEST >> 20} MB", "send less")
    request = json.loads(line)
    function, arguments = permitted(request["module"], request["operation"], request["arguments"])
    cwd = Path(os.path.normpath(request["cwd"]))
    with Repo(caller.root, caller.environ) as repo:
        repo.confined_to = caller.trace
        for top in (caller.root, caller.mount):
            if cwd.is_relative_to(top):
                repo.cwd = caller.root / cwd.relative_to(top)
        return function(repo, **arguments)
