"""From lines of a file to the stories behind them. It is on the quick path: see db/queries.py."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from overtrace.store.sqlite.database import Busy
from overtrace.store.wording import printable
from overtrace.story.db import index, queries
from overtrace.story.db.database import StoryDatabase
from overtrace.worktree.git.command import GitFailed
from overtrace.worktree.git.repository import Worktree

from .fingerprints import line_marks

# How many stories one commit is searched for in one call. That search runs git.
MOST_FOLLOWED = 5

_ENTRY = re.compile(rb"(?ms)^([0-9a-f]{40,64}) \d+ (\d+) (\d+)\n.*?^filename ([^\n]*)")
# Takes a story's id, a commit and the file's name there, and tells whether the commit holds the story.
Follow = Callable[[str, str, str], bool]


class Source(NamedTuple):
    # None for lines that are not committed.
    commit: str | None
    # The file's name in that commit.
    path: str


# The text of lines, by their number.
Lines = dict[int, str]


def blame(
    worktree: Worktree,
    path: str,
    content: bytes,
    ranges: Sequence[tuple[int, int]] = (),
    revision: str | None = None,
) -> dict[Source, Lines]:
    """Where the lines of `content` come from. It is the file at `revision`, or else one after HEAD."""
    version = [revision] if revision else ["--contents", "-"]
    wanted = [f"-L{first},{last}" for first, last in ranges]
    options = ("-c", "core.quotePath=false", "blame", "--incremental", "-w", "--no-textconv")
    try:
        output = worktree.git(*options, *wanted, *version, "--", path, stdin=content)
    except GitFailed as failure:
        # A file that was never committed has no history, and a partial clone may lack its old versions.
        if worktree.commit() and not re.search(rb"no such path|promisor remote", failure.stderr):
            raise
        output = b""
    lines = content.decode("utf-8-sig", "replace").split("\n")
    found: dict[Source, Lines] = {}

    def add(source: Source, first: int, count: int) -> None:
        found.setdefault(source, {}).update(enumerate(lines[first - 1 : first - 1 + count], first))

    for commit, first, count, name in _ENTRY.findall(output):
        # Git quotes a name with odd characters. Such a file has rarely been renamed too.
        then = printable(path if name.startswith(b'"') else os.fsdecode(name))
        add(Source(commit.decode() if commit.strip(b"0") else None, then), int(first), int(count))
    for first, last in () if output else ranges or [(1, len(lines))]:  # git does not know the file
        add(Source(None, printable(path)), first, last - first + 1)
    return found


def stories_of_lines(
    database: StoryDatabase, path: str, blamed: Mapping[Source, Lines], follow: Follow | None = None
) -> dict[str, list[int]]:
    """The ids of the stories that wrote these lines, each with its line numbers."""
    found: dict[str, list[int]] = {}
    for source, lines in blamed.items():
        paths = [printable(path), source.path]
        for id, numbers in _of_commit(database, source.commit, paths, lines, follow).items():
            found.setdefault(id, []).extend(numbers)
    return found


def _of_commit(
    database: StoryDatabase, commit: str | None, paths: list[str], lines: Lines, follow: Follow | None
) -> dict[str, list[int]]:
    marks = line_marks(lines)
    bound = queries.bound_to(database, commit) if commit else []
    ids = [id for id in bound if index.has_path(database, id, paths)]
    held = {id: index.marks_held(database, id, marks.values()) for id in ids}
    unexplained = set(marks.values()).difference(*held.values())
    for id in index.stories_with_marks(database, unexplained, paths)[:MOST_FOLLOWED] if unexplained else ():
        is_decided = id in held or index.is_ruled_out(database, commit, id)
        own = set() if is_decided else index.marks_held(database, id, unexplained)
        if own and _is_behind(database, id, commit, paths, len(own), follow):
            held[id] = own
            unexplained -= own
    if commit and len(held) == 1 and ids:
        return {ids[0]: list(lines)}
    found = {id: [number for number, each in marks.items() if each in own] for id, own in held.items() if own}
    return found or {id: list(lines) for id in ids}


def _is_behind(
    database: StoryDatabase, id: str, commit: str | None, paths: list[str], shared: int, follow: Follow | None
) -> bool:
    state = index.state_of(database, id)
    if state == "discarded":
        return False
    if commit is None:  # a draft's lines, or in an older trace those that HEAD has since replaced
        return (state == "draft" or shared > 1) and index.has_path(database, id, paths)
    try:
        is_held = follow is not None and follow(id, commit, paths[-1])
    except Busy:
        return False
    if follow and not is_held and state == "landed":
        index.rule_out(database, commit, id)
    return is_held
