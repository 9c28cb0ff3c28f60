"""Decide whether a run waits for the user, from its agent's hooks and its terminal."""

from __future__ import annotations

from collections.abc import Callable

from overtrace.agents.hook_events import ASK, STOP
from overtrace.store.runs import WAITING, WORKING

QUIET_SECONDS = 2.0
# No hook fires when the user interrupts an agent, or when Cursor asks. A busy agent animates its screen.
QUIET_AGENT_SECONDS = 15.0
# No hook fires when a question is answered either, so output that goes on this long after a key says so.
BUSY_SECONDS = 1.5
_LONGEST_GAP = 0.6


class WaitDetector:
    def __init__(self, now: float) -> None:
        self._last_output = self._busy_since = now
        self._last_input = float("-inf")
        self._event: str | None = None
        self._event_time = now

    def decide(
        self,
        now: float,
        state: str,
        event: str | None,
        has_input: bool,
        has_output: bool,
        is_read: Callable[[], bool],
    ) -> tuple[str, str | None]:
        """The run's state, and the hook event that still holds. `is_read` is costly, so it is asked last."""
        if event != self._event:
            self._event, self._event_time = event, now
        if has_input or (has_output and now - self._last_output > _LONGEST_GAP):
            self._busy_since = now
        if has_input:
            self._last_input = now
        if has_output:
            self._last_output = now
        quiet = now - max(self._last_output, self._event_time)
        is_busy = has_output and now - self._busy_since >= BUSY_SECONDS
        if event in (ASK, STOP):
            is_answered = self._last_input > self._event_time and is_busy
            return (WORKING, None) if is_answered else (WAITING, event)
        if event:
            return (WAITING, None) if quiet >= QUIET_AGENT_SECONDS and is_read() else (WORKING, event)
        if state == WORKING:
            return WAITING if quiet >= QUIET_SECONDS and is_read() else WORKING, None
        # The echo of typing is no work, nor is a screen that is drawn again.
        return WORKING if is_busy or not is_read() else WAITING, None
