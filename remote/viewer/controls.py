"""What the viewer can do and know only beside a real repository. A server has none of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from overtrace.store.errors import OvertraceError
from overtrace.store.runs import WAITING, Run
from overtrace.store.traces import Trace
from overtrace.story.db.database import StoryDatabase

from .commands import Action, Command


class Activity(NamedTuple):
    """What is going on in a trace."""

    # Those that are live, or else the last one.
    runs: Sequence[Run] = ()
    # Each preview's port in the trace, and its address.
    previews: Sequence[tuple[int, str]] = ()
    # The same for all the attempts of one `run --attempts`.
    batch: str | None = None
    # The last that was not a test, which is the one that `compare` reports.
    last_run: Run | None = None
    has_output: bool = False

    @property
    def live(self) -> list[Run]:
        return [run for run in self.runs if not run.ended]

    @property
    def shown(self) -> Run | None:
        """The run that says most about it."""
        return next((run for run in self.runs if run.state == WAITING), self.runs[-1] if self.runs else None)


class Notice(NamedTuple):
    """What came of an action."""

    message: str
    lines: Sequence[str] = ()
    # The ways forward.
    commands: Sequence[Command] = ()
    # A trace to link to.
    trace: str = ""
    error: OvertraceError | None = None


class Controls(Protocol):
    """Each method is called in a worker thread, and may block."""

    def perform(self, action: Action) -> Notice:
        """A refusal is a notice too."""

    def activity(self) -> Mapping[int, Activity]:
        """By trace. It is read once a second."""

    def conflicts(self, traces: Sequence[Trace]) -> Mapping[str, Sequence[str]]:
        """By name, the paths at which accepting each would conflict with the worktree."""

    def uncaptured(self, trace: Trace) -> Mapping[str, str]:
        """What it wrote that no checkpoint holds, each with the reason."""

    def output(self, trace: Trace) -> str:
        """What its newest detached run has printed."""

    def blame(
        self, database: StoryDatabase, path: bytes, content: bytes, first: int, last: int
    ) -> Mapping[str, Sequence[int]]:
        """The numbers of the lines in that range that each story is behind."""
