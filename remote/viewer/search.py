"""Find traces, checkpoints, stories and memories that have every word of a search."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, cast

from starlette.responses import Response

from overtrace.store.errors import NotFound, Usage
from overtrace.store.queries import browsing
from overtrace.story.db import queries
from overtrace.story.db.database import StoryDatabase
from overtrace.story.memory.store import Change, Memory

from .steps import Step
from .visit import Visit

_RESULTS = 50


def everything(visit: Visit) -> Response:
    """The first results of each kind or, with `kind`, any page of one."""
    store, search, database = visit.store, visit.search, visit.database
    words = search.casefold().split()

    def traces() -> Sequence[Any]:
        return [each for each in reversed(store.traces.lasting()) if browsing.has_every(words, each.name)]

    finders: dict[str, Callable[[], Sequence[Any]]] = {
        "traces": traces,
        "stories": lambda: _stories(database, search) if database else [],
        "memory": lambda: _memories(database, search) if database else [],
        "checkpoints": lambda: browsing.matching_checkpoints(store, search),
    }
    shown: dict[str, Sequence[Any]] = {}
    pagers = {}
    for kind, find in finders.items():
        is_wanted = search and visit.text("kind") in ("", kind)
        shown[kind], pagers[kind] = visit.portion(find() if is_wanted else [], _RESULTS, kind=kind)
    checkpoints = map(store.checkpoints.get, shown["checkpoints"])
    return visit.page(
        "search",
        search=search,
        kind=visit.text("kind"),
        pagers=pagers,
        traces=shown["traces"],
        stories=visit.stories(shown["stories"]),
        memories=shown["memory"],
        steps=[(store.traces.get(each.trace), Step.of(store, each)) for each in checkpoints],
    )


def _stories(database: StoryDatabase, search: str) -> list[str]:
    """The id of a story, or of its commit, finds it too."""
    named: list[str] = []
    with suppress(NotFound):  # most searches are no id
        try:
            named = [queries.find(database, search)]
        except Usage as several:
            named = cast(list[str], several.details["candidates"])
    return list(dict.fromkeys([*named, *queries.search(database, search, -1)]))


def _memories(database: StoryDatabase, search: str) -> list[Change]:
    """`#word` finds a tag, or that very text."""
    memory, words = Memory(database), search.lower().split()
    found = memory.search(" ".join(word.removeprefix("#") for word in words), False)

    def has_tags(change: Change) -> bool:
        record = change["record"] or {}
        tags = {f"#{tag.lower().removeprefix('#')}" for tag in record.get("tags", ())}
        return all(word in tags or word in record["content"].lower() for word in words if word[0] == "#")

    return list(filter(has_tags, found))
