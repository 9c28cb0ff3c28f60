"""The first page: every trace with its runs, tests and previews, and rivals side by side."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from starlette.responses import Response

from overtrace.store import reviews
from overtrace.store.errors import NotFound
from overtrace.store.queries import browsing
from overtrace.store.runs import WAITING, WORKING
from overtrace.store.traces import OPEN, Trace

from .controls import Activity
from .summaries import HISTORIES, Summary, summary
from .visit import Visit

_ENTRIES = 50
_GROUPS = ("Open", "Closed", "Worktree history")


class Rivals(NamedTuple):
    name: str
    attempts: list[Summary]
    # By name. None while some are at work, since finding them scans the worktree.
    conflicts: Mapping[str, Sequence[str]] | None


def board(visit: Visit) -> Response:
    traces, forks = visit.store.traces.lasting(), browsing.forks(visit.store)
    batches = _batches(visit, traces)
    competing = {trace.n for batch in batches for trace in batch}
    entries: list[list[Trace] | tuple[Trace, int]] = [*batches]
    entries += _in_order([each for each in traces if each.n not in competing], forks)
    shown, pager = visit.portion(entries, _ENTRIES)
    runs = [(each, visit.activity.get(each.n, Activity()).shown) for each in traces]
    return visit.page(
        "board",
        waiting=[trace for trace, run in runs if run and run.state == WAITING],
        working=sum(bool(run and run.state == WORKING) for _, run in runs),
        open=sum(_group(each) == _GROUPS[0] for each in traces),
        rivals=[_rivals(visit, each, forks) for each in shown if isinstance(each, list)],
        rows=[
            (_group(each[0]), summary(visit, each[0], forks), each[1])
            for each in shown
            if isinstance(each, tuple)
        ],
        comments=reviews.open_comment_counts(visit.store),
        pager=pager,
    )


def output(visit: Visit) -> Response:
    trace, controls = visit.trace(visit.text("name")), visit.site.controls
    if controls is None:
        raise NotFound("a run's output stays on its own machine", "run `overtrace output` there")
    activity = visit.activity.get(trace.n, Activity())
    # Printing changes no version, so the page of a live run is always behind.
    version = "" if activity.live else visit.version
    return visit.page("output", trace=trace, activity=activity, text=controls.output(trace), version=version)


def _batches(visit: Visit, traces: list[Trace]) -> list[list[Trace]]:
    """The open attempts of each `run --attempts` that has several left, the newest batch first."""
    found = defaultdict(list)
    for trace in traces:
        if trace.state == OPEN and (batch := visit.activity.get(trace.n, Activity()).batch):
            found[batch].append(trace)
    return [batch for batch in reversed(found.values()) if batch[1:]]


def _rivals(visit: Visit, traces: list[Trace], forks: browsing.Forks) -> Rivals:
    attempts, controls = [summary(visit, each, forks) for each in traces], visit.site.controls
    is_busy = any(run.state == WORKING for each in attempts for run in each.activity.runs)
    name = traces[0].name.rpartition("-")[0]
    return Rivals(name, attempts, controls.conflicts(traces) if controls and not is_busy else None)


def _group(trace: Trace) -> str:
    return _GROUPS[2 if trace.kind in HISTORIES else trace.state != OPEN]


def _in_order(traces: list[Trace], forks: browsing.Forks) -> Iterator[tuple[Trace, int]]:
    """Each with its depth: by group, and a fork under a source of its own group.

    The newest comes first, by when it began or closed. An edit must not move a row from under the pointer.
    """
    groups = {each.n: _group(each) for each in traces}
    under = {
        each.n: [fork for _, fork in forks.get(each.n, ()) if groups.get(fork.n) == groups[each.n]]
        for each in traces
    }
    nested = {fork.n for each in under.values() for fork in each}
    traces = sorted(traces, key=lambda each: (-_GROUPS.index(groups[each.n]), each.closed or each.created))
    waiting = [(each, 0) for each in traces if each.n not in nested]
    while waiting:
        each, depth = waiting.pop()
        yield each, depth
        waiting += ((fork, depth + 1) for fork in under[each.n])
