"""Ask why code is the way it is."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TypedDict

from overtrace.ops.core.repo import Repo
from overtrace.ops.core.sandboxed import sandboxed
from overtrace.store.errors import NotFound, Refused, Usage
from overtrace.store.traces import OVERLAY, Trace
from overtrace.story.db import queries
from overtrace.story.db.database import StoryDatabase
from overtrace.story.db.queries import CallData, LinkData, StoryData
from overtrace.story.land.blame import blame, stories_of_lines

from .context import open_context, shown

LARGEST_BLAMED = 16 << 20


class OneStory(TypedDict):
    story: StoryData


class Stories(TypedDict):
    stories: list[StoryData]


class Links(TypedDict):
    links: list[LinkData]


class Manifest(TypedDict):
    calls: list[CallData]


@sandboxed("id brief")
def story_show(repo: Repo, id: str, brief: bool = False) -> OneStory:
    """`id` is a story's or its commit's, or the start of either."""
    with StoryDatabase(repo.store.folder) as database:
        found = shown(repo, database, [queries.find(database, id)], brief)
    if not found:
        raise Refused("that story is the draft of another trace", "run this outside the sandbox")
    return {"story": found[0]}


@sandboxed("limit brief")
def story_list(repo: Repo, limit: int = 20, brief: bool = True) -> Stories:
    with StoryDatabase(repo.store.folder) as database:
        return {"stories": shown(repo, database, queries.recent(database, _checked(limit)), brief)}


@sandboxed("query limit brief")
def story_search(repo: Repo, query: str, limit: int = 20, brief: bool = False) -> Stories:
    """The stories that have every word, best first. The query is plain text."""
    with StoryDatabase(repo.store.folder) as database:
        return {"stories": shown(repo, database, queries.search(database, query, _checked(limit)), brief)}


@sandboxed("id brief")
def story_history(repo: Repo, id: str, brief: bool = False) -> Stories:
    """The chain of stories that supersede each other, oldest first."""
    with StoryDatabase(repo.store.folder) as database:
        return {"stories": shown(repo, database, queries.chain(database, queries.find(database, id)), brief)}


@sandboxed("path limit brief")
def story_path(repo: Repo, path: str, limit: int = 50, brief: bool = False) -> Stories:
    """The stories that changed a file, under any of its names, or a folder. Newest first."""
    name = repo.path(path)
    names = [name]
    if name and repo.worktree.commit() and not (repo.worktree.root / os.fsdecode(name)).is_dir():
        log = ("log", "--follow", "--name-only", "-z", "--format=", "--no-show-signature", "--")
        names += filter(None, repo.worktree.git(*log, b":(literal)" + name).split(b"\0"))
    with StoryDatabase(repo.store.folder) as database:
        ids = queries.touching(database, [os.fsdecode(each) for each in set(names)])
        return {"stories": shown(repo, database, ids[: _checked(limit)], brief)}


@sandboxed("path first last brief")
def story_blame(
    repo: Repo, path: str, first: int | None = None, last: int | None = None, brief: bool = False
) -> Stories:
    """The stories behind a file or some of its lines, then those that supersede them."""
    name, trace = repo.path(path), None
    if repo.is_mount or repo.confined_to:
        from overtrace.ops.core import live

        trace = live.flush(repo, repo.trace())
    content = file_content(repo, trace, name)
    length = content.count(b"\n") + (not content.endswith(b"\n"))
    ranges = []
    if first is not None:
        last = first if last is None else last
        if not 1 <= first <= last:
            raise Usage(f"{first}-{last} is not a range of lines", "count from 1, the lower number first")
        if first > length:
            raise Usage(f"{path} has only {length} lines", "name lines that it has")
        ranges = [(first, min(last, length))]
    with StoryDatabase(repo.store.folder) as database:
        return {"stories": stories_behind(repo, database, name, content, ranges, brief)}


def story_links(repo: Repo, all: bool = False) -> Links:
    """The links that wait for a decision, or all."""
    with StoryDatabase(repo.store.folder) as database:
        return {"links": [link for link in queries.links(database) if all or link["state"] == "proposed"]}


def story_egress(repo: Repo, id: str | None = None) -> Manifest:
    """Every call that was made to a model, for one story or for all."""
    with StoryDatabase(repo.store.folder) as database:
        return {"calls": queries.egress(database, queries.find(database, id) if id else None)}


def stories_behind(
    repo: Repo,
    database: StoryDatabase,
    name: bytes,
    content: bytes,
    ranges: Sequence[tuple[int, int]],
    brief: bool,
) -> list[StoryData]:
    def follow(id: str, commit: str, path: str) -> bool:
        from overtrace.story.land import assign

        with open_context(repo) as context:
            return assign.follow(context, id, commit, path)

    path = os.fsdecode(name)
    found = stories_of_lines(database, path, blame(repo.worktree, path, content, ranges), follow)
    stories = shown(
        repo, database, queries.successors(database, sorted(found, key=lambda id: min(found[id]))), brief
    )
    for story in stories:
        story["lines"] = _ranges(found.get(story["id"], []))
    return stories


def file_content(repo: Repo, trace: Trace | None, name: bytes) -> bytes:
    """A trace's version comes from its checkpoint, so a sandbox cannot have a hidden file read."""
    file = repo.worktree.root / os.fsdecode(name)
    if trace and trace.kind == OVERLAY:
        entry = repo.store.trees.find(repo.store.traces.head(trace).tree, name)
        if entry and not entry.is_folder:
            _check_size(entry.size, name)
            return repo.store.files.read(entry)
    elif file.is_file():
        _check_size(file.stat().st_size, name)
        return file.read_bytes()
    raise NotFound(
        f"{os.fsdecode(name) or '.'} is not a file here",
        "`overtrace story path` also takes folders, and files that are gone",
    )


def _check_size(size: int, name: bytes) -> None:
    if size > LARGEST_BLAMED:
        raise Refused(f"{os.fsdecode(name)} is over {LARGEST_BLAMED >> 20} MiB", "use `overtrace story path`")


def _checked(limit: int) -> int:
    if limit < 1:
        raise Usage(f"{limit} is not a number of stories", "ask for 1 or more")
    return min(limit, 1 << 31)


def _ranges(numbers: Sequence[int]) -> list[list[int]]:
    ranges: list[list[int]] = []
    for number in sorted(numbers):
        if ranges and ranges[-1][1] == number - 1:
            ranges[-1][1] = number
        else:
            ranges.append([number, number])
    return ranges
