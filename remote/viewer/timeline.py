"""A trace's line: one page of its steps, and a strip that sums up all of them."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from overtrace.store.checkpoints import Checkpoint
from overtrace.store.store import Store
from overtrace.store.traces import THROWAWAY, Trace

from .search import matching
from .steps import Step

STEPS = 100
_CELLS = 36
_NEWEST = 1 << 62


class Cell(NamedTuple):
    """A stretch of the line."""

    first: int
    last: int
    # The checkpoint that it leads to: its last tested one, or else its last.
    id: str
    tests: str
    has_fork: bool


class Timeline(NamedTuple):
    # Newest first.
    steps: list[Step]
    # The `before` of this page, and of its neighbours. It is 0 for the newest page, and None for none.
    before: int
    newer: int | None
    older: int | None


def timeline(store: Store, trace: Trace, search: str, before: int, chosen: Checkpoint | None) -> Timeline:
    """The page before that step. Without a step, it is the newest page, or else the one around `chosen`."""

    def page(condition: str, step: int, limit: int) -> list[Checkpoint]:
        return matching(store, search, f"trace = ? AND {condition} LIMIT ?", trace.n, step, limit)

    earlier = "step < ? ORDER BY step DESC"
    found = page(earlier, before or _NEWEST, STEPS + 1)
    if not before and found[STEPS:] and chosen and (chosen.step or 0) <= (found[STEPS].step or 0):
        before = (chosen.step or 0) + STEPS // 2
        found = page(earlier, before, STEPS + 1)
    later = page("step >= ? ORDER BY step", before, STEPS + 1) if before else []
    return Timeline(
        [Step.of(store, each) for each in found[:STEPS]],
        before,
        newer=later[STEPS].step if later[STEPS:] else 0 if later else None,
        older=found[STEPS - 1].step if found[STEPS:] else None,
    )


def forks(store: Store) -> dict[int, list[tuple[Checkpoint, Trace]]]:
    """For each trace, the checkpoints that others were forked from, with those others."""
    found = defaultdict(list)
    has_parent = "(SELECT parent FROM checkpoints WHERE trace = traces.n AND step = 0)"
    for trace in store.traces.where(f"kind != ? AND {has_parent}", THROWAWAY):
        if source := store.traces.source(trace):
            found[source.trace].append((source, trace))
    return found


def strip(store: Store, trace: Trace, forked: list[tuple[Checkpoint, Trace]]) -> list[Cell]:
    """Oldest first."""
    first, last = store.traces.first(trace).step or 0, store.traces.head(trace).step or 0
    stride = -(-(last - first + 1) // _CELLS)
    # With max(), SQLite takes the other columns from the row that has the maximum.
    rows = store.db.rows(
        """SELECT (step - ?2) / ?3, max(step), id, value
        FROM checkpoints CROSS JOIN annotations ON checkpoint = n
        WHERE trace = ?1 AND step >= 0 AND key = 'tests' AND value IN ('pass', 'fail') GROUP BY 1""",
        *(trace.n, first, stride),
    )
    tested = {cell: (id, result) for cell, _, id, result in rows}
    with_fork = {((point.step or 0) - first) // stride for point, _ in forked}
    cells = []
    for cell, start in enumerate(range(first, last + 1, stride)):
        end = min(start + stride - 1, last)
        last_id = "SELECT id FROM checkpoints WHERE trace = ? AND step = ?"
        id, result = tested.get(cell) or (store.db.value(last_id, trace.n, end) or b"", "")
        cells.append(Cell(start, end, id.hex(), result, cell in with_fork))
    return cells
