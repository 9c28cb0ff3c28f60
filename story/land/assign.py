"""Decide which stories landed in which commits: on request, on the main branch, and after a rewrite."""

from __future__ import annotations

from collections.abc import Iterator

from overtrace.story.context import StoryContext
from overtrace.story.db import queries, records
from overtrace.story.db.index import stories_with_marks
from overtrace.story.evidence.commits import Commit, Span
from overtrace.story.evidence.diffs import leaving_out, marks_of
from overtrace.story.evidence.draft import draft_trace, story_of_commits
from overtrace.story.types import Story

from .bind import bind, bind_story, trace_of
from .search import all_marks, held_by, landed_earlier, locate, own_part, rank

# How long a question waits for the lock.
FOLLOW_SECONDS = 5


def land(context: StoryContext, span: Span, chosen: Story | None = None) -> list[Story]:
    """The stories of these commits: `chosen`, those whose code they hold, and a new one for the rest."""
    with context.lock():
        bound = records.stories_bound_to(context.database, (commit.id for commit in span.commits))
        stories = [story for story in bound if not chosen or story.id != chosen.id]
        # A long range gathers stories that each landed in its own time, and that stay as they are.
        is_one_landing = len(stories) == 1 or len(span.tip.parents) > 1 or len(span.commits) == 1
        as_they_are = set() if is_one_landing else {story.id for story in bound}
        stories += [chosen] if chosen else []
        others = [each for each in _sharing(context, span, stories) if _may_move(context, each, span.tip)]
        stories += held_by(span.diff, others, stories)
        stories = [_fresh(context, story) for story in stories]
        claimed = all_marks(stories)
        rest = leaving_out(span.diff, claimed)
        for story in (each for each in stories if each.id not in as_they_are):
            own = own_part(story, span.diff, claimed)
            if _is_copied(context, story, span):
                bind(context, story, span.commits)
            elif story.state == "landed" and landed_earlier(context, story, span):
                continue  # these are only the last of its commits
            elif own or story.state != "landed" or not span.diff:
                bind_story(context, story, span, own or rest)
        unclaimed = {path: each for path, each in rest.items() if all(path not in s.paths for s in stories)}
        if not stories or 2 * len(marks_of(unclaimed)) > len(marks_of(span.diff)):
            stories.append(bind_story(context, story_of_commits(context, span, unclaimed), span, unclaimed))
        return sorted(stories, key=lambda story: -len(story.marks))


def land_arrivals(context: StoryContext) -> list[Story]:
    """Land each draft whose code has reached the main branch."""
    landed = []
    with context.lock():
        drafts = [story for story in records.stories_in(context.database, "draft") if story.marks]
        located = [(story, span) for story in drafts if (span := _arrival(context, story))]
        # Of rival traces that wrote much the same, the one that fits best takes the lines.
        located.sort(key=lambda each: rank(each[0], each[1].diff), reverse=True)
        for story, span in located:
            others = records.stories_bound_to(context.database, (commit.id for commit in span.commits))
            if held_by(span.diff, [story], others):
                story = _fresh(context, story)
                claimed = all_marks([*others, *(each for each, other in located if other.tip == span.tip)])
                landed.append(bind_story(context, story, span, own_part(story, span.diff, claimed)))
    return landed


def follow(context: StoryContext, id: str, commit: str, path: str) -> bool:
    """Whether a commit holds a story's code, after an amend, a rebase or a squash. If so, the story moves.

    A question is waiting on this, so it raises `Busy` rather than sit out a long draft.
    """
    with context.lock(FOLLOW_SECONDS):
        story = records.load_story(context.database, id)
        found = context.history.commit(commit)
        if story.state == "draft" and context.is_on_main(commit):
            land_arrivals(context)
        elif found and _may_move(context, story, found):
            span = locate(context, story, "HEAD", [path], "--no-merges")
            if span and found in span.commits:
                if story.state == "draft":
                    return True
                _move(context, story, span)
        return id in queries.bound_to(context.database, commit)


def _arrival(context: StoryContext, story: Story) -> Span | None:
    spans = (locate(context, story, branch, [], "--first-parent") for branch in context.main_branches)
    return next(filter(None, spans), None)


def _fresh(context: StoryContext, story: Story) -> Story:
    """Tests can be run and transcripts can grow with no new checkpoint, so a draft is read once more."""
    trace = trace_of(context, story) if story.state == "draft" and story.id not in context.written else None
    return (trace and draft_trace(context, trace)) or story


def _move(context: StoryContext, story: Story, span: Span) -> None:
    if _is_copied(context, story, span):
        bind(context, story, span.commits)
        return
    others = [each for each in _sharing(context, span, [story]) if each.state == "landed"]
    claimed = all_marks(held_by(span.diff, others, [story]))
    bind_story(context, story, span, own_part(story, span.diff, claimed))


def _sharing(context: StoryContext, span: Span, known: list[Story]) -> Iterator[Story]:
    """The other stories that have some of these commits' lines."""
    ids = stories_with_marks(context.database, marks_of(span.diff), list(span.diff))
    return records.load_stories(context.database, (id for id in ids if all(id != each.id for each in known)))


def _is_copied(context: StoryContext, story: Story, span: Span) -> bool:
    """A backport may well differ, and leaves the story as it is on the main branch."""
    is_elsewhere = all(commit.id != story.commit for commit in span.commits)
    return story.commit is not None and is_elsewhere and context.is_on_main(story.commit)


def _may_move(context: StoryContext, story: Story, commit: Commit) -> bool:
    """A rewritten commit replaces the story's own. One that comes after it merely has the same lines."""
    if story.state == "discarded" or commit.time < int(story.since):
        return False
    pair = (story.commit, commit.id)
    return story.commit is None or context.worktree.merge_base(story.commit, commit.id) not in pair
