"""From lines of a file to the stories behind them. It is on the quick path: see reading.py."""

from __future__ import annotations

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from overtrace.worktree.checkout import Worktree

from . import reading
from .library import Library
from .marks import is_telling, mark
from .scrubbing import printable

# A line that more stories than this have added, such as `return None`, points to none of them.
COMMON = 4
MOST_CANDIDATES = 20
# How many stories one commit is searched for in one call. That search runs git.
MOST_FOLLOWED = 5

_BLAMED = re.compile(rb"(?m)^([0-9a-f]{40,64}) \d+ (\d+)(?: \d+)?\n((?:[a-z].*\n)*)\t(.*)")
# Takes a story's id, a commit and the file's name there, and tells whether the commit holds the story.
Follow = Callable[[str, str, str], bool]


class Line(NamedTuple):
    number: int
    text: str
    # None if it is not committed.
    commit: str | None
    # The file's name in that commit.
    path: str


def blame(
    worktree: Worktree,
    path: str,
    ranges: Sequence[tuple[int, int]] = (),
    content: bytes | None = None,
    revision: str | None = None,
) -> list[Line]:
    """Blame the file at `revision`, or else `content` as a later version of the committed file."""
    version = [revision] if revision else ["--contents", "-"]
    wanted = [f"-L{first},{last}" for first, last in ranges]
    output = worktree.git(
        *("-c", "core.quotePath=false", "blame", "--porcelain", "-w", "--no-textconv", "--encoding=none"),
        *(*wanted, *version, "--", path),
        stdin=content or b"",
        check=False,
    )
    if not output and content:  # git does not know the file
        every = enumerate(content.decode("utf-8-sig", "replace").split("\n"), 1)
        return [
            Line(n, text, None, path)
            for n, text in every
            if not ranges or any(a <= n <= b for a, b in ranges)
        ]
    names: dict[bytes, str] = {}
    lines = []
    for commit, number, details, text in _BLAMED.findall(output):
        if details and (named := re.search(rb"(?m)^filename (.*)", details)):
            # Git quotes a name with odd characters. Such a file has rarely been renamed too.
            names[commit] = printable(path if named[1].startswith(b'"') else os.fsdecode(named[1]))
        lines.append(
            Line(
                int(number),
                text.decode("utf-8-sig", "replace"),
                commit.decode() if commit.strip(b"0") else None,
                names[commit],
            )
        )
    return lines


def stories_of_lines(
    library: Library, path: str, lines: Iterable[Line], follow: Follow | None = None
) -> dict[str, list[int]]:
    """The ids of the stories that wrote these lines, each with its line numbers."""
    by_commit: dict[str | None, list[Line]] = {}
    for line in lines:
        by_commit.setdefault(line.commit, []).append(line)
    found: dict[str, list[int]] = {}
    for commit, own in by_commit.items():
        for id, numbers in _of_commit(library, commit, [printable(path), own[0].path], own, follow).items():
            found.setdefault(id, []).extend(numbers)
    return found


def stories_with_marks(library: Library, marks: Iterable[int], paths: Sequence[str]) -> list[str]:
    """The stories that have most of these marks. For stories of other files, only rare marks count."""
    listed = json.dumps(list(marks))
    rows = library.db.rows(
        f"""SELECT story, mark FROM json_each(?1), story_marks WHERE mark = value AND NOT EXISTS (
                SELECT 1 FROM story_marks WHERE mark = value LIMIT 1 OFFSET {COMMON})
            UNION SELECT story, mark FROM json_each(?1) CROSS JOIN story_marks ON mark = value
            WHERE story IN (SELECT story FROM json_each(?2) CROSS JOIN story_paths p ON p.path = value)""",
        *(listed, json.dumps(paths)),
    )
    best = Counter(story for story, _ in rows).most_common(MOST_CANDIDATES)
    return [library.db.value("SELECT id FROM stories WHERE n = ?", n) for n, _ in best]


def _of_commit(
    library: Library, commit: str | None, paths: list[str], lines: list[Line], follow: Follow | None
) -> dict[str, list[int]]:
    marks = {line.number: mark(line.text) for line in lines if is_telling(line.text)}
    ids = [id for id in reading.bound_to(library, commit) if _has_path(library, id, paths)] if commit else []
    held = {id: _held(library, id, marks.values()) for id in ids}
    unexplained = set(marks.values()).difference(*held.values())
    for id in stories_with_marks(library, unexplained, paths)[:MOST_FOLLOWED] if unexplained else ():
        own = _held(library, id, unexplained)
        if own and id not in held and _is_behind(library, id, commit, paths, follow):
            held[id] = own
            unexplained -= own
    if commit and len(held) == 1 and ids:
        return {ids[0]: [line.number for line in lines]}
    found = {id: [number for number, each in marks.items() if each in own] for id, own in held.items() if own}
    return found or {id: [line.number for line in lines] for id in ids}


def _is_behind(
    library: Library, id: str, commit: str | None, paths: list[str], follow: Follow | None
) -> bool:
    state = library.db.value("SELECT state FROM stories WHERE id = ?", id)
    if commit is None:
        return state == "draft" and _has_path(library, id, paths)
    if follow is None or state == "discarded":
        return False
    if library.db.row("SELECT 1 FROM strangers WHERE commit_id = ? AND story = ?", commit, id):
        return False
    is_held = follow(id, commit, paths[-1])
    if not is_held and state == "landed":
        library.db.run("INSERT OR IGNORE INTO strangers VALUES (?, ?)", commit, id)
    return is_held


def _held(library: Library, id: str, marks: Iterable[int]) -> set[int]:
    rows = library.db.rows(
        """SELECT mark FROM json_each(?) CROSS JOIN story_marks
        ON mark = value AND story = (SELECT n FROM stories WHERE id = ?)""",
        *(json.dumps(list(marks)), id),
    )
    return {each for (each,) in rows}


def _has_path(library: Library, id: str, paths: list[str]) -> bool:
    condition = "path IN (?, ?) AND story = (SELECT n FROM stories WHERE id = ?)"
    return library.db.row(f"SELECT 1 FROM story_paths WHERE {condition}", *paths, id) is not None
