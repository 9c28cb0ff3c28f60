"""Notes, and which work each is about."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterable, Sequence

from overtrace.store.errors import Usage
from overtrace.store.queries import lookup
from overtrace.store.traces import Trace
from overtrace.store.wording import printable
from overtrace.story.context import StoryContext
from overtrace.story.db import records
from overtrace.story.land.fingerprints import share_held
from overtrace.story.types import REPORT, Event, Note, new_event
from overtrace.worktree.secrets.scrubber import LONGEST_EXCERPT

from .commits import Span
from .diffs import Diff, marks_of

_MOST_NEARBY = 200
MOST_REPORTED = 20


def origin_of(trace: Trace) -> str:
    return f"trace:{trace.uid}"


def checkout_origin(context: StoryContext, branch: str) -> str:
    return context.checkouts + printable(branch)


def add_note(
    context: StoryContext,
    trace: Trace | None,
    text: str,
    paths: Sequence[str],
    rejected: bool,
    supersedes: str | None,
) -> Note:
    event = _event(context, "note", time.time(), text, paths, rejected=rejected, supersedes=supersedes)
    return _save(context, trace, [event])[0]


def add_report(
    context: StoryContext,
    trace: Trace | None,
    goal: str,
    decisions: Sequence[str],
    rejected: Sequence[str],
    edited: Sequence[str],
) -> list[Note]:
    """An agent's account of its work in the `edited` files, as one note for each statement."""
    if len(decisions) + len(rejected) > MOST_REPORTED:
        raise Usage(
            f"a report holds at most {MOST_REPORTED} statements", "keep those that the diff does not show"
        )
    parts: list[tuple[str, dict[str, object]]] = [(goal, {"role": "goal"})]
    parts += [(text, {}) for text in decisions] + [(text, {"rejected": True}) for text in rejected]
    now = time.time()
    # A microsecond apart, so that they stay in order.
    events = [
        _event(context, REPORT, now + place / 1e6, text, (), **more)
        for place, (text, more) in enumerate(parts)
        if text.strip()
    ]
    return _save(context, trace, events, edited) if events else []


def _event(
    context: StoryContext, source: str, when: float, text: str, paths: Sequence[str], **more: object
) -> Event:
    if not text.strip():
        raise Usage(
            "the note is empty", 'say what was decided and why: overtrace story note "Use X because Y"'
        )
    if len(text) > LONGEST_EXCERPT:
        raise Usage(f"a note holds at most {LONGEST_EXCERPT} characters", "write one note for each decision")
    return new_event(context.scrubber, "note", when, source, text, paths, **more)


def _save(
    context: StoryContext, trace: Trace | None, events: Sequence[Event], edited: Sequence[str] | None = None
) -> list[Note]:
    if trace:
        notes = [Note(event, origin_of(trace)) for event in events]
    else:
        head = context.worktree.head()
        commit, origin = head.get("git.commit"), checkout_origin(context, head.get("git.branch", ""))
        nearby = sorted(path for path in context.history.uncommitted(commit) if not edited or path in edited)
        # A report is of work that is done. If none of it is uncommitted, it is in the last commits.
        is_past = edited is not None and not nearby and commit is not None
        subject = list(edited or () if is_past else nearby)[:_MOST_NEARBY]
        notes = [Note(event, origin, commit, subject, is_retrospective=is_past) for event in events]
    with context.database.db.transaction(durable=True):
        for note in notes:
            records.save(context.database, note)
    return notes


def trace_notes(context: StoryContext, trace: Trace) -> list[Event]:
    """The trace's own, and those that the traces it was forked from had by then."""
    cutoffs = {origin_of(trace): float("inf")}
    store = context.store
    while (first := lookup.at_step(store, trace.n, 0)) and (source := store.checkpoints.parent(first)):
        later = lookup.at_step(store, source.trace, (source.step or 0) + 1)
        trace = store.traces.get(source.trace)
        if origin_of(trace) in cutoffs:
            break
        cutoffs[origin_of(trace)] = min(first.time, (later or first).time) / 1e9
    return [
        note.event
        for note in records.waiting_notes(context.database)
        if note.event.time <= cutoffs.get(note.origin, -1)
    ]


def uncommitted_notes(context: StoryContext, diff: Diff, since: float, branch: str) -> list[Event]:
    """Notes made outside any trace that are about work which has not landed yet."""
    return [
        note.event
        for note in _checkout_notes(context, diff)
        if note.event.time >= since and note.origin == checkout_origin(context, branch)
    ]


def unit_notes(context: StoryContext, unit: Trace, diff: Diff, since: float) -> list[Event]:
    """Those made on its branches, before the worktree went on without it."""
    traces, checkpoints = context.store.traces, context.store.checkpoints
    ends = traces.first(unit), traces.head(unit)
    later = lookup.next_in_worktree(context.store, unit.worktree, ends[1].time)
    branches = {checkpoints.origin(each).branch for each in ends}
    noted = (event for branch in branches for event in uncommitted_notes(context, diff, since, branch))
    return [event for event in noted if not later or event.time < later.time / 1e9]


def commit_notes(context: StoryContext, span: Span, diff: Diff) -> list[Event]:
    """Notes made outside any trace that are about `diff`, which is all or part of what these commits did."""
    return [note.event for note in _checkout_notes(context, diff) if _is_about(context, note, span, diff)]


def _checkout_notes(context: StoryContext, diff: Diff) -> list[Note]:
    notes = (
        note for note in records.waiting_notes(context.database) if note.origin.startswith(context.checkouts)
    )
    return [note for note in notes if not _subject(note) or _touches(_subject(note), diff)]


def _is_about(context: StoryContext, note: Note, span: Span, diff: Diff) -> bool:
    history, worktree = context.history, context.worktree
    if note.head == span.base:
        return not note.is_retrospective
    if note.is_retrospective and note.head == span.tip.id:
        return True
    if note.head is None or span.base is None:
        return note.head == span.tip.id and not note.nearby
    if note.head == span.tip.id:  # made afterwards, unless more edits were under way
        return not _touches(_subject(note), note.nearby)
    if any(note.head == commit.id for commit in span.commits):
        return True
    if history.is_ancestor(span.tip.id, note.head) or not worktree.commit(note.head):
        return False
    # Other commits may have come between. It is about the first that changed its files.
    is_earlier = not note.is_retrospective and _subject(note) and history.is_ancestor(note.head, span.base)
    if is_earlier and not history.commits("-1", f"{note.head}..{span.base}", paths=_subject(note)):
        return True
    # It was made on a commit or a branch that has since been amended, rebased or squashed.
    branch = worktree.commit(f"refs/heads/{note.origin.removeprefix(context.checkouts)}")
    for tip in [branch, note.head] if branch and history.is_ancestor(note.head, branch) else [note.head]:
        fork = worktree.merge_base(tip, span.base)
        if fork and not history.is_ancestor(span.tip.id, tip) and history.is_ancestor(fork, note.head):
            earlier = history.diff(fork, tip)
            if earlier and share_held(marks_of(earlier), marks_of(diff), _touches(earlier, diff)):
                return True
    return False


def _subject(note: Note) -> Sequence[str]:
    return note.event.paths or note.nearby


def _touches(named: Iterable[str], files: Collection[str]) -> bool:
    return any(not name or f"{file}/".startswith(f"{name}/") for name in named for file in files)
