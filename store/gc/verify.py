"""Prove a store sound: SQLite's own structures, every object's hash, and every reference."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from pathlib import Path

from overtrace.store.content.trees import Entry, join
from overtrace.store.errors import Damaged
from overtrace.store.sqlite.database_files import read_only
from overtrace.store.store import Store

from .references import Ref, children, tables_naming

_NO_CHECKPOINT = "NOT IN (SELECT n FROM checkpoints)"
# Each query lists the rows that break one rule.
_RULES = {
    "trace {} has no base or no head": f"""SELECT name FROM traces
        WHERE ifnull(base, 0) {_NO_CHECKPOINT} OR ifnull(head, 0) {_NO_CHECKPOINT}""",
    "the head of trace {} is not its newest checkpoint": """SELECT name FROM traces t WHERE head IS NOT
        (SELECT n FROM checkpoints WHERE trace = t.n AND step NOT NULL ORDER BY step DESC LIMIT 1)""",
    "checkpoint {} has lost its parent or its base": f"""SELECT lower(hex(id)) FROM checkpoints
        WHERE parent {_NO_CHECKPOINT} OR base {_NO_CHECKPOINT}""",
    "checkpoint {} has lost its command": """SELECT lower(hex(id)) FROM checkpoints
        WHERE command NOT NULL AND command NOT IN (SELECT n FROM commands)""",
}


def sqlite_problems(store: Store) -> list[str]:
    return [f"SQLite: {text}" for (text,) in store.db.rows("PRAGMA integrity_check") if text != "ok"]


def file_problems(database: Path) -> list[str]:
    """What SQLite finds wrong with any database, of any format."""
    try:
        with read_only(database) as connection:
            found = connection.execute("PRAGMA integrity_check").fetchall()
    except Damaged as error:
        return [error.message]
    return [f"{database}: {text!s}" for (text,) in found if text != "ok"]


def row_problems(store: Store) -> list[str]:
    found = [rule.format(name) for rule, query in _RULES.items() for (name,) in store.db.rows(query)]
    for column in ("trace", "checkpoint"):
        for table in tables_naming(store, column):
            orphans = f"{column} NOT NULL AND {column} NOT IN (SELECT n FROM {column}s)"
            if number := store.db.value(f"SELECT count(*) FROM {table} WHERE {orphans}"):
                found.append(f"{number} rows of {table} belong to a {column} that does not exist")
    return found


class Verifier:
    """Rehashes every object, and then says which references lead to damage. Keep pruning out meanwhile."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.objects = 0
        # What is wrong with each object that is itself at fault.
        self.damaged: dict[bytes, str] = {}
        self._is_sound: dict[Ref, bool] = {}
        self._rehash()

    def is_sound(self, root: Ref) -> bool:
        """Whether the object and everything under it can be read."""
        known = self._is_sound
        stack = [(root, self._children(root))] if root not in known else []
        while stack:
            ref, waiting = stack[-1]
            while waiting and known.get(waiting[-1]) is not None:
                known[ref] &= known[waiting.pop()]
            if waiting:
                stack.append((waiting[-1], self._children(waiting[-1])))
            else:
                stack.pop()
        return known[root]

    def losses(self, tree: bytes, seen: set[bytes]) -> Iterator[tuple[bytes, Entry]]:
        """The files and folders that cannot be read in an unsound tree. Folders in `seen` are passed over."""
        stack = [(b"", Entry(0o40000, 0, tree))]
        while stack:
            path, entry = stack.pop()
            if not entry.is_folder or entry.id in self.damaged:
                yield path, entry
            elif entry.id not in seen:
                seen.add(entry.id)
                inside = self.store.trees.get(entry.id).items()
                stack += [(join(path, name), e) for name, e in inside if not self.is_sound(Ref.of(e))]

    def _rehash(self) -> None:
        store = self.store
        store.objects.drop_cache()
        last = 0
        # In the order of writing, so that a delta's base has just been read.
        while rows := store.db.rows("SELECT n, id FROM objects WHERE n > ? ORDER BY n LIMIT 1000", last):
            last = rows[-1][0]
            for _, id in rows:
                self.objects += 1
                try:
                    store.objects.get(id)
                except Damaged as error:
                    self.damaged[id] = error.message

    def _children(self, ref: Ref) -> list[Ref]:
        """Also records whether the object itself is sound."""
        found: list[Ref] = []
        if not ref.is_empty and ref.id not in self.damaged:
            size = self.store.objects.size(ref.id)
            name = f"object {ref.id.hex()[:12]}"
            if size is None:
                if not (ref.is_leaf and self.store.db.row("SELECT 1 FROM promised WHERE id = ?", ref.id)):
                    self.damaged[ref.id] = f"{name} is missing from the store"
            elif ref.is_leaf and size != ref.size:
                self.damaged[ref.id] = f"{name} has another size than its folder gives"
            else:
                try:
                    found = children(self.store, ref)
                except (Damaged, struct.error):
                    self.damaged[ref.id] = f"{name} is not a well-formed {ref.kind.value} object"
        self._is_sound[ref] = ref.is_empty or ref.id not in self.damaged
        return found
