"""Bind a story to the commits that hold its code, and bring it in line with what really landed."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec.structs import replace

from overtrace.store.queries import lookup
from overtrace.store.traces import OPEN, OVERLAY, Trace
from overtrace.story.context import HOLDER, StoryContext
from overtrace.story.db import records
from overtrace.story.evidence import notes
from overtrace.story.evidence.checkpoints import diff_between
from overtrace.story.evidence.code_events import describe_change, unlanded_attempts
from overtrace.story.evidence.commits import Commit, Span
from overtrace.story.evidence.diffs import Diff, marks_of
from overtrace.story.evidence.draft import finish
from overtrace.story.evidence.excerpts import as_events
from overtrace.story.evidence.ledger import Removal
from overtrace.story.evidence.work import commit_finding
from overtrace.story.types import Binding, Event, Note, Story, short_id

from . import supersede
from .search import landed_earlier, part_with


def bind_story(context: StoryContext, story: Story, span: Span, own: Diff) -> Story:
    """Make a story that of `own`, which these commits hold."""
    database, tip = context.database, span.tip
    trace = trace_of(context, story)
    pending: Diff = {}
    if story.state == "draft":
        pending = landed_earlier(context, story, span) | _pending(context, story, trace, own)
    earlier = replace(story)
    story.events = [event for event in story.events if not _is_only_about(event, pending, own)]
    touching = _own_commits(context, story, span, own)
    # The message of a commit that holds other work too is not known to be about these files.
    about = list(own) if len(marks_of(own)) >= 0.8 * len(marks_of(span.diff)) else []
    messages = as_events(context.scrubber, (commit_finding(commit, about) for commit in touching))
    when = max(tip.time, story.until, *(event.time for event in story.events))
    at = Removal(when, f"commit {tip.id[:12]}", "review")
    noted = notes.commit_notes(context, span, own)
    noted += notes.trace_notes(context, trace) if trace and story.state == "draft" else []
    # The same message may be known from before a rebase, under a commit that is gone.
    texts = {message.text for message in messages}
    story.events = [each for each in story.events if each.kind != "commit" or each.text not in texts]
    story.add_events([*noted, *messages])
    story.add_events(unlanded_attempts(story, own, pending, context.scrubber, at))
    story.changed_after_tests |= set(story.marks) != marks_of(own) and not pending
    describe_change(story, own, context.scrubber, tip.time, at.source)
    story.time = story.time if story.state == "landed" else max(float(tip.time), 0.0)
    story.state, story.commit = "landed", tip.id
    proposals = supersede.propose(context, story, span.base, own)
    with database.db.transaction(durable=True):
        finish(context, story)
        bind(context, story, touching)
        for link in proposals:
            records.save(database, link)
        _take_notes(context, story, every=not pending)
        if pending:
            _keep_rest(context, earlier, story, pending)
    if trace:
        context.store.traces.release(trace, HOLDER)
    return story


def bind(context: StoryContext, story: Story, commits: Iterable[Commit]) -> None:
    for commit in commits:
        records.save(context.database, Binding(commit.id, story.id))


def trace_of(context: StoryContext, story: Story) -> Trace | None:
    return context.store.traces.with_uid(story.origin.removeprefix("trace:"))


def _own_commits(context: StoryContext, story: Story, span: Span, own: Diff) -> list[Commit]:
    """Those that changed the story's files. Where other work shares the span, those that hold its lines."""
    marks = marks_of(own)
    is_alone = marks == marks_of(span.diff)

    def is_own(commit: Commit) -> bool:
        if is_alone:
            return not own.keys().isdisjoint(context.history.changed_paths(commit))
        return not marks_of(context.history.diff(commit.parent, commit.id)).isdisjoint([*marks, *story.marks])

    return [commit for commit in span.commits if commit == span.tip or is_own(commit)]


def _pending(context: StoryContext, story: Story, trace: Trace | None, landed: Diff) -> Diff:
    """The part of a draft that is still waiting to be accepted, unstashed or committed."""
    missing = set(story.marks) - marks_of(landed)
    if not missing:
        return {}
    waiting = context.history.stashed() | context.history.uncommitted(context.worktree.commit())
    store = context.store
    # With no accept, the work came another way, such as by a push, and what it lacks was turned down.
    if trace and trace.state == OPEN and trace.kind == OVERLAY and lookup.has_accept(store, trace):
        waiting |= diff_between(store, store.traces.base(trace), store.traces.head(trace))
    return part_with(story, waiting, missing)


def _is_only_about(event: Event, files: Iterable[str], others: Diff) -> bool:
    """Where work lands in parts, what was asked and said goes with the files that it led to."""
    return not set(event.led_to).isdisjoint(files) and others.keys().isdisjoint(event.led_to)


def _keep_rest(context: StoryContext, draft: Story, landed: Story, pending: Diff) -> None:
    taken = {note.event.id for note in records.typed(Note, context.database.owned_by("note", landed.id))}
    draft.id = short_id(draft.id, landed.commit)
    taken |= {each.id for each in draft.events_of("attempt") if pending.keys().isdisjoint(each.paths)}
    taken |= {each.id for each in draft.events if _is_only_about(each, landed.paths, pending)}
    draft.events = [event for event in draft.events if event.id not in taken]
    describe_change(draft, pending, context.scrubber, draft.until, f"story {landed.id}")
    finish(context, draft)


def _take_notes(context: StoryContext, story: Story, every: bool) -> None:
    """A note that the landed part does not use may be about the part that is still to come."""
    cited = {id for claim in story.claims for id in claim.evidence}
    used = {event.id for event in story.events_of("note") if every or event.id in cited}
    upheld = {claim.evidence[0] for claim in story.claims if claim.section != "discarded"}
    for note in records.waiting_notes(context.database):
        event = note.event
        if event.id in used:
            records.save(context.database, replace(note, story=story.id))
            if event.supersedes and event.id in upheld:
                supersede.supersede(context.database, story.id, event.supersedes, event.text)
