"""Bind stories to the commits that hold their code, and bring them in line with what really landed."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from overtrace.store.traces import OPEN, OVERLAY, Trace

from . import links, notes, reading, records
from .blame import stories_with_marks
from .checkpoints import diff_between
from .code_events import describe_change, unlanded_attempts
from .commits import MOST_COMMITS, Commit, Span
from .desk import HOLDER, Desk
from .diffs import Diff, leaving_out, marks_of
from .drafting import as_events, draft_trace, finish, story_of_commits
from .ledger import Ledger, Removal
from .marks import essence, mark, share_held
from .model import Binding, Note, Story, short_id
from .work import commit_finding

# How many commits that touch a story's files are searched for its code.
MOST_SEARCHED = 100


def land(desk: Desk, span: Span, chosen: Story | None = None) -> list[Story]:
    """The stories of these commits: `chosen`, those whose code they hold, and a new one for the rest."""
    library = desk.library
    with desk.turn():
        bound = dict.fromkeys(id for commit in span.commits for id in reading.bound_to(library, commit.id))
        stories = [records.load_story(library, id) for id in bound if not chosen or id != chosen.id]
        # A long range gathers stories that each landed in its own time, and that stay as they are.
        is_one_landing = len(stories) == 1 or len(span.tip.parents) > 1 or len(span.commits) == 1
        as_they_are = set() if is_one_landing else set(bound)
        stories += [chosen] if chosen else []
        sharing = stories_with_marks(library, marks_of(span.diff), list(span.diff))
        others = [records.load_story(library, id) for id in sharing if all(id != each.id for each in stories)]
        stories += _held_by(span.diff, [each for each in others if _may_move(desk, each, span.tip)], stories)
        stories = [_fresh(desk, story) for story in stories]
        claimed = _marks(stories)
        rest = leaving_out(span.diff, claimed)
        for story in (each for each in stories if each.id not in as_they_are):
            own = _own_part(story, span.diff, claimed)
            if _is_copied(desk, story, span):
                _bind(desk, story, span.commits)
            elif own or story.state != "landed" or not span.diff:
                _settle(desk, story, span, own or rest)
        unclaimed = {path: each for path, each in rest.items() if all(path not in s.paths for s in stories)}
        if not stories or 2 * len(marks_of(unclaimed)) > len(marks_of(span.diff)):
            stories.append(_settle(desk, story_of_commits(desk, span, unclaimed), span, unclaimed))
        return sorted(stories, key=lambda story: -len(story.marks))


def land_arrivals(desk: Desk) -> list[Story]:
    """Land each draft whose code has reached the main branch."""
    landed = []
    with desk.turn():
        drafts = [story for story in records.stories_in(desk.library, "draft") if story.marks]
        located = [(story, span) for story in drafts if (span := _arrival(desk, story))]
        # Of rival traces that wrote much the same, the one that fits best takes the lines.
        located.sort(key=lambda each: _rank(each[0], each[1].diff), reverse=True)
        for story, span in located:
            bound = {id for commit in span.commits for id in reading.bound_to(desk.library, commit.id)}
            others = [records.load_story(desk.library, id) for id in bound]
            if _held_by(span.diff, [story], others):
                story = _fresh(desk, story)
                claimed = _marks([*others, *(each for each, other in located if other.tip == span.tip)])
                landed.append(_settle(desk, story, span, _own_part(story, span.diff, claimed)))
    return landed


def follow(desk: Desk, id: str, commit: str, path: str) -> bool:
    """Whether a commit holds a story's code, after an amend, a rebase or a squash. If so, the story moves."""
    with desk.turn():
        story = records.load_story(desk.library, id)
        found = desk.history.commit(commit)
        if story.state == "draft" and desk.is_on_main(commit):
            land_arrivals(desk)
        elif found and _may_move(desk, story, found):
            span = _locate(desk, story, "HEAD", [path], "--no-merges")
            if span and found in span.commits:
                if story.state == "draft":
                    return True
                _move(desk, story, span)
        return id in reading.bound_to(desk.library, commit)


def _fresh(desk: Desk, story: Story) -> Story:
    """Tests can be run and transcripts can grow with no new checkpoint, so a draft is read once more."""
    trace = _trace_of(desk, story) if story.state == "draft" and story.id not in desk.written else None
    return (trace and draft_trace(desk, trace)) or story


def _trace_of(desk: Desk, story: Story) -> Trace | None:
    return next(iter(desk.store.traces.where("'trace:' || uid = ?", story.origin)), None)


def _move(desk: Desk, story: Story, span: Span) -> None:
    if _is_copied(desk, story, span):
        _bind(desk, story, span.commits)
        return
    sharing = stories_with_marks(desk.library, marks_of(span.diff), list(span.diff))
    others = [records.load_story(desk.library, id) for id in sharing if id != story.id]
    claimed = _marks(_held_by(span.diff, [each for each in others if each.state == "landed"], [story]))
    _settle(desk, story, span, _own_part(story, span.diff, claimed))


def _is_copied(desk: Desk, story: Story, span: Span) -> bool:
    """A backport may well differ, and leaves the story as it is on the main branch."""
    return story.commit not in (None, *(each.id for each in span.commits)) and desk.is_on_main(
        story.commit or ""
    )


def _bind(desk: Desk, story: Story, commits: Iterable[Commit]) -> None:
    for commit in commits:
        records.save(desk.library, Binding(commit.id, story.id))


def _may_move(desk: Desk, story: Story, commit: Commit) -> bool:
    """A rewritten commit replaces the story's own. One that comes after it merely has the same lines."""
    if story.state == "discarded" or commit.time < int(story.since):
        return False
    return story.commit is None or desk.history.merge_base(story.commit, commit.id) not in (
        story.commit,
        commit.id,
    )


def _held_by(diff: Diff, candidates: Iterable[Story], present: Sequence[Story]) -> list[Story]:
    """The candidates whose code is in a change. No line counts for two stories."""
    held: list[Story] = []
    for story in sorted(candidates, key=lambda story: _rank(story, diff), reverse=True):
        claimed = _marks([*present, *held])
        wanted = essence(story.marks) - claimed
        if wanted and share_held(wanted, marks_of(diff) - claimed, bool(diff.keys() & story.paths)):
            held.append(story)
    return held


def _rank(story: Story, diff: Diff) -> tuple[float, bool, int, float]:
    share = share_held(set(story.marks), marks_of(diff), bool(diff.keys() & story.paths))
    return (
        round(share, 1),
        any(claim.section == "decisions" for claim in story.claims),
        len(story.marks),
        story.time,
    )


def _marks(stories: Iterable[Story]) -> set[int]:
    return {each for story in stories for each in story.marks}


def _own_part(story: Story, diff: Diff, claimed: set[int]) -> Diff:
    """The story's files, under whatever names they landed, without the lines that are another story's."""
    marks = set(story.marks)
    rest = leaving_out(diff, claimed - marks)
    elsewhere = marks - marks_of({path: rest[path] for path in story.paths if path in rest})
    return {
        path: c
        for path, c in rest.items()
        if path in story.paths or not elsewhere.isdisjoint(map(mark, c.added))
    }


def _arrival(desk: Desk, story: Story) -> Span | None:
    spans = (_locate(desk, story, branch, [], "--first-parent") for branch in desk.main_branches)
    return next(filter(None, spans), None)


def _locate(desk: Desk, story: Story, ref: str, also: Sequence[str], walk: str) -> Span | None:
    """The commits of a branch that hold a story's code, with those that reviewed it on the way in."""
    history = desk.history
    limits = (walk, f"--max-age={int(story.since)}", f"--max-count={MOST_COMMITS}", ref)
    commits = history.commits(
        *limits, *([f"^{story.commit}"] if story.commit else []), paths=[*also, *story.paths]
    )
    wanted, ledger = essence(story.marks), Ledger()
    holders: list[Commit] = []
    for commit in commits[:MOST_SEARCHED]:
        diff = history.diff(commit.parent, commit.id)
        marks = marks_of(diff)
        is_holder = bool(wanted) and share_held(wanted, marks, True) > 0
        if is_holder or (holders and _is_review(desk, ref, holders[-1], commit, ledger, marks)):
            holders.append(commit)
            ledger.record(diff, Removal(commit.time, commit.id))
            wanted -= marks
    net = ledger.net()
    if not holders or not share_held(set(story.marks), marks_of(net), True):
        return None
    # A merge brings the commits of its branch, whose messages tell more than its own.
    brought = [
        history.commits(f"--max-count={MOST_COMMITS}", f"{c.parent}..{c.id}") if len(c.parents) > 1 else [c]
        for c in holders
    ]
    return Span([commit for each in brought for commit in each], holders[0].parent, net)


def _is_review(desk: Desk, ref: str, holder: Commit, commit: Commit, ledger: Ledger, marks: set[int]) -> bool:
    """Whether a commit takes out some of the story's lines, and came to the branch together with them."""
    if not any(each & 1 and each - 1 in ledger.touched for each in marks) or reading.bound_to(
        desk.library, commit.id
    ):
        return False
    stops = desk.history.reflog(ref)
    between = desk.history.commits("--first-parent", f"{holder.id}..{commit.id}")[:-1]
    return bool(stops) and stops.isdisjoint(each.id for each in (holder, *between))


def _settle(desk: Desk, story: Story, span: Span, own: Diff) -> Story:
    """Make a story that of `own`, which these commits hold."""
    library, tip = desk.library, span.tip
    trace = _trace_of(desk, story)
    pending = _pending(desk, story, trace, own) if story.state == "draft" else {}
    earlier = replace(story)
    touching = [
        each
        for each in span.commits
        if each == tip or not own.keys().isdisjoint(desk.history.changed_paths(each))
    ]
    # The message of a commit that is mostly other work is not known to be about these files.
    about = list(own) if 2 * len(marks_of(own)) >= len(marks_of(span.diff)) else []
    told = {event.text for event in story.events_of("commit")}
    messages = as_events(desk, (commit_finding(commit, about) for commit in touching))
    at = Removal(
        max(tip.time, story.until, *(event.time for event in story.events)), f"commit {tip.id[:12]}", "review"
    )
    story.add_events([
        *(message for message in messages if message.text not in told),
        *notes.commit_notes(desk, span, own),
        *(notes.trace_notes(desk, trace) if trace and story.state == "draft" else []),
        *unlanded_attempts(story, own, pending, desk.scrubber, at),
    ])  # fmt: skip
    story.changed_after_tests |= set(story.marks) != marks_of(own) and not pending
    describe_change(story, own, desk.scrubber, tip.time, at.source)
    story.time = story.time if story.state == "landed" else max(float(tip.time), 0.0)
    story.state, story.commit = "landed", tip.id
    proposals = links.propose(desk, story, span.base, own)
    with library.db.transaction(durable=True):
        finish(desk, story)
        _bind(desk, story, touching)
        for link in proposals:
            records.save(library, link)
        _take_notes(desk, story, every=not pending)
        if pending:
            _keep_rest(desk, earlier, story, pending)
    if trace:
        desk.store.traces.release(trace, HOLDER)
    return story


def _pending(desk: Desk, story: Story, trace: Trace | None, landed: Diff) -> Diff:
    """The part of a draft that is still waiting to be accepted or committed."""
    missing = set(story.marks) - marks_of(landed)
    if not missing:
        return {}
    waiting = desk.history.uncommitted(desk.history.resolve("HEAD"))
    if trace and trace.state == OPEN and trace.kind == OVERLAY and _was_accepted_in_part(desk, trace):
        waiting |= diff_between(desk.store, desk.store.traces.base(trace), desk.store.traces.head(trace))
    rest = leaving_out(waiting, marks_of(waiting) - missing)
    return {path: change for path, change in rest.items() if path in story.paths}


def _was_accepted_in_part(desk: Desk, trace: Trace) -> bool:
    """Otherwise the trace's work came by another road, such as a push, and what it lacks was turned down."""
    return bool(desk.store.checkpoints.where("trace = ? AND cause = 'accept' LIMIT 1", trace.n))


def _keep_rest(desk: Desk, draft: Story, landed: Story, pending: Diff) -> None:
    taken = {note.event.id for note in records.typed(Note, desk.library.owned_by("note", landed.id))}
    draft.id = short_id(draft.id, landed.commit)
    taken |= {each.id for each in draft.events_of("attempt") if pending.keys().isdisjoint(each.paths)}
    draft.events = [event for event in draft.events if event.id not in taken]
    describe_change(draft, pending, desk.scrubber, draft.until, f"story {landed.id}")
    finish(desk, draft)


def _take_notes(desk: Desk, story: Story, every: bool) -> None:
    """A note that the landed part does not use may be about the part that is still to come."""
    cited = {id for claim in story.claims for id in claim.evidence}
    used = {event.id for event in story.events_of("note") if every or event.id in cited}
    for note in records.waiting_notes(desk.library):
        if note.event.id in used:
            records.save(desk.library, replace(note, story=story.id))
            if note.event.supersedes and note.event.id in {
                c.evidence[0] for c in story.claims if c.section != "discarded"
            }:
                links.supersede(desk.library, story.id, note.event.supersedes, note.event.text)
