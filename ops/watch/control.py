"""Start and stop the watcher of a worktree."""

from __future__ import annotations

import json
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypedDict

from overtrace.ops.core.describe import CheckpointData
from overtrace.ops.core.repo import Repo
from overtrace.overlayfs.mount import table
from overtrace.store.database import Busy
from overtrace.store.errors import OvertraceError, Refused, error_from_json
from overtrace.system import ipc

if TYPE_CHECKING:
    from subprocess import Popen


class WatchData(TypedDict):
    trace: str
    path: str
    # None where no watcher was running.
    pid: int | None


class Running(NamedTuple):
    pid: int
    # False for one that hooks started for their own speed.
    records: bool


def watch(
    repo: Repo,
    detach: bool = False,
    on_ready: Callable[[WatchData], None] = lambda _: None,
    on_checkpoint: Callable[[CheckpointData], None] = lambda _: None,
    on_error: Callable[[OvertraceError], None] = lambda _: None,
) -> WatchData:
    """Record the worktree as it changes, until SIGINT or SIGTERM. Failures after the start are retried.

    With `detach`, a process of its own does that, and this returns once it has captured the worktree.
    """
    require_worktree(repo)
    found = running(repo)
    if found and not found.records:
        stop_watching(repo)
    if not detach:
        from .loop import Watcher

        data = _describe(repo, os.getpid())
        Watcher(repo, True, on_checkpoint, on_error).run(lambda: on_ready(data))
        return data
    if found and found.records:
        return _describe(repo, found.pid)
    process = _spawn(repo, "record")
    assert process.stdout
    with process.stdout:
        complaint = process.stdout.read()
    found = running(repo)
    if found and found.records:  # ours, or one that was started at the same moment
        return _describe(repo, found.pid)
    if complaint:
        raise error_from_json(json.loads(complaint))
    raise OvertraceError("the watcher ended as it started", f"see {_file(repo, 'log')}")


def stop_watching(repo: Repo) -> WatchData:
    """End the worktree's watcher, after it has recorded what is waiting."""
    require_worktree(repo)
    with _turn(repo):
        found = _running(repo)
        if found:
            with suppress(ProcessLookupError):
                os.kill(found.pid, signal.SIGTERM)
            with repo.store.lock(_file(repo, "alive").name):
                pass
    return _describe(repo, found.pid if found else None)


def watch_for_hooks(repo: Repo) -> None:
    """Start a watcher that records nothing by itself and takes the next hooks, those of this mount too."""
    is_wanted = repo.user_settings.table("hooks").get("background", True)
    if not is_wanted or not ipc.IS_SUPPORTED:
        return
    if mount := table.around(repo.cwd):
        link = ipc.vacant_file(ipc.socket_name(mount.path))
        os.symlink(ipc.socket_name(repo.worktree.root), link)
    if not running(repo):
        process = _spawn(repo, "serve")
        assert process.stdout
        process.stdout.close()


def running(repo: Repo) -> Running | None:
    with _turn(repo):
        return _running(repo)


@contextmanager
def claim(repo: Repo, records: bool) -> Iterator[None]:
    """Be the worktree's one watcher."""
    with ExitStack() as held:
        with _turn(repo):
            if found := _running(repo):
                raise Refused(
                    f"{repo.worktree.root} is being watched by process {found.pid}",
                    "`overtrace watch --stop` ends that",
                )
            held.enter_context(repo.store.lock(_file(repo, "alive").name))
            _file(repo, "json").write_text(json.dumps(Running(os.getpid(), records)))
        yield


def require_worktree(repo: Repo) -> None:
    if repo.is_mount:
        raise Refused(
            "this is a mount, which records every edit by itself", f"run it in {repo.worktree.root}"
        )


@contextmanager
def _turn(repo: Repo) -> Iterator[None]:
    """Keeps the process id on file in step with who holds the lock, so that no other process is signalled."""
    with repo.store.lock(_file(repo, "turn").name):
        yield


def _running(repo: Repo) -> Running | None:
    try:
        with repo.store.lock(_file(repo, "alive").name, wait=0):
            return None
    except Busy:
        return Running(*json.loads(_file(repo, "json").read_bytes()))


def _spawn(repo: Repo, mode: str) -> Popen[bytes]:
    import subprocess
    import threading

    from overtrace.system.process import start_detached

    with open(_file(repo, "log"), "wb") as log:
        process = start_detached(
            ["-m", "overtrace.ops.watch.loop", repo.worktree.root, mode],
            repo.home,
            {**os.environ, "OVERTRACE_HOME": str(repo.home)},
            stdout=subprocess.PIPE,
            stderr=log.fileno(),
        )
    threading.Thread(target=process.wait, daemon=True).start()  # or it would stay a zombie while we live
    return process


def _file(repo: Repo, ending: str) -> Path:
    return repo.store.folder / f"watch.{repo.worktree_trace_name}.{ending}"


def _describe(repo: Repo, pid: int | None) -> WatchData:
    return {"trace": repo.worktree_trace_name, "path": str(repo.worktree.root), "pid": pid}
