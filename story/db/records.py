"""Keep and fetch the structures of model.py as records of the library."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple, TypeVar

import msgspec

from overtrace.story.types import Binding, Call, Link, Note, Redaction, Story

from .database import Body, Library

Item = Story | Note | Link | Binding | Call | Redaction
_T = TypeVar("_T", bound=Item)

KINDS: dict[str, type[Item]] = {
    kind.__name__.lower(): kind for kind in (Story, Note, Link, Binding, Call, Redaction)
}


class Place(NamedTuple):
    key: str
    owner: str
    settled: bool = False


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


def save(library: Library, item: Item, version: int | None = None) -> None:
    key, owner, settled = place(item)
    library.put(type(item).__name__.lower(), key, owner, msgspec.json.encode(item).decode(), settled, version)


def typed(kind: type[_T], bodies: Iterable[Body]) -> list[_T]:
    return [msgspec.convert(body, kind) for body in bodies]


def load_story(library: Library, id: str) -> Story:
    return msgspec.convert(library.get("story", id), Story)


def stories_in(library: Library, state: str, since: float = 0) -> list[Story]:
    """Newest first."""
    rows = library.db.rows(
        "SELECT id FROM stories WHERE state = ? AND time >= ? ORDER BY -time", state, since
    )
    return [load_story(library, id) for (id,) in rows]


def stories_from(library: Library, origin: str) -> list[Story]:
    return typed(Story, library.owned_by("story", origin))


def waiting_notes(library: Library) -> list[Note]:
    return typed(Note, library.owned_by("note", ""))
