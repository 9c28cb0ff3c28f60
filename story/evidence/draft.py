"""Gather the evidence for a trace or for plain git work, and keep it as a story."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Sequence

from overtrace.store.errors import NotFound
from overtrace.store.traces import DISCARDED, OPEN, OVERLAY, UNIT, WORKTREE, Trace
from overtrace.story.context import HOLDER, StoryContext
from overtrace.story.db import queries, records
from overtrace.story.land.fingerprints import share_held
from overtrace.story.types import RULES, Event, Story, short_id
from overtrace.story.write.english import is_go_ahead, words
from overtrace.story.write.extract import write
from overtrace.story.write.unknowns import unknowns
from overtrace.story.write.validator import validate
from overtrace.system.log import ignoring

from . import notes
from .checkpoints import as_committed, commits_inside, read_checkpoints, seconds
from .code_events import MOST_MARKS, Attempt, attempt_event, describe_change, quoted_lines, reverted_attempts
from .commits import MOST_COMMITS, Commit, Span
from .conversations import read_conversations
from .diffs import Diff, leaving_out, marks_of
from .excerpts import as_events
from .ledger import Removal
from .work import Finding, Work, commit_finding

# A shorter subject, such as "wip", does not tell which commit a command made.
_SHORTEST_SUBJECT = 12
MOST_RIVALS = 3
# How long before some work a discarded trace can have been a try at the same thing.
RIVAL_SECONDS = 24 * 3600


def draft_trace(context: StoryContext, trace: Trace) -> Story | None:
    """The story of what a trace has done since its last story landed. None if that is nothing."""
    store = context.store
    with context.lock():
        story, landed = _open_story(context, notes.origin_of(trace), trace.uid)
        first = store.traces.first(trace)
        story.since = story.since or max([seconds(first) - 1e-3, *(each.until for each in landed)])
        work = Work(story.since, seconds(store.traces.head(trace)))
        read_checkpoints(store, trace, work)
        taken = {mark for each in landed if each.until > story.since for mark in each.marks}
        work.diff = leaving_out(work.ledger.net(), taken)
        if taken:
            work.ledger.keep_only(work.diff)
        if trace.kind != OVERLAY:
            work.diff = leaving_out(work.diff, _pulled(context, trace))
        own = [each for each in commits_inside(store, trace) if each.time >= int(story.since)]
        work.findings += [commit_finding(commit, list(work.diff)) for commit in own]
        noted = notes.trace_notes(context, trace)
        if trace.kind != OVERLAY:
            noted += notes.unit_notes(context, trace, work.diff, story.since)
        has_story = bool(work.diff or story.events or (not landed and (noted or work.ledger.dropped())))
        if has_story:
            story.trace = trace.name
            story.state = "discarded" if trace.state == DISCARDED else "draft"
            story.time = (trace.closed or 0) / 1e9 if trace.state == DISCARDED else time.time()
            _fill(context, story, work, noted, f"trace {trace.name}")
            if (shown := as_committed(store, trace, work.diff)) and len(shown) < len(work.diff):
                story.marks = sorted(marks_of(shown))[:MOST_MARKS]
            finish(context, story)
        if trace.state == DISCARDED or (trace.closed and not work.diff):
            store.traces.release(trace, HOLDER)
        elif work.diff and not taken and context.worktree.git_dir:
            store.traces.hold(trace, HOLDER)
        return story if has_story else None


def draft_stale(context: StoryContext, traces: Iterable[Trace]) -> None:
    """Draft those of these traces that have moved on since their story was written."""
    for trace in traces:
        with ignoring(NotFound):  # it has been pruned meanwhile
            if _is_stale(context, trace):
                draft_trace(context, trace)


def _is_stale(context: StoryContext, trace: Trace) -> bool:
    if trace.state == OPEN and trace.head == context.store.traces.first(trace).n:
        return False  # it has no story, and would be read anew each time
    stories = context.database.owned_by("story", notes.origin_of(trace))
    is_read = any(story["until"] >= seconds(context.store.traces.head(trace)) for story in stories)
    return trace.kind in (OVERLAY, UNIT) and not is_read


def draft_checkout(context: StoryContext, with_uncommitted: bool = True) -> Story | None:
    """The story of what the checked-out branch has that the main branch lacks."""
    history, head = context.history, context.worktree.head()
    tip, branch = head.get("git.commit"), head.get("git.branch", "")
    commits = (
        history.commits(f"--max-count={MOST_COMMITS}", tip, "--not", *context.main_branches) if tip else []
    )
    base = commits[0].parent if commits else tip
    if tip and commits:
        forks = filter(None, (context.worktree.merge_base(tip, main) for main in context.main_branches))
        base = max(forks, key=lambda fork: history.commits("-1", fork)[0].time, default=base)
    with context.lock():
        diff = history.uncommitted(base) if with_uncommitted or not tip else history.diff(base, tip)
        for landed in records.stories_bound_to(context.database, (commit.id for commit in commits)):
            diff = leaving_out(diff, set(landed.marks))
        commits = [commit for commit in commits if not queries.bound_to(context.database, commit.id)]
        if drafted := _trace_draft_of(context, diff):
            messages = (commit_finding(commit, list(diff)) for commit in commits)
            drafted.add_events(as_events(context.scrubber, messages))
            return finish(context, drafted)
        story, _ = _open_story(context, notes.checkout_origin(context, branch), base or "")
        work = _git_work(context, base, commits, diff, time.time())
        noted = notes.uncommitted_notes(context, diff, work.since, branch)
        if not diff:
            return None
        story.since, story.time, story.events = work.since, time.time(), []
        _fill(context, story, work, noted, "the worktree")
        return finish(context, story)


def story_of_commits(context: StoryContext, span: Span, diff: Diff) -> Story:
    """Evidence for work that is first heard of when it is committed. Landing finishes it."""
    # Git cuts times off at the second.
    work = _git_work(context, span.base, span.commits, diff, span.tip.time + 1)
    work.findings = [each for each in work.findings if each.kind != "commit"]
    work.subjects = [commit.message.partition("\n")[0] for commit in span.commits]
    story = Story(short_id(span.base, span.tip.id), "draft", time.time(), since=work.since)
    _fill(context, story, work, [], f"commit {span.tip.id[:12]}")
    return story


def finish(context: StoryContext, story: Story) -> Story:
    """Write the claims from the evidence, validate them, and store the story."""
    story.add_events(_rivals(context, story))
    stored = context.database.get("story", story.id) or {"events": []}
    has_same_evidence = [each["id"] for each in stored["events"]] == [each.id for each in story.events]
    # What a model made of the same evidence is kept, or it would be paid for again.
    if story.writer == "default" or not has_same_evidence:
        story.claims, story.corrections = validate(story, write(story))
        story.writer, story.fallback = "default", None
    story.unknowns = unknowns(story)
    with context.database.db.transaction(durable=story.state != "draft"):
        records.save(context.database, story)
    context.written.append(story.id)
    return story


def _open_story(context: StoryContext, origin: str, seed: str) -> tuple[Story, list[Story]]:
    """The origin's story that has not landed, which may be new, and those that have."""
    stories = records.stories_from(context.database, origin)
    landed = [story for story in stories if story.state == "landed"]
    new = Story(short_id(origin, seed, len(stories)), "draft", time.time(), origin=origin)
    return next((story for story in stories if story.state != "landed"), new), landed


def _fill(context: StoryContext, story: Story, work: Work, noted: Iterable[Event], source: str) -> None:
    work.subjects += [each.text.partition("\n")[0] for each in work.findings if each.kind == "commit"]
    work.subjects = [subject for subject in work.subjects if len(subject) >= _SHORTEST_SUBJECT]
    read_conversations(context.transcripts, context.places, context.scrubber, work)
    if not work.has("request"):
        asked: dict[str, Finding] = {}
        for prompt in (each for each in work.prompts if not work.diff.keys().isdisjoint(each.paths)):
            first = asked.get(prompt.text, prompt)
            asked[prompt.text] = first._replace(led_to=sorted({*first.led_to, *prompt.paths}))
        goal = next((text for text in asked if not is_go_ahead(text, work.topic())), None)
        work.findings += [each._replace(role="goal" if text == goal else "") for text, each in asked.items()]
    # Transcripts expire, and commits are squashed. What they gave an earlier draft stays.
    story.events = [
        each for each in story.events_of("request", "statement", "commit", "test") if not work.has(each.kind)
    ]
    if work.ledger.dropped():
        work.ledger.put_aside(marks_of(context.history.stashed()))
    runs = sorted((each for each in work.findings if each.kind == "test"), key=lambda each: each.time)
    attempts = reverted_attempts(work.ledger, work.diff, runs, context.scrubber)
    story.add_events([*noted, *as_events(context.scrubber, work.findings, work.topic()), *attempts])
    story.until, story.skipped_records, story.rules = work.until, work.skipped_records, RULES
    story.last_code_edit = work.last_code_edit or work.last_edit
    story.changed_after_tests = all(story.last_code_edit > each.time for each in story.events_of("test"))
    describe_change(story, work.diff, context.scrubber, work.last_edit or work.until, source)


def _git_work(
    context: StoryContext, base: str | None, commits: Sequence[Commit], diff: Diff, until: float
) -> Work:
    """The worktree's own history tells what was tried, if it was recorded. Otherwise the commits do."""
    parent = context.history.commit(base) if base else None
    starts = [parent.time if parent else 0, *(commit.authored for commit in commits)]
    if parent and starts[0] > min(starts):  # a rebase has given the parent a later time
        starts.append(parent.authored)
    work = Work(float(max(0, min(starts))), float(until), diff)
    for trace in context.store.traces.all(WORKTREE, worktree=context.worktree.key):
        recorded = Work(work.since, until, diff)
        read_checkpoints(context.store, trace, recorded)
        if recorded.ledger.touched & marks_of(diff):
            recorded.ledger.keep_only(diff.keys())
            work = recorded
    if not work.ledger.touched and len(commits) > 1:
        for commit in (each for each in commits if len(each.parents) < 2):
            changed = context.history.diff(commit.parent, commit.id)
            work.ledger.record(changed, Removal(commit.time, f"commit {commit.id[:12]}"))
        work.ledger.keep_only(diff.keys())
    work.findings += [commit_finding(commit, list(diff)) for commit in commits]
    return work


def _pulled(context: StoryContext, unit: Trace) -> set[int]:
    """The marks of other people's commits that reached the worktree while a unit recorded it."""
    ends = context.store.traces.base(unit), context.store.traces.head(unit)
    first, last = (context.worktree.commit(context.store.checkpoints.origin(each).commit) for each in ends)
    if not first or not last or first == last:
        return set()
    user = os.fsencode(context.worktree.ask("config", "user.email") or "").decode(errors="replace")
    history, arrived = context.history, f"{first}..{last}"
    own = history.commits(arrived, "--fixed-strings", f"--author=<{user}>")
    others = [each for each in history.commits("--no-merges", "--max-count=100", arrived) if each not in own]
    return {mark for each in others for mark in marks_of(history.diff(each.parent, each.id))}


def _trace_draft_of(context: StoryContext, diff: Diff) -> Story | None:
    """The draft of the trace that most of this change came from."""
    marks = marks_of(diff)
    drafts = (story for story in records.stories_in(context.database, "draft") if story.trace)
    return next(
        (each for each in drafts if share_held(marks, set(each.marks), bool(diff.keys() & each.paths)) > 0.5),
        None,
    )


def _is_same_task(one: Story, other: Story) -> bool:
    """One file serves many tasks, so they must also share a line, a word of their code or a request."""

    def topics(story: Story) -> set[int | str]:
        said = {*story.vocabulary, *story.context} - words("\n".join(story.paths))
        return {*story.marks, *said, *(event.text for event in story.events_of("request"))}

    return not set(one.paths).isdisjoint(other.paths) and not topics(one).isdisjoint(topics(other))


def _rivals(context: StoryContext, story: Story) -> list[Event]:
    """Other traces that tried the same thing shortly before, and were discarded."""
    if story.state == "discarded" or not story.paths:
        return []
    rivals = [
        rival
        for rival in records.stories_in(context.database, "discarded", story.since - RIVAL_SECONDS)
        if _is_same_task(rival, story) and rival.since <= story.time and rival.origin != story.origin
    ]
    if not rivals:
        return []
    # One that went before an earlier story landed was that story's rival.
    earlier = records.load_stories(context.database, queries.touching(context.database, story.paths))
    last_landed = next((each.time for each in earlier if each.state == "landed" and each.id != story.id), 0)
    events = []
    for rival in [each for each in rivals if each.time > last_landed][:MOST_RIVALS]:
        own = set(rival.vocabulary) - set(story.vocabulary)
        lines = [line for each in quoted_lines(rival).values() for line in each]
        if own and lines:
            runs = [] if rival.changed_after_tests else [each.run for each in rival.events_of("test")]
            failure = runs[-1] if runs and runs[-1] and not runs[-1].ok else None
            removal = Removal(rival.time, f"story {rival.id}", "rival")
            attempt = Attempt(removal, rival.paths, lines, own, False, failure)
            events.append(attempt_event(attempt, f"Discarded with the trace {rival.trace}", context.scrubber))
            events += [note for note in rival.events_of("note") if note.rejected]
    return events
