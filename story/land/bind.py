"""Bind a story to the commits that hold its code, and bring it in line with what really landed."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec.structs import replace

from overtrace.store.traces import OPEN, OVERLAY, Trace
from overtrace.story.context import HOLDER, Desk
from overtrace.story.db import records
from overtrace.story.evidence import notes
from overtrace.story.evidence.checkpoints import diff_between
from overtrace.story.evidence.code_events import describe_change, unlanded_attempts
from overtrace.story.evidence.commits import Commit, Span
from overtrace.story.evidence.diffs import Diff, leaving_out, marks_of
from overtrace.story.evidence.draft import as_events, finish
from overtrace.story.evidence.ledger import Removal
from overtrace.story.evidence.work import commit_finding
from overtrace.story.types import Binding, Event, Note, Story, short_id

from . import supersede
from .search import landed_earlier


def settle(desk: Desk, story: Story, span: Span, own: Diff) -> Story:
    """Make a story that of `own`, which these commits hold."""
    library, tip = desk.library, span.tip
    trace = trace_of(desk, story)
    pending: Diff = {}
    if story.state == "draft":
        pending = landed_earlier(desk, story, span) | _pending(desk, story, trace, own)
    earlier = replace(story)
    story.events = [event for event in story.events if not _is_only_about(event, pending, own)]
    touching = _own_commits(desk, story, span, own)
    # The message of a commit that holds other work too is not known to be about these files.
    about = list(own) if len(marks_of(own)) >= 0.8 * len(marks_of(span.diff)) else []
    told = {event.text for event in story.events_of("commit")}
    messages = as_events(desk, (commit_finding(commit, about) for commit in touching))
    when = max(tip.time, story.until, *(event.time for event in story.events))
    at = Removal(when, f"commit {tip.id[:12]}", "review")
    noted = notes.commit_notes(desk, span, own)
    noted += notes.trace_notes(desk, trace) if trace and story.state == "draft" else []
    story.add_events([*noted, *(message for message in messages if message.text not in told)])
    story.add_events(unlanded_attempts(story, own, pending, desk.scrubber, at))
    story.changed_after_tests |= set(story.marks) != marks_of(own) and not pending
    describe_change(story, own, desk.scrubber, tip.time, at.source)
    story.time = story.time if story.state == "landed" else max(float(tip.time), 0.0)
    story.state, story.commit = "landed", tip.id
    proposals = supersede.propose(desk, story, span.base, own)
    with library.db.transaction(durable=True):
        finish(desk, story)
        bind(desk, story, touching)
        for link in proposals:
            records.save(library, link)
        _take_notes(desk, story, every=not pending)
        if pending:
            _keep_rest(desk, earlier, story, pending)
    if trace:
        desk.store.traces.release(trace, HOLDER)
    return story


def bind(desk: Desk, story: Story, commits: Iterable[Commit]) -> None:
    for commit in commits:
        records.save(desk.library, Binding(commit.id, story.id))


def trace_of(desk: Desk, story: Story) -> Trace | None:
    return next(iter(desk.store.traces.where("'trace:' || uid = ?", story.origin)), None)


def _own_commits(desk: Desk, story: Story, span: Span, own: Diff) -> list[Commit]:
    """Those that changed the story's files. Where other work shares the span, those that hold its lines."""
    marks = marks_of(own)
    is_alone = marks == marks_of(span.diff)

    def is_own(commit: Commit) -> bool:
        if is_alone:
            return not own.keys().isdisjoint(desk.history.changed_paths(commit))
        return not marks_of(desk.history.diff(commit.parent, commit.id)).isdisjoint([*marks, *story.marks])

    return [commit for commit in span.commits if commit == span.tip or is_own(commit)]


def _pending(desk: Desk, story: Story, trace: Trace | None, landed: Diff) -> Diff:
    """The part of a draft that is still waiting to be accepted, unstashed or committed."""
    missing = set(story.marks) - marks_of(landed)
    if not missing:
        return {}
    waiting = desk.history.stashed() | desk.history.uncommitted(desk.history.resolve("HEAD"))
    if trace and trace.state == OPEN and trace.kind == OVERLAY and _was_accepted_in_part(desk, trace):
        waiting |= diff_between(desk.store, desk.store.traces.base(trace), desk.store.traces.head(trace))
    rest = leaving_out(waiting, marks_of(waiting) - missing)
    return {path: change for path, change in rest.items() if path in story.paths}


def _was_accepted_in_part(desk: Desk, trace: Trace) -> bool:
    """Otherwise the trace's work came by another road, such as a push, and what it lacks was turned down."""
    return bool(desk.store.checkpoints.where("trace = ? AND cause = 'accept' LIMIT 1", trace.n))


def _is_only_about(event: Event, files: Iterable[str], others: Diff) -> bool:
    """Where work lands in parts, what was asked and said goes with the files that it led to."""
    return not set(event.led_to).isdisjoint(files) and others.keys().isdisjoint(event.led_to)


def _keep_rest(desk: Desk, draft: Story, landed: Story, pending: Diff) -> None:
    taken = {note.event.id for note in records.typed(Note, desk.library.owned_by("note", landed.id))}
    draft.id = short_id(draft.id, landed.commit)
    taken |= {each.id for each in draft.events_of("attempt") if pending.keys().isdisjoint(each.paths)}
    taken |= {each.id for each in draft.events if _is_only_about(each, landed.paths, pending)}
    draft.events = [event for event in draft.events if event.id not in taken]
    describe_change(draft, pending, desk.scrubber, draft.until, f"story {landed.id}")
    finish(desk, draft)


def _take_notes(desk: Desk, story: Story, every: bool) -> None:
    """A note that the landed part does not use may be about the part that is still to come."""
    cited = {id for claim in story.claims for id in claim.evidence}
    used = {event.id for event in story.events_of("note") if every or event.id in cited}
    standing = {claim.evidence[0] for claim in story.claims if claim.section != "discarded"}
    for note in records.waiting_notes(desk.library):
        event = note.event
        if event.id in used:
            records.save(desk.library, replace(note, story=story.id))
            if event.supersedes and event.id in standing:
                supersede.supersede(desk.library, story.id, event.supersedes, event.text)
