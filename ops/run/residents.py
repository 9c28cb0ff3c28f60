"""What commands do about the resident process and its spare trace: start them, ask them, and end them."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from overtrace.ops.core.repo import Repo, user_settings
from overtrace.overlayfs.mount import idle, table
from overtrace.store.errors import OvertraceError
from overtrace.store.sqlite.database import lock
from overtrace.system import ipc, log, process, resident
from overtrace.system.log import ignoring

SPARE = "overtrace.daemons.spare"
# With time for the spare to be taken down, all is gone ten minutes after the last use.
IDLE_SECONDS = 570
# Making a spare would slow a short job down. A longer one is an agent, and the next may start beside it.
_LONG_RUN_SECONDS = 20
_ENDING_SECONDS = 30
# Besides the secrets, these decide what a trace is given: by git, by a remote, or by a proxy.
_RULING = ("AWS_", "GIT_", "HOME", "OVERTRACE_", "PATH", "SSL_", "XDG_CONFIG_", "XDG_DATA_", "XDG_RUNTIME_")
_OF_ONE_RUN = ("OVERTRACE_ATTEMPT", "OVERTRACE_HOME", "OVERTRACE_RUN", "OVERTRACE_TRACE", resident.SWITCH)


def are_wanted(environ: Mapping[str, str]) -> bool:
    with ignoring(OvertraceError):  # the command reports a broken settings file
        return environ.get(resident.SWITCH) != "0" and user_settings(environ).table("runs").get(
            "resident", True
        )
    return False


@contextmanager
def preparing_next(repo: Repo, is_wanted_now: bool) -> Iterator[None]:
    """Put it around a run. A spare is made when that ends, and also during one that lasts.

    With `is_wanted_now`, the run starts so many processes that the resident one pays off at once.
    """
    if is_wanted_now and not resident.parent:
        prepare_next(repo, with_spare=False)
    timer = threading.Timer(_LONG_RUN_SECONDS, prepare_next, (repo,))
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
    prepare_next(repo)


def after_accept(repo: Repo) -> None:
    """Replace the spare, which no longer matches the worktree. Without one, be ready for more accepts."""
    if sys.platform == "linux":
        prepare_next(repo, with_spare=ipc.is_listening(spare_socket(repo.home)))


def prepare_next(repo: Repo, with_spare: bool = True) -> None:
    """Have the next run in this worktree find all ready. It does not wait, and never fails."""
    if not are_wanted(repo.environ):
        return
    environ = {name: value for name, value in repo.environ.items() if name not in _OF_ONE_RUN}
    environ["OVERTRACE_HOME"] = str(repo.home)
    folder, root = repo.home / resident.FOLDER, str(repo.worktree.root)
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        with open(os.devnull) as nothing, open(output := folder / "resident.log", "ab") as said:
            if with_spare and resident.fork(
                SPARE, [root], environ, [nothing.fileno(), *[said.fileno()] * 2], True
            ):
                return
        if not ipc.is_listening(repo.home / resident.SOCKET):
            process.start("overtrace.daemons.resident", [root] * with_spare, environ, output)
    except OSError as error:
        log.debug("nothing stays resident: %s", error)


def need_of(repo: Repo) -> list[object]:
    """A spare serves only a command for which this is the same."""
    from overtrace.store.content.objects import object_id
    from overtrace.worktree.secrets.patterns import is_secret_variable

    variables = sorted(
        (name, value)
        for name, value in repo.environ.items()
        if name not in _OF_ONE_RUN
        and (name.startswith(_RULING) or name.lower().endswith("_proxy") or is_secret_variable(name))
    )
    digest = object_id(ascii(variables).encode()).hex()
    return [resident.parent and resident.parent[0], str(repo.store.folder), str(repo.worktree.root), digest]


def ask_spare(home: Path, operation: str, **arguments: object) -> Any:
    """None if there is no spare."""
    try:
        return ipc.call(spare_socket(home), operation, arguments)
    except (ipc.NotListening, ipc.NoReply, ipc.OtherVersion):
        return None


@contextmanager
def without_spare(home: Path) -> Iterator[None]:
    """For work on a whole store, which would meet the spare or the idle mount. None is made meanwhile."""
    if not (home / resident.FOLDER).exists():
        yield
        return
    with lock(spare_ban(home), shared=True):
        _end_mounts(home)
        yield


def stop(home: Path) -> None:
    """End all that is resident, and wait for that."""
    from overtrace.system.nofollow import locked

    if (home / resident.FOLDER).exists():
        (home / resident.SOCKET).unlink(missing_ok=True)
        with locked(home / resident.FOLDER):
            _end_mounts(home)


def _end_mounts(home: Path) -> None:
    spare_service(home).stop()
    # A run that has just ended may still be making its mount idle.
    deadline = time.monotonic() + _ENDING_SECONDS
    while time.monotonic() < deadline and (left := list(filter(ipc.is_listening, _hidden_sockets(home)))):
        for socket in left:
            ipc.notify(socket, "end_if_idle")
        time.sleep(0.01)


def _hidden_sockets(home: Path) -> Iterator[Path]:
    for mount in table.hidden():
        folder = home / "stores" / mount.store / "traces" / str(mount.trace)
        yield from (folder / idle.LEAVING, folder / idle.SOCKET)


def spare_service(home: Path) -> process.Service:
    return process.Service(home / resident.FOLDER, "spare")


def spare_socket(home: Path) -> Path:
    return home / resident.FOLDER / "spare.sock"


def spare_ban(home: Path) -> Path:
    return home / resident.FOLDER / "no-spare.lock"
