"""What refers to what. Checking and pruning both follow these references, so they cannot disagree."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from typing import NamedTuple

from overtrace.store.content.files import CHUNK
from overtrace.store.content.times import decode_times
from overtrace.store.content.trees import EMPTY, Entry, decode
from overtrace.store.store import Store


class Kind(enum.Enum):
    TREE = "tree"
    TIMES = "times"
    FILE = "file"


TREE, TIMES, FILE = Kind.TREE, Kind.TIMES, Kind.FILE


class Ref(NamedTuple):
    """An object, and how to read it. A file's size tells a chunk from a list of chunks."""

    kind: Kind
    id: bytes
    size: int = 0

    @classmethod
    def of(cls, entry: Entry) -> Ref:
        return cls(TREE, entry.id) if entry.is_folder else cls(FILE, entry.id, entry.size)

    @property
    def is_leaf(self) -> bool:
        return self.kind is FILE and self.size <= CHUNK

    @property
    def is_empty(self) -> bool:
        """An empty file or folder is read without its object, which need not be stored."""
        return self.id == EMPTY if self.kind is TREE else self.kind is FILE and self.size == 0


# Every column that names an object, besides those of checkpoints and layers.
ROOTS = (
    (TREE, "SELECT tree FROM stat_cache"),
    (TIMES, "SELECT times FROM stat_cache"),
)


def table_roots(store: Store) -> list[Ref]:
    return [Ref(kind, id) for kind, query in ROOTS for (id,) in store.db.rows(query) if id]


def checkpoint_roots(store: Store, after: int = 0) -> Iterator[tuple[int, Ref]]:
    """Each checkpoint's number with its trees. Oldest first, which reads deltas just after their bases."""
    page = "SELECT n, tree, attached FROM checkpoints WHERE n > ? ORDER BY n LIMIT 1000"
    while rows := store.db.rows(page, after):
        for after, *trees in rows:
            yield from ((after, Ref(TREE, id)) for id in trees if id)


def children(store: Store, ref: Ref) -> list[Ref]:
    """The objects that this one names. Raises `Damaged` if it cannot be read."""
    if ref.is_leaf or ref.is_empty:
        return []
    if ref.kind is TREE:
        return list(map(Ref.of, decode(store.objects.get(ref.id)).values()))
    if ref.kind is TIMES:
        return [Ref(TIMES, id) for id in decode_times(store.objects.get(ref.id))[1]]
    chunks = store.files.chunk_ids(Entry(0, ref.size, ref.id))
    return [Ref(FILE, id, min(CHUNK, ref.size - at * CHUNK)) for at, id in enumerate(chunks)]


def tables_naming(store: Store, column: str) -> list[str]:
    """The tables whose rows belong to a `trace` or to a `checkpoint`, by its number."""
    query = """SELECT t.name FROM sqlite_schema t, pragma_table_info(t.name) c
        WHERE t.type = 'table' AND c.name = ? AND c.type = 'INTEGER'"""
    return [name for (name,) in store.db.rows(query, column)]
