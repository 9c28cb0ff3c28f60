"""What the story operations share: the context that they write in, and what a caller may see."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from overtrace.ops.core.repo import Repo
from overtrace.overlayfs.mount import table
from overtrace.store.traces import Trace
from overtrace.story.db import queries
from overtrace.story.db.database import StoryDatabase
from overtrace.story.db.queries import StoryData

if TYPE_CHECKING:
    from overtrace.story.context import StoryContext


@contextmanager
def open_context(repo: Repo, trace: Trace | None = None, asks_model: bool = True) -> Iterator[StoryContext]:
    """Afterwards the sidecar takes what was written to the model, if there is one."""
    from overtrace.ops.core.scrubbing import scrubber_for
    from overtrace.story.context import StoryContext

    from . import queue

    name, worktree = repo.store.folder.name, repo.worktree_of(trace) if trace else repo.worktree
    mounts = [each.path for each in table.mounts() if each.store == name]
    mounts += repo.home.glob(f"mounts/*-{name[:6]}")
    with StoryDatabase(repo.store.folder) as database:
        context = StoryContext(
            repo.store, worktree, database, repo.environ, mounts, lambda: scrubber_for(repo, trace)
        )
        yield context
    if asks_model and context.written:
        queue.ask_model(repo, context.written)


def current_trace(repo: Repo) -> Trace | None:
    name = repo.current_name()
    return repo.find_trace(name) if name else None


def shown(repo: Repo, database: StoryDatabase, ids: Iterable[str], brief: bool = False) -> list[StoryData]:
    """A sandbox sees what has landed and its own trace's draft, but no other trace's."""
    stories = (queries.show(database, id, brief) for id in ids)
    own = repo.current_name() if repo.confined_to else None
    return [story for story in stories if not own or story["state"] == "landed" or story["trace"] == own]
