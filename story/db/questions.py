"""Which agents' sessions have changed files, and whether each has been asked about that work."""

from __future__ import annotations

import json
import time
from typing import Literal, NamedTuple

from .database import StoryDatabase

_KEPT_SECONDS = 30 * 86400
_MOST_FILES = 200


class Question(NamedTuple):
    session: str
    # The uid of the trace that the session works in.
    trace: str
    # What the work started from. Once that moves, the work has landed and the next piece begins.
    base: str
    began: float
    files: list[str]
    state: Literal["due", "asked", "answered"] = "due"


def find(database: StoryDatabase, session: str, trace: str) -> Question | None:
    return _first(database, "session = ? AND trace = ?", session, trace)


def awaiting_answer(database: StoryDatabase, trace: str) -> Question | None:
    """An answer does not say which session gives it, so it is taken to be the one that was last active."""
    return _first(database, "trace = ? AND state != 'answered' ORDER BY active DESC", trace)


def save(database: StoryDatabase, question: Question) -> None:
    now = time.time()
    row = (*question[:4], json.dumps(question.files[:_MOST_FILES]), question.state, now)
    with database.db.transaction():
        database.db.run("DELETE FROM questions WHERE active < ?", now - _KEPT_SECONDS)
        database.db.run("REPLACE INTO questions VALUES (?, ?, ?, ?, ?, ?, ?)", *row)


def forget(database: StoryDatabase, question: Question) -> None:
    database.db.run("DELETE FROM questions WHERE session = ? AND trace = ?", *question[:2])


def _first(database: StoryDatabase, condition: str, *values: str) -> Question | None:
    columns = "session, trace, base, began, files, state"
    row = database.db.row(f"SELECT {columns} FROM questions WHERE {condition}", *values)
    return Question(row[0], row[1], row[2], row[3], json.loads(row[4]), row[5]) if row else None
