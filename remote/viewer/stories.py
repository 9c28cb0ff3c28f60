"""The pages about stories and memory."""

from __future__ import annotations

import re

from starlette.responses import Response

from overtrace.store.errors import NotFound
from overtrace.story.db import queries
from overtrace.story.memory.store import Memory

from .visit import Visit

_PAGE = 50


def recent(visit: Visit) -> Response:
    database = visit.database
    ids, pager = visit.portion(queries.recent(database) if database else [], _PAGE)
    stories = [queries.show(database, id, brief=True) for id in ids] if database else []
    return visit.page("stories", stories=stories, pager=pager)


def story(visit: Visit) -> Response:
    database, store = visit.database, visit.store
    if database is None:
        raise NotFound("there are no stories yet", "`overtrace story draft` writes one")
    id = queries.find(database, visit.text("id"))
    data = queries.show(database, id)
    body = database.get("story", id) or {}
    # Stories outlive traces, whose names are used again.
    traces = store.traces.where("'trace:' || uid = ?", body.get("origin"))
    return visit.page(
        "story",
        story=data,
        trace=traces[0] if traces else None,
        numbers={event["id"]: number for number, event in enumerate(data["events"], 1)},
        checkpoints={
            event["id"]: checkpoint
            for event in data["events"]
            if (named := re.match(r"checkpoint ([0-9a-f]+)", event["source"]))
            for checkpoint in store.checkpoints.with_prefix(named[1])
        },
        chain=[queries.show(database, each, brief=True) for each in queries.chain(database, id)],
        links=[link for link in queries.links(database) if id in (link["newer"], link["older"])],
    )


def egress(visit: Visit) -> Response:
    calls, pager = visit.portion(queries.egress(visit.database)[::-1] if visit.database else [], _PAGE)
    return visit.page("egress", calls=calls, pager=pager)


def memory(visit: Visit) -> Response:
    memories, pager = visit.portion(Memory(visit.database).current(False) if visit.database else [], _PAGE)
    return visit.page("memory", memories=memories, pager=pager)
