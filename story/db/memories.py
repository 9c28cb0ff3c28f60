"""The index of each memory's newest change. `story.memory` says what the bodies mean."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from .database import StoryDatabase

_CURRENT = """SELECT (SELECT body FROM records WHERE kind = 'memory' AND key = change) FROM memories
    WHERE ref = ? AND is_deleted <= ? AND {} ORDER BY updated DESC, folder"""


def containing(database: StoryDatabase, ref: str, with_deleted: bool, words: Sequence[str]) -> list[Any]:
    """The newest change of each memory that contains all of these words. Newest first."""
    condition = "NOT EXISTS (SELECT 1 FROM json_each(?) WHERE NOT instr(searchable, value))"
    return _current(database, condition, ref, with_deleted, json.dumps(words))


def with_id(database: StoryDatabase, ref: str, with_deleted: bool, id: str) -> list[Any]:
    return _current(database, "id = ?", ref, with_deleted, id)


def in_folder(database: StoryDatabase, ref: str, with_deleted: bool, folder: str) -> list[Any]:
    return _current(database, "folder = ?", ref, with_deleted, folder)


def changes(database: StoryDatabase, ref: str, folder: str | None) -> list[Any]:
    """Those to one memory, or to all."""
    if folder is None:
        return database.where("memory", "owner > ? AND owner < ?", f"{ref} ", f"{ref}!")
    return database.owned_by("memory", f"{ref} {folder}")


def last_change(database: StoryDatabase, ref: str, folder: str) -> Any:
    body = database.db.value(
        """SELECT body FROM records WHERE kind = 'memory' AND owner = ?
        ORDER BY json_extract(body, '$.order') DESC, key DESC LIMIT 1""",
        f"{ref} {folder}",
    )
    return json.loads(body) if body else None


def set_current(database: StoryDatabase, ref: str, folder: str, columns: Sequence[object] = ()) -> None:
    """`columns` are those that follow `folder` in the table. With none, the memory has been purged."""
    database.db.run("DELETE FROM memories WHERE ref = ? AND folder = ?", ref, folder)
    if columns:
        database.db.run("INSERT INTO memories VALUES (?, ?, ?, ?, ?, ?, ?, ?)", ref, folder, *columns)


def _current(database: StoryDatabase, condition: str, *values: object) -> list[Any]:
    return [json.loads(body) for (body,) in database.db.rows(_CURRENT.format(condition), *values)]
