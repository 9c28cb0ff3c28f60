"""Each worktree has at most one watcher process."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from overtrace.ops.core.repo import Repo
from overtrace.store.database import Busy
from overtrace.store.errors import Refused
from overtrace.system.process import Running, Service


def watcher(repo: Repo) -> Service:
    """Its `mode` says whether it records. One that hooks started for their own speed does not."""
    return Service(repo.store.folder, f"watch.{repo.worktree_trace_name}")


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
