"""What an agent's hook events say about its run."""

from __future__ import annotations

from overtrace.agents.hook_events import AFTER, ASK, BEFORE, PROMPT, STOP, Event
from overtrace.ops.core.repo import Repo
from overtrace.store.runs import WAITING, WORKING, Runs

from .runs import RUN_VARIABLE

_STATES = {PROMPT: WORKING, BEFORE: WORKING, AFTER: WORKING, ASK: WAITING, STOP: WAITING}


def note_event(repo: Repo, event: Event) -> None:
    """The start and the end of a session say neither, and leave it to the terminal."""
    state = _STATES.get(event.kind)
    with Runs(repo.home) as runs:
        runs.update(repo.environ[RUN_VARIABLE], state=state or WORKING, event=state and event.kind)
