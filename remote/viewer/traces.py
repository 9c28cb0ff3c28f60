"""The pages about traces: all of them, one with its timeline, and any two states compared."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

from starlette.responses import Response

from overtrace.store.checkpoints import Checkpoint
from overtrace.store.diff.trees import changed_paths
from overtrace.store.errors import NotFound, Usage
from overtrace.store.merge.accepted import accepted
from overtrace.store.store import Store
from overtrace.store.traces import ACCEPTED, OPEN, OVERLAY, REMOTE_WORKTREE, THROWAWAY, WORKTREE, Trace
from overtrace.story.db import queries

from .diffs import Diff
from .rendering import http_status
from .steps import Step
from .timeline import Cell, forks, strip, timeline
from .visit import Visit

_TRACES = 50
_MOST_COUNTED = 1000
_HISTORIES = (WORKTREE, REMOTE_WORKTREE)
_GROUPS = ("Open", "Closed", "Worktree history")


class Summary(NamedTuple):
    trace: Trace
    head: Step
    source: Trace | None
    # The newest step with a test result.
    tested: Step | None
    # The newest prompt.
    prompt: str
    checkpoints: int
    # It stops at `_MOST_COUNTED`.
    changed: int
    holds: list[str]
    strip: list[Cell]

    @property
    def group(self) -> str:
        return _group(self.trace)

    @property
    def is_history(self) -> bool:
        """The history of a real folder has no work of its own to sum up."""
        return self.trace.kind in _HISTORIES

    @property
    def is_stale(self) -> bool:
        """Whether files have changed since the newest test run."""
        return self.tested is not None and self.tested.checkpoint.tree != self.head.checkpoint.tree


def overview(visit: Visit) -> Response:
    store = visit.store
    forked = forks(store)
    shown, pager = visit.portion(_in_order(store, forked), _TRACES)
    rows = [(_summary(store, each, forked[each.n]), depth) for each, depth in shown]
    return visit.page("overview", rows=rows, pager=pager, most_counted=_MOST_COUNTED)


def trace(visit: Visit) -> Response:
    """Beside the timeline: the checkpoint `at`, what changed `since` another, or else all the work."""
    store = visit.store
    chosen = visit.checkpoint("at") if visit.text("at") else None
    shown = store.traces.get(chosen.trace) if chosen else visit.trace(visit.text("name"))
    head = store.traces.head(shown)
    if chosen is None and shown.kind in _HISTORIES:
        chosen = head
    since = visit.checkpoint("since") if chosen and visit.text("since") else None
    if since and chosen and since.trace == chosen.trace and (since.step or 0) > (chosen.step or 0):
        since, chosen = chosen, since
    old, new = (since or _before(store, chosen), chosen) if chosen else _work(store, shown)
    forked = forks(store)[shown.n]
    forks_at = defaultdict(list)
    for point, fork in forked:
        forks_at[point.n].append(fork)
    passing = next(store.checkpoints.line(shown.n, {"tests": "pass"}, new.step or 0), None)
    database = visit.database
    stories = database.owned_by("story", f"trace:{shown.uid}") if database else []
    return visit.page(
        "trace",
        summary=_summary(store, shown, forked),
        timeline=timeline(store, shown, visit.search, visit.number("before"), chosen),
        search=visit.search,
        forks_at=forks_at,
        source=store.traces.source(shown),
        chosen=chosen and Step.of(store, chosen),
        since=since,
        others={"base": store.traces.base_of(new), "last passing": passing},
        diff=Diff(visit, old, new),
        is_pending=chosen is None and shown.state == OPEN and shown.kind == OVERLAY,
        stories=[queries.show(database, each["id"], brief=True) for each in stories] if database else [],
    )


def compare(visit: Visit) -> Response:
    """`old` and `new` are revisions. Without `old`, it is `new`'s base."""
    store = visit.store
    names = [each.name for each in store.traces.where("kind != ?", THROWAWAY)][::-1]
    page = partial(visit.page, "compare", old=visit.text("old"), new=visit.text("new"), names=names)
    if not visit.text("new"):
        return page(diff=None, error=None)
    try:
        new = visit.checkpoint("new")
        old = visit.checkpoint("old") if visit.text("old") else store.traces.base_of(new)
    except (NotFound, Usage) as error:  # the form stays, so that a slip can be put right
        return page(http_status(error), diff=None, error=error)
    sides = [(store.traces.get(each.trace), Step.of(store, each)) for each in (old, new)]
    return page(sides=sides, diff=Diff(visit, old, new))


def _before(store: Store, checkpoint: Checkpoint) -> Checkpoint:
    """What a step is compared with. A base changes nothing, whatever it branched from."""
    parents = store.checkpoints.where("c.n = ? AND trace = ?", checkpoint.parent, checkpoint.trace)
    return parents[0] if parents else checkpoint


def _work(store: Store, trace: Trace) -> tuple[Checkpoint, Checkpoint]:
    """Accepting moves the base, so an accepted trace shows what its accepts landed."""
    landed = accepted(store, trace) if trace.state == ACCEPTED else None
    return landed or (store.traces.base(trace), store.traces.head(trace))


def _group(trace: Trace) -> str:
    return _GROUPS[2 if trace.kind in _HISTORIES else trace.state != OPEN]


def _in_order(store: Store, forked: dict[int, list[tuple[Checkpoint, Trace]]]) -> Iterator[tuple[Trace, int]]:
    """Each with its depth: by group, the latest first, and a fork under a source of its own group."""
    times = store.db.rows("SELECT t.n, time FROM traces t JOIN checkpoints c ON c.n = t.head")
    updated: dict[int, int] = dict(times)
    traces = store.traces.where("kind != ?", THROWAWAY)
    under = {
        each.n: [fork for _, fork in forked.get(each.n, ()) if _group(fork) == _group(each)]
        for each in traces
    }
    nested = {fork.n for each in under.values() for fork in each}
    traces.sort(key=lambda each: (-_GROUPS.index(_group(each)), updated.get(each.n, 0)))
    waiting = [(each, 0) for each in traces if each.n not in nested]
    while waiting:
        each, depth = waiting.pop()
        yield each, depth
        waiting += ((fork, depth + 1) for fork in under.get(each.n, ()))


def _summary(store: Store, trace: Trace, forked: list[tuple[Checkpoint, Trace]]) -> Summary:
    head, first, source = store.traces.head(trace), store.traces.first(trace), store.traces.source(trace)
    cells = strip(store, trace, forked)
    tested = [each for cell in cells[::-1] if cell.tests for each in store.checkpoints.with_prefix(cell.id)][
        :1
    ]
    prompt = store.db.value(
        """SELECT value FROM checkpoints CROSS JOIN annotations ON checkpoint = n
        WHERE trace = ? AND key = 'prompt' ORDER BY step DESC LIMIT 1""",
        trace.n,
    )
    old, new = _work(store, trace)
    return Summary(
        trace,
        Step.of(store, head),
        source and store.traces.get(source.trace),
        Step.of(store, tested[0]) if tested else None,
        prompt or "",
        (head.step or 0) - (first.step or 0) + 1,
        len(list(islice(changed_paths(store.trees, old.tree, new.tree), _MOST_COUNTED))),
        store.traces.holders(trace),
        cells,
    )
