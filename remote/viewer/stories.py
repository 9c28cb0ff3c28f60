"""The pages about stories and memory."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TypeVar

from starlette.responses import Response

from overtrace.store.errors import NotFound
from overtrace.story import reading
from overtrace.story.memory import Memory

from .visit import Visit

_PAGE = 50
_T = TypeVar("_T")


def recent(visit: Visit) -> Response:
    library = visit.library
    ids, next_skip = _page(visit, reading.recent(library) if library else [])
    stories = [reading.show(library, id, brief=True) for id in ids] if library else []
    return visit.page("stories", stories=stories, next_skip=next_skip)


def story(visit: Visit) -> Response:
    library, store = visit.library, visit.store
    if library is None:
        raise NotFound("there are no stories yet", "`overtrace story draft` writes one")
    id = reading.find(library, visit.text("id"))
    data = reading.show(library, id)
    body = library.get("story", id) or {}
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
        chain=[reading.show(library, each, brief=True) for each in reading.chain(library, id)],
        links=[link for link in reading.links(library) if id in (link["newer"], link["older"])],
    )


def egress(visit: Visit) -> Response:
    calls, next_skip = _page(visit, reading.egress(visit.library)[::-1] if visit.library else [])
    return visit.page("egress", calls=calls, next_skip=next_skip)


def memory(visit: Visit) -> Response:
    memories, next_skip = _page(visit, Memory(visit.library).current(False) if visit.library else [])
    return visit.page("memory", memories=memories, next_skip=next_skip)


def _page(visit: Visit, items: Sequence[_T]) -> tuple[Sequence[_T], int]:
    """The items that the query asks for, and how many the next page skips, or 0."""
    end = visit.number("skip") + _PAGE
    return items[end - _PAGE : end], end if end < len(items) else 0
