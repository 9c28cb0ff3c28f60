"""Each worktree has at most one watcher process."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from overtrace.ops.core.repo import Repo
from overtrace.overlayfs.mount import table
from overtrace.store.errors import Refused
from overtrace.store.sqlite.database import Busy
from overtrace.system import hook_socket, ipc, process
from overtrace.system.process import Running, Service


def watcher(repo: Repo) -> Service:
    """Its `mode` says whether it records. One that hooks started for their own speed does not."""
    return Service(repo.store.folder, f"watch.{repo.worktree.trace_name}")


def stop_watchers(store_folder: Path) -> list[Running]:
    """End those of every worktree of a store."""
    stopped = (Service(store_folder, file.stem).stop() for file in store_folder.glob("watch.*.json"))
    return list(filter(None, stopped))


@contextmanager
def claim(repo: Repo, records: bool) -> Iterator[None]:
    with ExitStack() as held:
        try:
            held.enter_context(watcher(repo).claim(records))
        except Busy as busy:
            raise Refused(
                f"{repo.worktree.root} is being watched by process {busy.details.get('pid')}",
                "`overtrace watch --stop` ends that",
            ) from None
        yield


def watch_for_hooks(repo: Repo) -> None:
    """Start a watcher that records nothing by itself and takes the next hooks, those of this mount too."""
    is_wanted = repo.user_settings.table("hooks").get("background", True)
    if not is_wanted or not ipc.IS_SUPPORTED:
        return
    if mount := table.around(repo.cwd):
        link = hook_socket.vacant_file(hook_socket.socket_name(mount.path))
        os.symlink(hook_socket.socket_name(repo.worktree.root), link)
    if not watcher(repo).running():
        spawn(repo, "serve", watcher(repo).log_file)


def spawn(repo: Repo, mode: str, output: Path | None = None) -> process.Started:
    environ = {**os.environ, "OVERTRACE_HOME": str(repo.home)}
    return process.start("overtrace.daemons.watcher", [repo.worktree.root, mode], environ, output)
