"""The story behind each line of a file."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from overtrace.store.diff.lines import split_lines
from overtrace.store.wording import printable
from overtrace.story.db import index
from overtrace.story.db.database import StoryDatabase
from overtrace.story.land.fingerprints import line_marks

from .visit import Visit


def stories_by_line(visit: Visit, path: bytes, content: bytes, first: int, last: int) -> dict[int, str]:
    """Ids by line number, for the lines in that range that have one."""
    database, controls = visit.database, visit.site.controls
    if database is None or last < first:
        return {}
    blame = controls.blame if controls else _by_content
    found = blame(database, path, content, first, last)
    return {number: id for id, numbers in reversed(list(found.items())) for number in numbers}


def _by_content(
    database: StoryDatabase, path: bytes, content: bytes, first: int, last: int
) -> Mapping[str, Sequence[int]]:
    """A server has no git to ask, but each story keeps fingerprints of the lines that it wrote."""
    paths = [printable(os.fsdecode(path))]
    lines = (line.decode("utf-8-sig", "replace") for line in split_lines(content)[first - 1 : last])
    marks = line_marks(dict(enumerate(lines, first)))
    states = {
        id: index.state_of(database, id) for id in index.stories_with_marks(database, marks.values(), paths)
    }
    found = {}
    for id in sorted(states, key=lambda id: states[id] != "landed"):
        held = index.marks_held(database, id, marks.values())
        # One shared line in a file of another name is chance. Several are a rename.
        if states[id] != "discarded" and (len(held) > 1 or index.has_path(database, id, paths)):
            found[id] = [number for number, each in marks.items() if each in held]
    return found
