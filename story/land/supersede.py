"""Which story supersedes which. Only a note or an explicit accept makes a link count."""

from __future__ import annotations

from msgspec.structs import replace

from overtrace.store.diff.hunks import MAX_TEXT_SIZE
from overtrace.store.errors import NotFound, Refused, Usage
from overtrace.story.context import StoryContext
from overtrace.story.db import queries, records
from overtrace.story.db.database import StoryDatabase
from overtrace.story.db.index import stories_with_marks
from overtrace.story.evidence.diffs import Diff
from overtrace.story.types import Link, LinkState, Story, short_id
from overtrace.worktree.git import objects
from overtrace.worktree.secrets.scrubber import cut

from .blame import blame, stories_of_lines
from .fingerprints import mark

MOST_BLAMED_FILES = 20


def propose(context: StoryContext, story: Story, base: str | None, diff: Diff) -> list[Link]:
    """A link to each story whose lines this change replaced."""
    database = context.database
    removed = {path: set(map(mark, change.removed)) for path, change in diff.items()}
    known = [path for path, marks in removed.items() if base and stories_with_marks(database, marks, [path])]
    found: dict[str, Link] = {}
    for path in known[:MOST_BLAMED_FILES]:
        content = objects.read_blob(context.worktree, f"{base}:{path}", MAX_TEXT_SIZE)
        if not content:
            continue
        replaced = {
            source: {number: text for number, text in lines.items() if mark(text) in removed[path]}
            for source, lines in blame(context.worktree, path, content, revision=base).items()
        }
        blamed = {source: lines for source, lines in replaced.items() if lines}
        for older, numbers in stories_of_lines(database, path, blamed).items():
            if older != story.id and not database.get("link", f"{older} {story.id}"):
                reason = f"it replaced {len(numbers)} of that story's lines in {path}"
                found.setdefault(older, Link(short_id(story.id, older), story.id, older, "proposed", reason))
    return list(found.values())


def supersede(database: StoryDatabase, newer: str, older: str, reason: str) -> None:
    if older not in queries.successors(database, [newer]):
        records.save(database, Link(short_id(newer, older), newer, older, "accepted", cut(reason, 200)))


def decide(database: StoryDatabase, prefix: str, state: LinkState) -> Link:
    with database.db.transaction(durable=True):
        links = records.typed(Link, database.where("link"))
        found = [link for link in links if prefix and link.id.startswith(prefix.lower())]
        if not found:
            raise NotFound(f"no link matches {prefix}", "`overtrace story link list` shows them")
        if len(found) > 1:
            raise Usage(
                f"{prefix} names several links", f"use one of: {', '.join(each.id for each in found[:20])}"
            )
        link = replace(found[0], state=state)
        if state == "accepted" and link.older in queries.successors(database, [link.newer]):
            raise Refused(
                f"story {link.older} already supersedes {link.newer}", "reject the link that says so first"
            )
        records.save(database, link)
    return link
