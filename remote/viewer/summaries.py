"""A trace in a few facts, for the board and for the top of its own page."""

from __future__ import annotations

from typing import NamedTuple

from overtrace.store.checkpoints import Checkpoint
from overtrace.store.merge.accepted import accepted
from overtrace.store.queries import browsing
from overtrace.store.traces import ACCEPTED, OPEN, REMOTE_WORKTREE, WORKTREE, Trace

from .controls import Activity
from .sizes import Size, size_between
from .steps import Step
from .timeline import Cell, strip
from .visit import Visit

HISTORIES = (WORKTREE, REMOTE_WORKTREE)


class Summary(NamedTuple):
    trace: Trace
    head: Step
    source: Trace | None
    # The newest step with a test result, if possible one that has the present files.
    tested: Step | None
    # The newest prompt.
    prompt: str
    checkpoints: int
    # Two states that differ by what its accepts have landed.
    landed: tuple[Checkpoint, Checkpoint] | None
    # Of what is pending or, in an accepted trace, of what landed. None for a history.
    size: Size | None
    holds: list[str]
    strip: list[Cell]
    activity: Activity

    @property
    def is_history(self) -> bool:
        """The history of a real folder has no work of its own to sum up."""
        return self.trace.kind in HISTORIES

    @property
    def state(self) -> str:
        return "partly accepted" if self.trace.state == OPEN and self.landed else self.trace.state

    @property
    def is_stale(self) -> bool:
        """Whether files have changed since the newest test run. What that run wrote itself does not count."""
        tree = self.head.checkpoint.tree
        is_its_own = any(run.tests and run.tree == tree for run in self.activity.runs)
        return self.tested is not None and self.tested.checkpoint.tree != tree and not is_its_own


def summary(visit: Visit, trace: Trace, forks: browsing.Forks) -> Summary:
    store = visit.store
    head, first, source = store.traces.head(trace), store.traces.first(trace), store.traces.source(trace)
    cells = strip(store, trace, forks[trace.n])
    tested = browsing.last_tested(store, trace, head.tree) if any(cell.tests for cell in cells) else None
    landed = size = None
    if trace.kind not in HISTORIES:
        landed = accepted(store, trace)
        landed = landed if landed and landed[0].tree != landed[1].tree else None
        old, new = landed if landed and trace.state == ACCEPTED else (store.traces.base(trace), head)
        # Counting a received trace's lines would download its files.
        size = size_between(store, old.tree, new.tree, not store.checkpoints.was_received(head))
    return Summary(
        trace,
        Step.of(store, head),
        source and store.traces.get(source.trace),
        tested and Step.of(store, tested),
        browsing.last_prompt(store, trace),
        (head.step or 0) - (first.step or 0) + 1,
        landed,
        size,
        store.traces.holders(trace),
        cells,
        visit.activity.get(trace.n, Activity()),
    )
