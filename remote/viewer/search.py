"""Find traces, checkpoints, stories and memories that have every word of a search."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from starlette.responses import Response

from overtrace.store.checkpoints import SHORTEST_PREFIX, Checkpoint
from overtrace.store.store import Store
from overtrace.store.traces import THROWAWAY
from overtrace.story.db import queries
from overtrace.story.memory.store import Memory

from .steps import Step
from .visit import Visit

_RESULTS = 50


def has_every(words: Sequence[str], *fields: str | bytes | None) -> bool:
    """The words must be casefolded."""
    text = "\n".join([os.fsdecode(field) for field in fields if field]).casefold()
    return all(word in text for word in words)


def matching(store: Store, search: str, condition: str, *values: object) -> list[Checkpoint]:
    """As `Checkpoints.where`, among those that have every word. KEY=VALUE finds an annotation."""
    words = search.casefold().split()
    if not words:
        return store.checkpoints.where(condition, *values)

    def has_words(*row: Any) -> bool:
        n, id, paths, *texts = row
        others = [word for word in words if len(word) < SHORTEST_PREFIX or not id.startswith(word)]
        if paths is None:
            paths = b"\0".join(store.checkpoints.paths(store.checkpoints.get(n)))
        return has_every(others, paths, *texts)

    # SQL's own matching knows the case of ASCII letters only, and stops at the NUL between two paths.
    store.db.connection.create_scalar_function("has_words", has_words)
    label = "key || '=' || value" if "=" in search else "value"
    labels = f"(SELECT group_concat({label}, ' ') FROM annotations WHERE checkpoint = c.n)"
    fields = f"c.n, lower(hex(id)), paths, cause, message, name, line, {labels}"
    return store.checkpoints.where(f"has_words({fields}) AND {condition}", *values)


def everything(visit: Visit) -> Response:
    store, search, before = visit.store, visit.search, visit.number("before")
    traces = {each.n: each for each in store.traces.where("kind != ?", THROWAWAY)}
    # A unit's copy stands in for the worktree's original.
    condition = """c.n < ? AND c.n NOT IN (SELECT original FROM unit_copies)
        AND trace IN (SELECT n FROM traces WHERE kind != ?) ORDER BY c.n DESC LIMIT ?"""
    found = matching(store, search, condition, before or 1 << 62, THROWAWAY, _RESULTS + 1) if search else []
    words = search.casefold().split()
    is_first_page = bool(search) and not before
    database = visit.database if is_first_page else None
    return visit.page(
        "search",
        search=search,
        traces=[each for each in traces.values() if is_first_page and has_every(words, each.name)][
            -_RESULTS:
        ],
        steps=[
            (traces[each.trace], Step.of(store, each)) for each in found[:_RESULTS] if each.trace in traces
        ],
        older=found[_RESULTS - 1].n if found[_RESULTS:] else 0,
        stories=[queries.show(database, id, brief=True) for id in queries.search(database, search)]
        if database
        else [],
        memories=Memory(database).search(search, False)[:_RESULTS] if database else [],
    )
