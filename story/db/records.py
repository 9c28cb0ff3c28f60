"""Keep and fetch the structures of `story.types` as records."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

import msgspec

from overtrace.story.types import Binding, Call, Link, Note, Redaction, Story

from . import queries
from .database import Body, StoryDatabase

Item = Story | Note | Link | Binding | Call | Redaction
_T = TypeVar("_T", bound=Item)

KINDS: dict[str, type[Item]] = {
    kind.__name__.lower(): kind for kind in (Story, Note, Link, Binding, Call, Redaction)
}


class Place(NamedTuple):
    key: str
    owner: str
    final: bool = False


def place(item: Item) -> Place:
    match item:
        case Story():
            return Place(item.id, item.origin, item.state == "landed")
        case Note():
            return Place(item.event.id, item.story or "", item.story is not None)
        case Link():
            return Place(f"{item.older} {item.newer}", item.newer, item.state != "proposed")
        case Binding():
            return Place(f"{item.commit} {item.story}", item.story)
        case Call():
            return Place(item.id, item.story, bool(item.outcome))
        case Redaction():
            return Place(f"{item.time} {item.path}", "")


def save(database: StoryDatabase, item: Item) -> None:
    key, owner, final = place(item)
    database.put(type(item).__name__.lower(), key, owner, msgspec.json.encode(item).decode(), final)


def typed(kind: type[_T], bodies: Iterable[Body]) -> list[_T]:
    return [msgspec.convert(body, kind) for body in bodies]


def load_story(database: StoryDatabase, id: str) -> Story:
    return msgspec.convert(database.get("story", id), Story)


def load_stories(database: StoryDatabase, ids: Iterable[str]) -> Iterator[Story]:
    return (load_story(database, id) for id in ids)


def stories_bound_to(database: StoryDatabase, commits: Iterable[str]) -> list[Story]:
    ids = dict.fromkeys(id for commit in commits for id in queries.bound_to(database, commit))
    return list(load_stories(database, ids))


def stories_in(database: StoryDatabase, state: str, since: float = 0) -> list[Story]:
    """Newest first."""
    rows = database.db.rows(
        "SELECT id FROM stories WHERE state = ? AND time >= ? ORDER BY -time", state, since
    )
    return [load_story(database, id) for (id,) in rows]


def stories_from(database: StoryDatabase, origin: str) -> list[Story]:
    return typed(Story, database.owned_by("story", origin))


def waiting_notes(database: StoryDatabase) -> list[Note]:
    return typed(Note, database.owned_by("note", ""))
