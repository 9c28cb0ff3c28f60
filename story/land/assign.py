"""Decide which stories landed in which commits: on request, on the main branch, and after a rewrite."""

from __future__ import annotations

from overtrace.story.context import Desk
from overtrace.story.db import queries, records
from overtrace.story.evidence.commits import Commit, Span
from overtrace.story.evidence.diffs import leaving_out, marks_of
from overtrace.story.evidence.draft import draft_trace, story_of_commits
from overtrace.story.types import Story

from .bind import bind, settle, trace_of
from .blame import stories_with_marks
from .search import all_marks, held_by, landed_earlier, locate, own_part, rank

# How long a question waits for its turn.
FOLLOW_SECONDS = 5


def land(desk: Desk, span: Span, chosen: Story | None = None) -> list[Story]:
    """The stories of these commits: `chosen`, those whose code they hold, and a new one for the rest."""
    library = desk.library
    with desk.turn():
        bound = dict.fromkeys(id for commit in span.commits for id in queries.bound_to(library, commit.id))
        stories = [records.load_story(library, id) for id in bound if not chosen or id != chosen.id]
        # A long range gathers stories that each landed in its own time, and that stay as they are.
        is_one_landing = len(stories) == 1 or len(span.tip.parents) > 1 or len(span.commits) == 1
        as_they_are = set() if is_one_landing else set(bound)
        stories += [chosen] if chosen else []
        sharing = stories_with_marks(library, marks_of(span.diff), list(span.diff))
        others = [records.load_story(library, id) for id in sharing if all(id != each.id for each in stories)]
        stories += held_by(span.diff, [each for each in others if _may_move(desk, each, span.tip)], stories)
        stories = [_fresh(desk, story) for story in stories]
        claimed = all_marks(stories)
        rest = leaving_out(span.diff, claimed)
        for story in (each for each in stories if each.id not in as_they_are):
            own = own_part(story, span.diff, claimed)
            if _is_copied(desk, story, span):
                bind(desk, story, span.commits)
            elif story.state == "landed" and landed_earlier(desk, story, span):
                continue  # these are only the last of its commits
            elif own or story.state != "landed" or not span.diff:
                settle(desk, story, span, own or rest)
        unclaimed = {path: each for path, each in rest.items() if all(path not in s.paths for s in stories)}
        if not stories or 2 * len(marks_of(unclaimed)) > len(marks_of(span.diff)):
            stories.append(settle(desk, story_of_commits(desk, span, unclaimed), span, unclaimed))
        return sorted(stories, key=lambda story: -len(story.marks))


def land_arrivals(desk: Desk) -> list[Story]:
    """Land each draft whose code has reached the main branch."""
    landed = []
    with desk.turn():
        drafts = [story for story in records.stories_in(desk.library, "draft") if story.marks]
        located = [(story, span) for story in drafts if (span := _arrival(desk, story))]
        # Of rival traces that wrote much the same, the one that fits best takes the lines.
        located.sort(key=lambda each: rank(each[0], each[1].diff), reverse=True)
        for story, span in located:
            bound = {id for commit in span.commits for id in queries.bound_to(desk.library, commit.id)}
            others = [records.load_story(desk.library, id) for id in bound]
            if held_by(span.diff, [story], others):
                story = _fresh(desk, story)
                claimed = all_marks([*others, *(each for each, other in located if other.tip == span.tip)])
                landed.append(settle(desk, story, span, own_part(story, span.diff, claimed)))
    return landed


def follow(desk: Desk, id: str, commit: str, path: str) -> bool:
    """Whether a commit holds a story's code, after an amend, a rebase or a squash. If so, the story moves.

    A question is waiting on this, so it raises `Busy` rather than sit out a long draft.
    """
    with desk.turn(FOLLOW_SECONDS):
        story = records.load_story(desk.library, id)
        found = desk.history.commit(commit)
        if story.state == "draft" and desk.is_on_main(commit):
            land_arrivals(desk)
        elif found and _may_move(desk, story, found):
            span = locate(desk, story, "HEAD", [path], "--no-merges")
            if span and found in span.commits:
                if story.state == "draft":
                    return True
                _move(desk, story, span)
        return id in queries.bound_to(desk.library, commit)


def _arrival(desk: Desk, story: Story) -> Span | None:
    spans = (locate(desk, story, branch, [], "--first-parent") for branch in desk.main_branches)
    return next(filter(None, spans), None)


def _fresh(desk: Desk, story: Story) -> Story:
    """Tests can be run and transcripts can grow with no new checkpoint, so a draft is read once more."""
    trace = trace_of(desk, story) if story.state == "draft" and story.id not in desk.written else None
    return (trace and draft_trace(desk, trace)) or story


def _move(desk: Desk, story: Story, span: Span) -> None:
    if _is_copied(desk, story, span):
        bind(desk, story, span.commits)
        return
    sharing = stories_with_marks(desk.library, marks_of(span.diff), list(span.diff))
    others = [records.load_story(desk.library, id) for id in sharing if id != story.id]
    claimed = all_marks(held_by(span.diff, [each for each in others if each.state == "landed"], [story]))
    settle(desk, story, span, own_part(story, span.diff, claimed))


def _is_copied(desk: Desk, story: Story, span: Span) -> bool:
    """A backport may well differ, and leaves the story as it is on the main branch."""
    is_elsewhere = all(commit.id != story.commit for commit in span.commits)
    return story.commit is not None and is_elsewhere and desk.is_on_main(story.commit)


def _may_move(desk: Desk, story: Story, commit: Commit) -> bool:
    """A rewritten commit replaces the story's own. One that comes after it merely has the same lines."""
    if story.state == "discarded" or commit.time < int(story.since):
        return False
    pair = (story.commit, commit.id)
    return story.commit is None or desk.history.merge_base(story.commit, commit.id) not in pair
