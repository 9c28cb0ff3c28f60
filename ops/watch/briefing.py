"""Tell an agent the story of the lines that it is about to edit."""

from __future__ import annotations

import os
from collections.abc import Sequence

from overtrace.ops.core.repo import Repo
from overtrace.ops.stories.query import file_content, stories_behind
from overtrace.store.errors import OvertraceError
from overtrace.store.traces import Trace
from overtrace.store.wording import printable
from overtrace.story.db.database import StoryDatabase
from overtrace.story.db.index import add_shown, shown_to, stories_with_marks
from overtrace.story.db.queries import StoryData
from overtrace.story.land.fingerprints import mark, telling_lines
from overtrace.story.render import briefing
from overtrace.system.log import ignoring

MOST_STORIES = 3
MOST_FILES = 10


def before_edit(repo: Repo, trace: Trace, session: str, paths: Sequence[str], replaced: Sequence[str]) -> str:
    """`replaced` holds the texts that are to go. Without any, the whole of each file is."""
    if not StoryDatabase.exists(repo.store.folder):
        return ""
    stories: dict[str, StoryData] = {}
    with StoryDatabase(repo.store.folder) as database:
        told = shown_to(database, session)
        for path in paths[:MOST_FILES]:
            with ignoring(OvertraceError, OSError):  # a new file, or one outside the repository
                stories |= {each["id"]: each for each in _behind(repo, database, trace, path, replaced, told)}
        unseen = [story for id, story in stories.items() if id not in told and story["state"] == "landed"]
        unseen = sorted(unseen, key=lambda story: not story["current"])[:MOST_STORIES]
        if unseen and session:
            add_shown(database, session, (story["id"] for story in unseen))
    return briefing(unseen) if unseen else ""


def _behind(
    repo: Repo, database: StoryDatabase, trace: Trace, path: str, replaced: Sequence[str], told: set[str]
) -> list[StoryData]:
    name = repo.path(path)
    content = file_content(repo, trace, name)
    text = content.decode(errors="replace").replace("\r\n", "\n")
    ranges = []
    for old in replaced:
        old = old.replace("\r\n", "\n").strip("\n")
        if old and (at := text.find(old)) >= 0:
            first = text.count("\n", 0, at) + 1
            ranges.append((first, first + old.count("\n")))
    lines = text.split("\n")
    edited = (
        "\n".join(line for first, last in ranges for line in lines[first - 1 : last]) if replaced else text
    )
    # Most edits touch no story's lines, and the index can say so without git.
    if told.issuperset(
        stories_with_marks(database, map(mark, telling_lines(edited)), [printable(os.fsdecode(name))])
    ):
        return []
    return stories_behind(repo, database, name, content, ranges, brief=True)
