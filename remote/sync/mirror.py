"""A local copy of a remote's facts and indexes, and reading objects through it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec

from overtrace.remote.errors import Stale
from overtrace.remote.format.log import Log, Position, Remote, fetch_index
from overtrace.remote.format.packs import Slot, unpack
from overtrace.remote.format.records import Facts, Pack, Record, is_snapshot
from overtrace.store.content.objects import Objects
from overtrace.store.sqlite.database import Database

FORMAT = 2

# Pieces this close are read as one, since the bytes between cost less than a second range.
_GAP = 256
_ATTEMPTS = 3


class Fact(NamedTuple):
    theirs: bytes | None
    agreed: bytes | None


class Mirror:
    """It holds nothing that exists nowhere else. Any process may refresh it; sync alone moves `agreed`."""

    def __init__(self, folder: Path, remote: Remote) -> None:
        self.remote = remote
        self.db = Database(folder / "mirror.db", Path(__file__).with_name("mirror.sql"), FORMAT)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.db.close()
        self.remote.close()

    def note(self, key: str, default: Any = None) -> Any:
        value = self.db.value("SELECT value FROM notes WHERE key = ?", key)
        return default if value is None else msgspec.msgpack.decode(value)

    def set_note(self, key: str, value: object) -> None:
        if value is None:
            self.db.run("DELETE FROM notes WHERE key = ?", key)
        else:
            self.db.run("INSERT OR REPLACE INTO notes VALUES (?, ?)", key, msgspec.msgpack.encode(value))

    @property
    def position(self) -> Position:
        return Position(*self.note("position", ()))

    @property
    def epoch(self) -> int:
        """The number of the newest snapshot."""
        return int(self.note("epoch", 0))

    def refresh(self) -> set[int]:
        """Catch up with the remote, in one request if nothing is new. Returns the records' numbers."""
        for _ in range(_ATTEMPTS - 1):
            try:
                return self._refresh()
            except Stale:
                continue
        return self._refresh()

    def unmerged(self, prefix: str) -> list[str]:
        """The scopes in which the remote has changed since they were last merged."""
        query = "SELECT DISTINCT scope FROM facts INDEXED BY facts_to_merge WHERE theirs IS NOT agreed"
        return [scope for (scope,) in self.db.rows(query) if scope.startswith(prefix)]

    def facts(self, scope: str, prefix: str = "") -> dict[str, Fact]:
        query = "SELECT key, theirs, agreed FROM facts WHERE scope = ? AND key >= ? AND key < ?"
        return {key: Fact(*rest) for key, *rest in self.db.rows(query, scope, prefix, prefix + "\U0010ffff")}

    def changed_facts(self, scope: str) -> dict[str, Fact]:
        query = """SELECT key, theirs, agreed FROM facts INDEXED BY facts_to_merge
            WHERE scope = ? AND theirs IS NOT agreed"""
        return {key: Fact(*rest) for key, *rest in self.db.rows(query, scope)}

    def fact(self, scope: str, key: str) -> Fact:
        row = self.db.row("SELECT theirs, agreed FROM facts WHERE scope = ? AND key = ?", scope, key)
        return Fact(*row) if row else Fact(None, None)

    def all_facts(self) -> dict[str, Facts]:
        found: dict[str, Facts] = defaultdict(dict)
        for scope, key, value in self.db.each("SELECT scope, key, theirs FROM facts WHERE theirs NOT NULL"):
            found[scope][key] = value
        return dict(found)

    def agree(self, scope: str, facts: Mapping[str, bytes | None]) -> None:
        with self.db.transaction():
            self._set("agreed", scope, facts)

    def packs(self) -> list[Pack]:
        return [
            Pack(*row) for row in self.db.rows("SELECT name, count, size, index_hash FROM packs ORDER BY n")
        ]

    def size(self, id: bytes) -> int | None:
        """The size of an object, if the remote has it."""
        size: int | None = self.db.value("SELECT size FROM objects WHERE id = ?", id)
        return size

    def ids_by_pack(self) -> dict[str, list[bytes]]:
        found = defaultdict(list)
        for name, id in self.db.each("SELECT name, id FROM objects JOIN packs ON n = pack"):
            found[name].append(id)
        return found

    def read(self, ids: Iterable[bytes], local: Objects) -> Iterator[tuple[bytes, bytes, bytes | None]]:
        """Those of these objects that the store or the remote has: id, bytes, and the base of a delta."""
        absent = []
        for id in ids:
            if id in local:
                yield id, local.get(id), None
            else:
                absent.append(id)
        yield from ((slot.id, data, slot.base) for slot, data in self.download(absent, local))

    def download(self, ids: Iterable[bytes], local: Objects) -> Iterator[tuple[Slot, bytes]]:
        """Those of these objects that the remote has, each checked against its hash."""
        wanted: dict[tuple[int, str], dict[bytes, Slot]] = defaultdict(dict)
        query = (
            "SELECT n, name, o.size, start, length, base FROM objects o JOIN packs ON n = pack WHERE id = ?"
        )
        for id in ids:
            if row := self.db.row(query, id):
                wanted[row[:2]][id] = Slot(id, *row[2:])
        for (n, name), slots in sorted(wanted.items()):
            needed = self._with_bases(n, slots, local)
            bases = {slot.base for slot in needed}
            unpacked: dict[bytes, bytes] = {}
            for slot, frame in zip(needed, self._frames(name, needed), strict=True):
                base = slot.base and (unpacked[slot.base] if slot.base in unpacked else local.get(slot.base))
                data = unpack(slot, frame, base)
                if slot.id in bases:
                    unpacked[slot.id] = data
                if slot.id in slots:
                    yield slot, data

    def _with_bases(self, pack: int, slots: Mapping[bytes, Slot], local: Objects) -> list[Slot]:
        """With the chain of each delta, as far back as an object that the store has, in the pack's order."""
        needed = dict(slots)
        for slot in slots.values():
            while slot.base and slot.base not in needed and slot.base not in local:
                query = "SELECT id, size, start, length, base FROM objects WHERE id = ? AND pack = ?"
                row = self.db.row(query, slot.base, pack)
                if row is None:  # another process has refreshed the mirror
                    raise Stale
                slot = needed[row[0]] = Slot(*row)
        return sorted(needed.values(), key=lambda slot: slot.start)

    def _frames(self, name: str, slots: Sequence[Slot]) -> Iterator[bytes]:
        runs: list[list[Slot]] = []
        for slot in slots:
            if runs and slot.start - runs[-1][-1].start - runs[-1][-1].length <= _GAP:
                runs[-1].append(slot)
            else:
                runs.append([slot])
        ranges = [(run[0].start, run[-1].start + run[-1].length - run[0].start) for run in runs]
        for run, piece in zip(runs, self.remote.read_pack(name, ranges), strict=True):
            for slot in run:
                start = slot.start - run[0].start
                yield piece[start : start + slot.length]

    def _refresh(self) -> set[int]:
        before = self.position
        log = self.remote.read_log(before)
        if log is None:
            # Another log stands in its place, so all that was agreed must be sent again.
            with self.db.transaction():
                self.db.run("DELETE FROM facts; DELETE FROM objects; DELETE FROM packs; DELETE FROM notes")
            raise Stale
        if log:
            self._apply(before, log)
        return {number for number, _ in log}

    def _apply(self, before: Position, log: Log) -> None:
        records = [Record.decode(data) for _, data in log]
        packs = {pack.name: pack for record in records for pack in record.packs}
        known = {pack.name for pack in self.packs()}
        indexes = {pack: fetch_index(self.remote, pack) for pack in packs.values() if pack.name not in known}
        with self.db.transaction():
            if self.position != before:  # another process was quicker
                raise Stale
            if is_snapshot(log[0][1]):
                self.db.run("UPDATE facts SET theirs = NULL; DELETE FROM facts WHERE agreed IS NULL")
                self.db.run_many("DELETE FROM packs WHERE name = ?", ((name,) for name in known - set(packs)))
                self.db.run("DELETE FROM objects WHERE pack NOT IN (SELECT n FROM packs)")
                self.set_note("epoch", log[0][0])
            rows = []
            for pack, slots in indexes.items():
                n = self.db.run("INSERT INTO packs VALUES (NULL, ?, ?, ?, ?)", *msgspec.structs.astuple(pack))
                rows += [(id, n, *place) for id, *place in slots]
            # In the order of the key, each page of the table is written once.
            rows.sort(key=itemgetter(0))
            self.db.run_many("INSERT INTO objects VALUES (?, ?, ?, ?, ?, ?)", rows)
            for record in records:
                for scope, facts in record.facts.items():
                    self._set("theirs", scope, facts)
            self.set_note("position", Position.of(*log[-1]))

    def _set(self, column: str, scope: str, facts: Mapping[str, bytes | None]) -> None:
        self.db.run_many(
            f"""INSERT INTO facts (scope, key, {column}) VALUES (?, ?, ?)
            ON CONFLICT DO UPDATE SET {column} = ?3""",
            ((scope, key, value) for key, value in facts.items()),
        )
        self.db.run_many(
            "DELETE FROM facts WHERE scope = ? AND key = ? AND theirs IS NULL AND agreed IS NULL",
            ((scope, key) for key, value in facts.items() if value is None),
        )


class RemoteObjects(Objects):
    """Reads what the remote holds without storing it, from the store where that has the same object."""

    def __init__(self, mirror: Mirror, local: Objects) -> None:
        self.mirror = mirror
        self.local = local

    def get(self, id: bytes) -> bytes:
        for _, data, _ in self.mirror.read([id], self.local):
            return data
        raise Stale(f"object {id.hex()[:12]} is missing from the remote")
