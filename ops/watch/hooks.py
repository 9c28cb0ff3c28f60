"""Turn an agent's hook events into labelled checkpoints."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import takewhile
from typing import Any, TypedDict

from overtrace.agents.hook_events import (
    AFTER,
    ASK,
    BEFORE,
    END,
    REPORT_TOOLS,
    STOP,
    WORKTREE_KINDS,
    Event,
    answer,
    read_event,
)
from overtrace.ops.core import live
from overtrace.ops.core.repo import Repo
from overtrace.ops.core.sandboxed import sandboxed
from overtrace.store import sessions, units
from overtrace.store.checkpoints import Checkpoint
from overtrace.store.errors import OvertraceError, Usage
from overtrace.store.sessions import Session
from overtrace.store.traces import WORKTREE, Trace
from overtrace.store.wording import printable
from overtrace.system.log import ignoring

from . import asking
from .comment_delivery import comments_for

MAX_PROMPT = 2000
_MAX_COMMAND = 500
# How far back a tool call is taken to reach when nothing tells when it began.
_UNKNOWN_CALL_NANOSECONDS = 30 * 10**9
# The other causes are overtrace's own operations.
_WRITTEN = ("edit", "partial", "git")
_READING_TOOLS = ("Read", "read_file", "Grep")


class HookData(TypedDict):
    trace: str
    # The checkpoints that this event labelled, oldest first.
    labelled: list[str]
    # Text for the agent's model to read.
    context: str


@sandboxed("event")
def hook(repo: Repo, event: Mapping[str, Any]) -> HookData:
    """Record one event of an agent. `event` holds the fields of `hook_events.Event`."""
    happened = Event(**event)
    if repo.confined_to is None and happened.kind not in (STOP, END):
        from .service import watch_for_hooks

        with ignoring(OvertraceError, OSError):  # hooks work without it, only more slowly
            watch_for_hooks(repo)
    return record_event(repo, happened, partial(live.flush, repo))


@sandboxed("agent payload")
def answer_hook(repo: Repo, agent: str, payload: str) -> str | None:
    """Like `hook`, from the agent's own JSON to what the hook prints. None if it needs the `hook` command."""
    event = read_event(agent, os.fsencode(payload))
    if event is None:
        return ""
    if event.kind in WORKTREE_KINDS:
        return None
    return answer(event, hook(repo, event._asdict())["context"]).decode()


def record_event(repo: Repo, event: Event, flush: Callable[[Trace], Trace]) -> HookData:
    """`flush` brings the trace up to date. A watcher has a quicker way to do that."""
    store = repo.store
    arrived = time.time_ns()
    # An agent's tools write where it stands, whatever $OVERTRACE_TRACE says.
    name = repo.current_name() if repo.is_mount or repo.confined_to else WORKTREE
    trace = repo.trace(name)
    if "OVERTRACE_RUN" in repo.environ:
        from overtrace.ops.supervise.agent_state import note_event

        note_event(repo, event)
    if event.kind == ASK:
        return {"trace": trace.name, "labelled": [], "context": ""}
    known = sessions.find(store, trace, event.session)
    # A session that announces itself has changed nothing yet. One that is first heard of later may have.
    has_worked = event.kind == AFTER or _is_whole_turn(event)
    if not has_worked:
        trace = flush(trace)
    if known is None and event.session and trace.kind == WORKTREE:
        units.start_automatic(store, trace, f"{event.agent}-{event.session[-8:]}")
    if has_worked:
        trace = flush(trace)
    prompt = _scrubbed(repo, event.prompt, MAX_PROMPT)
    with store.db.transaction():
        # Read again, since the hooks of parallel tool calls run at the same time.
        session = sessions.find(store, trace, event.session)
        if session is None:
            sessions.forget_old(store, arrived)
            # Nothing tells when its work began, so it can claim the newest checkpoint at most.
            recently = arrived - _UNKNOWN_CALL_NANOSECONDS
            session = Session(event.session, "", max(recently, store.traces.head(trace).time), {})
        session = session._replace(prompt=prompt or session.prompt)
        labelled = _work_of(repo, trace, event, session, arrived) if has_worked else []
        for checkpoint in labelled:
            store.checkpoints.annotate(checkpoint, {**_labels(event), "prompt": session.prompt})
        now, began = time.time_ns(), session.calls.get(event.call)
        if event.kind == BEFORE:
            session.calls[event.call] = now
        elif event.kind == AFTER:
            session.calls.pop(event.call, None)
        sessions.save(store, trace, session._replace(seen=now))
    if event.kind == AFTER and event.command:
        from overtrace.agents.test_commands import results_of

        has_changed_files = any(map(store.checkpoints.paths, labelled))
        is_ours = partial(_is_in_repository, repo)
        during = _changed_since(repo, trace, began) if began else ()
        results = results_of(event.command, event.status, event.output, is_ours, has_changed_files, during)
        # Most commands change and test nothing, and need not wait for the search for secrets.
        command = _scrubbed(repo, event.command, _MAX_COMMAND) if labelled or results else ""
        with store.db.transaction():
            for checkpoint in labelled:
                store.checkpoints.annotate(checkpoint, {"command": command})
            if results:
                store.checkpoints.annotate(store.traces.head(trace), {**results, "tests.command": command})
    changed = [printable(os.fsdecode(path)) for each in labelled for path in store.checkpoints.paths(each)]
    context = comments_for(store, trace, event)
    context += asking.question_for(repo, trace, event, changed) + _tell_story(repo, trace, event)
    return {"trace": trace.name, "labelled": [each.id for each in reversed(labelled)], "context": context}


def _tell_story(repo: Repo, trace: Trace, event: Event) -> str:
    """Before an edit, the story of the lines. When the agent stops, the sidecar drafts that of its work."""
    if event.kind == STOP:
        from overtrace.ops.stories import queue

        queue.draft(repo, trace)
    elif event.kind == BEFORE and event.tool in REPORT_TOOLS:
        return (
            "overtrace asked for this report." if event.agent == "claude" and asking.is_wanted(repo) else ""
        )
    elif event.kind == BEFORE and event.paths and event.tool not in _READING_TOOLS:
        from .briefing import before_edit

        return before_edit(repo, trace, event.session, event.paths, event.replaced)
    return ""


def _is_whole_turn(event: Event) -> bool:
    """Codex's `notify` comes once, after all the tool calls of a turn."""
    return event.kind == STOP and event.name == "agent-turn-complete"


def _work_of(repo: Repo, trace: Trace, event: Event, session: Session, arrived: int) -> list[Checkpoint]:
    """The checkpoints since the call began that nobody has claimed, newest first."""
    checkpoints = repo.store.checkpoints
    since = event.began or session.calls.get(event.call, session.seen)
    recent = takewhile(lambda checkpoint: checkpoint.time >= since, checkpoints.line(trace.n))
    unclaimed = [
        checkpoint
        for checkpoint in recent
        # A base holds the call's work only if this very hook was the first to capture the worktree.
        if (checkpoint.cause in _WRITTEN or (checkpoint.cause == "base" and checkpoint.time > arrived))
        and "agent" not in checkpoints.annotations(checkpoint)
    ]
    # While a tool edits one file, the user or a parallel call may be editing another.
    named = set()
    for path in event.paths:
        with suppress(Usage):
            named.add(repo.path(path))
    touching = [each for each in unclaimed if not named.isdisjoint(checkpoints.paths(each))] if named else []
    return touching or unclaimed


def _changed_since(repo: Repo, trace: Trace, began: int) -> Iterator[str]:
    """By anyone, such as the user or a parallel call."""
    from overtrace.store.diff.trees import changed_files

    store = repo.store
    if before := next((each for each in store.checkpoints.line(trace.n) if each.time < began), None):
        yield from map(os.fsdecode, changed_files(store.trees, before.tree, store.traces.head(trace).tree))


def _is_in_repository(repo: Repo, path: str) -> bool:
    try:
        repo.path(path)
    except Usage:
        return False
    return True


def _labels(event: Event) -> dict[str, str]:
    return {
        "agent": event.agent,
        "session": event.session,
        "tool": event.tool,
        "model": event.model,
        "transcript": event.transcript,
    }


def _scrubbed(repo: Repo, text: str, limit: int) -> str:
    """Scrubbed before it is cut, since half a secret is no longer recognised."""
    if not text:
        return ""
    from overtrace.ops.core.scrubbing import scrubber_for

    return scrubber_for(repo).shorten(text, limit)
