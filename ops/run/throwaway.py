"""Forks that last for one command, and go even if that command is killed."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from overtrace.ops.core.repo import Repo
from overtrace.ops.history.fork import fork
from overtrace.overlayfs.mount import client, table
from overtrace.store.checkpoints import Checkpoint
from overtrace.store.gc import prune
from overtrace.store.sqlite.database import BUSY_SECONDS, Busy
from overtrace.store.traces import THROWAWAY
from overtrace.system import process
from overtrace.system.disk import remove_folder

from .mount import unmount


@contextmanager
def throwaway(repo: Repo, checkpoint: Checkpoint) -> Iterator[str]:
    """Yield the name of a new fork."""
    name = f"throwaway-{os.urandom(4).hex()}"
    environ = repo.child_environ
    with process.start("overtrace.daemons.throwaway_cleaner", [repo.worktree.root], environ) as cleaner:
        with owning(repo, name, wait=0):
            try:
                fork(repo, checkpoint.id, name, kind=THROWAWAY)
                yield name
            finally:
                remove(repo, name)
        cleaner.kill()


def remove_abandoned(repo: Repo, wait: float = 0) -> None:
    """Remove the forks whose owner has gone."""
    for trace in repo.store.traces.all(THROWAWAY):
        with suppress(Busy), owning(repo, trace.name, wait):
            remove(repo, trace.name)


@contextmanager
def owning(repo: Repo, name: str, wait: float) -> Iterator[None]:
    with repo.store.lock(name, wait=wait):
        try:
            yield
        finally:
            (repo.store.folder / f"{name}.lock").unlink(missing_ok=True)


def remove(repo: Repo, name: str) -> None:
    store = repo.store
    trace = store.traces.find(name)
    if trace is None:
        return
    if table.of_trace(store.folder.name, trace.n):
        unmount(repo, name, force=True)
    with client.layer_lock(store, trace, wait=BUSY_SECONDS):
        prune.drop_trace(store, trace)
    remove_folder(store.trace_folder(trace))
