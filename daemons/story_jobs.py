"""What the sidecar does. Each function is a kind of job, and takes that job's fields."""

from __future__ import annotations

from overtrace.ops.core.repo import Repo
from overtrace.ops.stories.context import open_context
from overtrace.store import units
from overtrace.store.queries import lookup
from overtrace.store.traces import WORKTREE
from overtrace.story.context import HOLDER
from overtrace.story.db import records
from overtrace.story.evidence import draft as drafting
from overtrace.story.land import assign
from overtrace.story.llm.writer import rewrite


def draft(repo: Repo, trace: int) -> None:
    found = repo.store.traces.get(trace)
    recording = units.recording(repo.store, found) if found.kind == WORKTREE else None
    if recording and recording.unit:
        found = repo.store.traces.get(recording.unit)
    with open_context(repo, found) as context:
        if found.kind == WORKTREE:
            assign.land_arrivals(context)  # or the new draft would replace one that has been committed
            drafting.draft_checkout(context)
        else:
            drafting.draft_trace(context, found)
            assign.land_arrivals(context)


def sweep(repo: Repo) -> None:
    """Git has moved: land whatever has reached the main branch."""
    with open_context(repo) as context:
        # Work from another machine is that machine's to tell, unless it has been mounted here.
        drafting.draft_stale(context, lookup.held_or_local(repo.store, HOLDER))
        assign.land_arrivals(context)


def commit(repo: Repo, commit: str) -> None:
    sweep(repo)
    with open_context(repo) as context:
        if context.is_on_main(commit):
            assign.land(context, context.history.span(commit))
        else:
            drafting.draft_checkout(context, with_uncommitted=False)


def model(repo: Repo, id: str) -> None:
    with open_context(repo) as context:
        if records.load_story(context.database, id).writer == "default":
            rewrite(context, id, repo.settings, repo.home)
