"""From lines and paths to stories, and what the hook has already shown. It is on the quick path."""

from __future__ import annotations

import json
import time
from collections import Counter
from collections.abc import Iterable, Sequence

from .database import StoryDatabase

# A line that more stories than this have added, such as `return None`, points to none of them.
COMMON = 4
MOST_CANDIDATES = 20
# After this long, a session has probably had its context compacted, and is told again.
_REMEMBERED_SECONDS = 3600


def stories_with_marks(database: StoryDatabase, marks: Iterable[int], paths: Sequence[str]) -> list[str]:
    """The stories that have most of these marks. For stories of other files, only rare marks count."""
    listed = json.dumps(list(marks))
    rows = database.db.rows(
        f"""SELECT story, mark FROM json_each(?1), story_marks WHERE mark = value AND NOT EXISTS (
                SELECT 1 FROM story_marks WHERE mark = value LIMIT 1 OFFSET {COMMON})
            UNION SELECT story, mark FROM json_each(?1) CROSS JOIN story_marks ON mark = value
            WHERE story IN (SELECT story FROM json_each(?2) CROSS JOIN story_paths p ON p.path = value)""",
        *(listed, json.dumps(paths)),
    )
    best = Counter(story for story, _ in rows).most_common(MOST_CANDIDATES)
    return [database.db.value("SELECT id FROM stories WHERE n = ?", n) for n, _ in best]


def marks_held(database: StoryDatabase, id: str, marks: Iterable[int]) -> set[int]:
    rows = database.db.rows(
        """SELECT mark FROM json_each(?) CROSS JOIN story_marks
        ON mark = value AND story = (SELECT n FROM stories WHERE id = ?)""",
        *(json.dumps(list(marks)), id),
    )
    return {each for (each,) in rows}


def has_path(database: StoryDatabase, id: str, paths: list[str]) -> bool:
    query = """SELECT 1 FROM json_each(?) CROSS JOIN story_paths p
        ON p.path = value AND story = (SELECT n FROM stories WHERE id = ?)"""
    return bool(database.db.row(query, json.dumps(paths), id))


def state_of(database: StoryDatabase, id: str) -> str:
    return str(database.db.value("SELECT state FROM stories WHERE id = ?", id))


def is_ruled_out(database: StoryDatabase, commit: str | None, id: str) -> bool:
    """Whether this commit has been searched for this story before, in vain."""
    return bool(database.db.row("SELECT 1 FROM strangers WHERE commit_id = ? AND story = ?", commit, id))


def rule_out(database: StoryDatabase, commit: str, id: str) -> None:
    database.db.run("INSERT OR IGNORE INTO strangers VALUES (?, ?)", commit, id)


def shown_to(database: StoryDatabase, session: str) -> set[str]:
    since = time.time() - _REMEMBERED_SECONDS
    rows = database.db.rows("SELECT story FROM briefings WHERE session = ? AND time > ?", session, since)
    return {id for (id,) in rows}


def add_shown(database: StoryDatabase, session: str, ids: Iterable[str]) -> None:
    now = time.time()
    with database.db.transaction():
        database.db.run("DELETE FROM briefings WHERE time < ?", now - _REMEMBERED_SECONDS)
        database.db.run_many("REPLACE INTO briefings VALUES (?, ?, ?)", ((session, id, now) for id in ids))
