"""Find a story's code in a change, or in the history of a branch."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from overtrace.story.context import StoryContext
from overtrace.story.db import queries
from overtrace.story.evidence.commits import MOST_COMMITS, Commit, Span
from overtrace.story.evidence.diffs import Diff, leaving_out, marks_of
from overtrace.story.evidence.ledger import Ledger, Removal
from overtrace.story.types import Story

from .fingerprints import essence, mark, share_held

# How many commits that touch a story's files are searched for its code.
MOST_SEARCHED = 100


def locate(context: StoryContext, story: Story, ref: str, also: Sequence[str], walk: str) -> Span | None:
    """The commits of a branch that hold a story's code, with those that reviewed it on the way in."""
    history = context.history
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
        if is_holder or (holders and _is_review(context, ref, holders[-1], commit, ledger, marks)):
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


def landed_earlier(context: StoryContext, story: Story, span: Span) -> Diff:
    """The story's lines that are already in the commits before these, and that these leave in place."""
    held = marks_of(span.diff)
    missing = {each for each in story.marks if each not in held and each ^ 1 not in held}
    if not missing or not span.base:
        return {}
    limits = ("--first-parent", f"--max-age={int(story.since)}", f"--max-count={MOST_SEARCHED}", span.base)
    commits = context.history.commits(*limits, paths=story.paths)
    diff = context.history.diff(commits[0].parent, span.base) if commits else {}
    return part_with(story, diff, missing)


def part_with(story: Story, diff: Diff, marks: set[int]) -> Diff:
    """The lines of a change that are in the story's files and have these marks."""
    rest = leaving_out(diff, marks_of(diff) - marks)
    return {path: change for path, change in rest.items() if path in story.paths}


def held_by(diff: Diff, candidates: Iterable[Story], present: Sequence[Story]) -> list[Story]:
    """The candidates whose code is in a change. No line counts for two stories."""
    held: list[Story] = []
    for story in sorted(candidates, key=lambda story: rank(story, diff), reverse=True):
        claimed = all_marks([*present, *held])
        wanted = essence(story.marks) - claimed
        if wanted and share_held(wanted, marks_of(diff) - claimed, bool(diff.keys() & story.paths)):
            held.append(story)
    return held


def rank(story: Story, diff: Diff) -> tuple[float, bool, int, float]:
    share = share_held(set(story.marks), marks_of(diff), bool(diff.keys() & story.paths))
    has_reason = any(claim.section in ("decisions", "said") for claim in story.claims)
    return round(share, 1), has_reason, len(story.marks), story.time


def all_marks(stories: Iterable[Story]) -> set[int]:
    return {each for story in stories for each in story.marks}


def own_part(story: Story, diff: Diff, claimed: set[int]) -> Diff:
    """The story's files, under whatever names they landed, without the lines that are another story's."""
    marks = set(story.marks)
    rest = leaving_out(diff, claimed - marks)
    elsewhere = marks - marks_of({path: rest[path] for path in story.paths if path in rest})
    return {
        path: c
        for path, c in rest.items()
        if path in story.paths or not elsewhere.isdisjoint(map(mark, c.added))
    }


def _is_review(
    context: StoryContext, ref: str, holder: Commit, commit: Commit, ledger: Ledger, marks: set[int]
) -> bool:
    """Whether a commit takes out some of the story's lines, and came to the branch together with them."""
    takes_out = any(each & 1 and each - 1 in ledger.touched for each in marks)
    if not takes_out or queries.bound_to(context.database, commit.id):
        return False
    stops = {id for id, *_ in context.history.reflog(ref)}
    between = context.history.commits("--first-parent", f"{holder.id}..{commit.id}")[:-1]
    return bool(stops) and stops.isdisjoint(each.id for each in (holder, *between))
