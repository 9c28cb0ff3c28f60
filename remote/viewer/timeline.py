"""A trace's line: one page of its steps, and a strip that sums up all of them."""

from __future__ import annotations

from bisect import bisect_left
from typing import NamedTuple

from overtrace.store.checkpoints import Checkpoint
from overtrace.store.queries import browsing, lookup
from overtrace.store.store import Store
from overtrace.store.traces import Trace

from .steps import Step

STEPS = 100
_CELLS = 36


class Cell(NamedTuple):
    """A stretch of the line."""

    first: int
    last: int
    # The checkpoint that it leads to: its last failing one, or else its last passing one, or else its last.
    id: str
    tests: str
    # Whether tests passed after that failure.
    has_recovered: bool
    has_fork: bool


class Timeline(NamedTuple):
    # Newest first.
    steps: list[Step]
    # The `before` of this page, and of its neighbours. It is 0 for the newest page.
    before: int
    newer: int
    older: int
    # How many steps lie above this page, and below it.
    above: int
    below: int


def timeline(store: Store, trace: Trace, search: str, before: int, chosen: Checkpoint | None) -> Timeline:
    """The page before that step. Without a step, it is the newest page, or else the one around `chosen`."""
    steps = browsing.matching_steps(store, trace, search)
    if not before and chosen and bisect_left(steps, chosen.step or 0) < len(steps) - STEPS:
        before = steps[bisect_left(steps, chosen.step or 0) + STEPS // 2]
    end = bisect_left(steps, before) if before else len(steps)
    start = max(end - STEPS, 0)
    found = filter(None, (lookup.at_step(store, trace.n, step) for step in reversed(steps[start:end])))
    return Timeline(
        [Step.of(store, each) for each in found],
        before,
        newer=steps[end + STEPS] if end + STEPS < len(steps) else 0,
        older=steps[start] if start else 0,
        above=len(steps) - end,
        below=start,
    )


def strip(store: Store, trace: Trace, forked: list[tuple[Checkpoint, Trace]]) -> list[Cell]:
    """Oldest first."""
    first, last = store.traces.first(trace).step or 0, store.traces.head(trace).step or 0
    stride = -(-(last - first + 1) // _CELLS)
    results = {(each.stretch, each.value): each for each in browsing.results(store, trace, first, stride)}
    with_fork = {((point.step or 0) - first) // stride for point, _ in forked}
    cells = []
    for cell, start in enumerate(range(first, last + 1, stride)):
        end = min(start + stride - 1, last)
        failed, passed = results.get((cell, "fail")), results.get((cell, "pass"))
        tested = failed or passed
        target = tested or lookup.at_step(store, trace.n, end)
        has_recovered = bool(failed and passed and passed.step > failed.step)
        id, tests = target.id if target else "", tested.value if tested else ""
        cells.append(Cell(start, end, id, tests, has_recovered, cell in with_fork))
    return cells
