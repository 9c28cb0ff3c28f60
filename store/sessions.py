"""What hooks remember between the events of an agent's session."""

from __future__ import annotations

import json
from typing import NamedTuple

from .store import Store
from .traces import Trace

# A call that is refused or interrupted never reports its end.
_MOST_CALLS = 32
_KEPT_NANOSECONDS = 30 * 86400 * 10**9


class Session(NamedTuple):
    id: str
    prompt: str
    # When its last event was handled.
    seen: int
    # When each tool call that is still running began.
    calls: dict[str, int]


def find(store: Store, trace: Trace, id: str) -> Session | None:
    row = store.db.row("SELECT prompt, seen, calls FROM sessions WHERE trace = ? AND id = ?", trace.n, id)
    return Session(id, row[0], row[1], json.loads(row[2])) if row else None


def save(store: Store, trace: Trace, session: Session) -> None:
    calls = json.dumps(dict(list(session.calls.items())[-_MOST_CALLS:]))
    store.db.run("INSERT OR REPLACE INTO sessions VALUES (?, ?, ?, ?, ?)", trace.n, *session[:3], calls)


def forget_old(store: Store, now: int) -> None:
    store.db.run("DELETE FROM sessions WHERE seen < ?", now - _KEPT_NANOSECONDS)
