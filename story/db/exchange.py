"""Stories and memory as records that can be merged in any order, any number of times.

Of two records with one key, the greater `(version, body)` wins, and nothing is ever deleted. So whoever
carries them needs to understand nothing else. Every body was scrubbed before it was stored.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from overtrace.store.errors import Damaged
from overtrace.story.memory import store
from overtrace.story.types import Redaction, Story

from . import records, redaction
from .database import StoryDatabase

LARGEST_RECORD = 16 << 20


class Record(NamedTuple):
    key: str
    version: int
    body: bytes


def position(database: StoryDatabase) -> int:
    """A number that grows with every change, imported ones included."""
    return database.db.value("SELECT max(seq) FROM records") or 0


def export_records(database: StoryDatabase, after: int = 0) -> Iterator[Record]:
    """The present copy of each record that has changed since `position` was `after`."""
    rows = database.db.each("SELECT kind, key, version, body FROM records WHERE seq > ? ORDER BY seq", after)
    return (Record(f"{kind}/{key}", version, body.encode()) for kind, key, version, body in rows)


def import_records(database: StoryDatabase, received: Iterable[Record]) -> int:
    """Merge records, all or none. Returns how many were news, and raises `Damaged` for a malformed one."""
    news = []
    with database.db.transaction():
        for record in received:
            kind, _, key = record.key.partition("/")
            try:
                if len(record.body) > LARGEST_RECORD or not 0 <= record.version < 1 << 60:
                    raise ValueError("it is too large")
                if (record.version, record.body.decode()) > database.stored(kind, key):
                    news.append(_store(database, kind, key, record))
            except (ValueError, msgspec.MsgspecError, RecursionError) as error:
                raise Damaged(
                    f"the received record {record.key[:80]!r} is malformed: {error}",
                    "check that both sides run the same version of overtrace",
                ) from None
        redaction.apply(database, [item for item in news if isinstance(item, Story | Redaction)])
    if any(isinstance(item, Redaction) for item in news):
        redaction.wipe(database)
    return len(news)


def _store(database: StoryDatabase, kind: str, key: str, record: Record) -> object:
    if kind == "memory":
        change = msgspec.json.decode(record.body, type=store.Change)
        store.check_change(change)
        if key == change["id"]:
            store.store_change(database, change, record.version)
            return change
    elif kind in records.KINDS:
        item: records.Item = msgspec.json.decode(record.body, type=records.KINDS[kind])
        place = records.place(item)
        if key == place.key:
            body = msgspec.to_builtins(item)
            if isinstance(item, Story) and "rules" not in msgspec.json.decode(record.body):
                del body["rules"], body["last_code_edit"]  # it must stay known as a story of the first rules
            database.put(kind, key, place.owner, msgspec.json.encode(body).decode(), version=record.version)
            return item
    raise ValueError("its key does not fit its body")
