"""What the story operations share: the desk that they write at, and what a caller may see."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from overtrace.ops.core.repo import Repo
from overtrace.overlayfs.mount import table
from overtrace.store.traces import Trace
from overtrace.story.db import queries
from overtrace.story.db.database import Library
from overtrace.story.db.queries import StoryData

if TYPE_CHECKING:
    from overtrace.story.context import Desk


@contextmanager
def open_desk(repo: Repo, trace: Trace | None = None, asks_model: bool = True) -> Iterator[Desk]:
    """Afterwards the sidecar takes what was written to the model, if there is one."""
    from overtrace.ops.core.scrubbing import private_files
    from overtrace.story.context import Desk

    from . import queue

    with Library(repo.store.folder) as library:
        desk = Desk(repo.store, repo.worktree_of(trace) if trace else repo.worktree, library, repo.environ)
        name = repo.store.folder.name
        mounts = [each.path for each in table.mounts() if each.store == name]
        desk.places = [desk.worktree.root, *mounts, *repo.home.glob(f"mounts/*-{name[:6]}")]
        desk.private_files = lambda: private_files(repo, trace)
        yield desk
    if asks_model and desk.written:
        queue.ask_model(repo, desk.written)


def current_trace(repo: Repo) -> Trace | None:
    name = repo.current_name()
    return repo.find_trace(name) if name else None


def shown(repo: Repo, library: Library, ids: Iterable[str], brief: bool = False) -> list[StoryData]:
    """A sandbox sees what has landed and its own trace's draft, but no other trace's."""
    stories = (queries.show(library, id, brief) for id in ids)
    own = repo.current_name() if repo.confined_to else None
    return [story for story in stories if not own or story["state"] == "landed" or story["trace"] == own]
