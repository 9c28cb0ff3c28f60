"""The pages about stories and memory."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from starlette.responses import Response

from overtrace.store.errors import NotFound
from overtrace.story.db import queries
from overtrace.story.db.queries import StoryData
from overtrace.story.memory.store import Memory

from .visit import Visit

_PAGE = 50


def recent(visit: Visit) -> Response:
    """All of them, or those that changed a `path`."""
    database, path = visit.database, visit.path()
    ids, pager = visit.portion(queries.touching(database, [os.fsdecode(path)]) if database else [], _PAGE)
    return visit.page("stories", stories=visit.stories(ids), path=path, pager=pager)


def story(visit: Visit) -> Response:
    database, store = visit.database, visit.store
    if database is None:
        raise NotFound("there are no stories yet", "`overtrace story draft` writes one")
    id = queries.find(database, visit.text("id"))
    data = queries.show(database, id)
    kind, _, uid = ((database.get("story", id) or {}).get("origin") or "").partition(":")
    return visit.page(
        "story",
        story=data,
        # Stories outlive traces, whose names are used again.
        trace=store.traces.with_uid(uid) if kind == "trace" else None,
        numbers={event["id"]: number for number, event in enumerate(data["events"], 1)},
        checkpoints={
            event["id"]: checkpoint
            for event in data["events"]
            if (named := re.match(r"checkpoint ([0-9a-f]+)", event["source"]))
            for checkpoint in store.checkpoints.with_prefix(named[1])
        },
        family=list(_family(visit.stories(queries.chain(database, id)))),
        links=[link for link in queries.links(database) if id in (link["newer"], link["older"])],
    )


def egress(visit: Visit) -> Response:
    calls, pager = visit.portion(queries.egress(visit.database)[::-1] if visit.database else [], _PAGE)
    return visit.page("egress", calls=calls, pager=pager)


def memory(visit: Visit) -> Response:
    """All of them, or the whole of the one in that `folder`."""
    found = Memory(visit.database).current(False) if visit.database else []
    if wanted := visit.text("folder"):
        found = [each for each in found if each["folder"] == wanted]
        if not found:
            raise NotFound("there is no such memory", "it may have been deleted")
    memories, pager = visit.portion(found, _PAGE)
    return visit.page("memory", memories=memories, is_whole=bool(wanted), pager=pager)


def _family(stories: list[StoryData]) -> Iterator[tuple[StoryData, int, bool]]:
    """Each after those that it supersedes, with its depth and whether a branch starts with it."""
    by_id = {each["id"]: each for each in stories}
    roots = [each for each in stories if by_id.keys().isdisjoint(each["supersedes"])] or stories[:1]
    waiting = [(each, 0, len(roots) > 1) for each in reversed(roots)]
    done: set[str] = set()
    while waiting:
        each, depth, starts_branch = waiting.pop()
        if each["id"] in done:
            continue
        done.add(each["id"])
        yield each, depth, starts_branch
        newer = [by_id[id] for id in each["superseded_by"] if id in by_id]
        forks = len(newer) > 1
        ready = [story for story in newer if done >= by_id.keys() & story["supersedes"]]
        waiting += ((story, depth + forks, forks or len(story["supersedes"]) > 1) for story in ready[::-1])
