"""The page of one trace with its timeline, and that of any two states compared."""

from __future__ import annotations

from collections import defaultdict
from functools import partial

from starlette.responses import Response

from overtrace.store.errors import NotFound, Usage
from overtrace.store.merge import conflicts
from overtrace.store.operations import undone
from overtrace.store.queries import browsing
from overtrace.store.traces import ACCEPTED, OPEN, OVERLAY

from .diffs import Diff
from .rendering import http_status
from .review import Review
from .sizes import size_between
from .steps import Step, change_of
from .summaries import HISTORIES, summary
from .timeline import timeline
from .visit import Visit


def trace(visit: Visit) -> Response:
    """Beside the timeline: the checkpoint `at`, what changed `since` another, or else all the work.

    That work is what is pending. With `show=accepted`, or in an accepted trace, it is what has landed.
    """
    store, controls = visit.store, visit.site.controls
    chosen = visit.checkpoint("at") if visit.text("at") else None
    shown = store.traces.get(chosen.trace) if chosen else visit.trace(visit.text("name"))
    forks = browsing.forks(store)
    facts = summary(visit, shown, forks)
    head = facts.head.checkpoint
    if chosen is None and shown.kind in HISTORIES:
        chosen = head
    since = visit.checkpoint("since") if chosen and visit.text("since") else None
    if since and chosen and since.trace == chosen.trace and (since.step or 0) > (chosen.step or 0):
        since, chosen = chosen, since
    wants_landed = not chosen and (shown.state == ACCEPTED or visit.text("show") == "accepted")
    landed = facts.landed if wants_landed else None
    if chosen:
        old, new = (since, chosen) if since else change_of(store, chosen)
    else:
        old, new = landed or (store.traces.base_of(head), head)
    is_open = shown.state == OPEN and shown.kind == OVERLAY
    is_pending = is_open and not chosen and not landed
    review = Review(store, shown, head, is_pending) if is_open and not landed else None
    forks_at = defaultdict(list)
    for point, fork in forks[shown.n]:
        forks_at[point.n].append(fork)
    log = store.operations.of_trace(shown.n)
    reversed_ids = undone(log)
    in_effect = [each for each in log if each.operation.id not in reversed_ids]
    at = chosen or head
    passing = next(store.checkpoints.line(shown.n, {"tests": "pass"}, at.step or 0), None)
    stories = visit.database.owned_by("story", f"trace:{shown.uid}") if visit.database else []
    uncaptured = controls.uncaptured(shown) if controls and not chosen and shown.kind == OVERLAY else {}
    return visit.page(
        "trace",
        summary=facts,
        timeline=timeline(store, shown, visit.search, visit.number("before"), chosen),
        search=visit.search,
        forks_at=forks_at,
        source=store.traces.source(shown),
        chosen=chosen and Step.of(store, chosen),
        since=since,
        others={"base": store.traces.base_of(at), "last passing": passing},
        diff=Diff(visit, old, new, review),
        shows_landed=bool(landed),
        landed_size=facts.landed and size_between(store, facts.landed[0].tree, facts.landed[1].tree, False),
        last_operation=next((each for each in in_effect if each.kind != "undo"), None),
        operations={each.checkpoint.n: each for each in in_effect},
        undone={each.checkpoint.n for each in log if each.operation.id in reversed_ids},
        conflicts=conflicts.pending(store, shown) if is_pending else [],
        # Caches can number hundreds, and must not crowd out a file that someone will miss.
        uncaptured=sorted(uncaptured.items(), key=lambda each: each[1] == "dependency"),
        stories=visit.stories(each["id"] for each in stories),
    )


def compare(visit: Visit) -> Response:
    """`old` and `new` are revisions. Without `old`, it is `new`'s base."""
    store = visit.store
    names = [each.name for each in reversed(store.traces.lasting())]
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
