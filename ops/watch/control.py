"""Start and stop the watcher of a worktree."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TypedDict

from overtrace.ops.core.describe import CheckpointData
from overtrace.ops.core.repo import Repo
from overtrace.store.errors import OvertraceError, Refused
from overtrace.system import process
from overtrace.worktree import registry

from .service import spawn, stop_watchers, watcher


class WatchData(TypedDict):
    trace: str
    path: str
    # None where no watcher was running.
    pid: int | None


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
    service = watcher(repo)
    found = service.running()
    if found and not found.mode:
        stop_watching(repo)
    if not detach:
        from .loop import Watcher

        data = _describe(repo, os.getpid())
        Watcher(repo, True, on_checkpoint, on_error).run(lambda: on_ready(data))
        return data
    if found and found.mode:
        return _describe(repo, found.pid)
    try:
        process.wait_until_ready(spawn(repo, "record"), "the watcher")
    except Refused:
        if not ((found := service.running()) and found.mode):  # else one was started at the same moment
            raise
    found = service.running()
    return _describe(repo, found.pid if found else None)


def stop_watching(repo: Repo) -> WatchData:
    """End the worktree's watcher, after it has recorded what is waiting."""
    require_worktree(repo)
    found = watcher(repo).stop()
    for store in registry.earlier(repo.home, repo.worktree):
        # A watcher takes a moment to notice that `.git` has been replaced.
        if registry.places(repo.home).get(store) == (str(repo.worktree.root), False):
            found = next(iter(stop_watchers(repo.home / "stores" / store)), found)
    return _describe(repo, found.pid if found else None)


def require_worktree(repo: Repo) -> None:
    if repo.is_mount:
        raise Refused(
            "this is a mount, which records every edit by itself", f"run it in {repo.worktree.root}"
        )


def _describe(repo: Repo, pid: int | None) -> WatchData:
    return {"trace": repo.worktree.trace_name, "path": str(repo.worktree.root), "pid": pid}
