"""The operation log: what each accept, discard, restore, apply, revert, merge, pull and undo took and wrote.

An operation adds one checkpoint to each trace that it changes, and each of those has a row here. The state
before it is that checkpoint's parent. Only overtrace writes these rows, whereas anyone can annotate.
"""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from typing import NamedTuple

from overtrace.store.sqlite.database import Database, Row

from .checkpoints import Checkpoint, Checkpoints
from .errors import NotFound, Usage

_ID_SIZE = 6
_SHORTEST_PREFIX = 4
_LOCAL = "checkpoint NOT IN (SELECT checkpoint FROM received)"


class Operation(NamedTuple):
    """One operation's part in one trace. schema.sql explains the fields."""

    id: str
    sources: Sequence[str] = ()
    undoes: str = ""
    state_before: str = ""
    worktree: str = ""
    branch: str = ""
    conflicts: Sequence[Sequence[str]] = ()
    created: Sequence[str] = ()
    removed: Sequence[str] = ()

    @classmethod
    def new(cls, *sources: Checkpoint, undoes: str = "") -> Operation:
        return cls(os.urandom(_ID_SIZE).hex(), [each.id for each in sources], undoes)


class Logged(NamedTuple):
    checkpoint: Checkpoint
    operation: Operation

    @property
    def kind(self) -> str:
        return self.checkpoint.cause


class Operations:
    def __init__(self, db: Database, checkpoints: Checkpoints) -> None:
        self.db = db
        self.checkpoints = checkpoints

    def add(self, checkpoint: Checkpoint, operation: Operation) -> None:
        """Call it in the transaction that adds the checkpoint. A row never changes."""
        values = (each if isinstance(each, str) else json.dumps(each) for each in operation)
        self.db.run(
            f"INSERT OR IGNORE INTO operations VALUES (?{', ?' * len(operation)})", checkpoint.n, *values
        )

    def at(self, checkpoint: Checkpoint) -> Operation | None:
        row = self.db.row("SELECT * FROM operations WHERE checkpoint = ?", checkpoint.n)
        return _operation(row) if row else None

    def of_trace(self, trace: int, until: int | None = None) -> list[Logged]:
        """Newest first, up to and including that step."""
        return self._where("trace = ? AND step <= ifnull(?, step)", trace, until)

    def of_traces(self, traces: Sequence[int], local: bool = False, limit: int = -1) -> list[Logged]:
        """Newest first. `local` leaves out what other machines did."""
        condition = f"trace IN (SELECT value FROM json_each(?)) AND {_LOCAL if local else 1}"
        return self._where(condition, json.dumps(list(traces)), limit=limit)

    def parts(self, id: str) -> list[Logged]:
        """An operation's rows, oldest first: those made on this machine, if it was made here."""
        return (self._where(f"o.id = ? AND {_LOCAL}", id) or self._where("o.id = ?", id))[::-1]

    def full_id(self, prefix: str) -> str:
        query = "SELECT DISTINCT id FROM operations WHERE id >= ?1 AND id < ?1 || 'g' LIMIT 20"
        is_id = len(prefix) >= _SHORTEST_PREFIX and prefix.isascii() and prefix.isalnum()
        found: list[str] = [id for (id,) in self.db.rows(query, prefix.lower())] if is_id else []
        if len(found) > 1:
            raise Usage(
                f"{prefix} names several operations", f"use one of: {', '.join(found)}", candidates=found
            )
        if not found:
            raise NotFound(f"no operation matches {prefix}", "`overtrace operations` lists them")
        return found[0]

    def has_conflicts(self) -> bool:
        """Whether any operation has written one."""
        return self.db.row("SELECT 1 FROM operations WHERE conflicts != '[]'") is not None

    def add_split(self, checkpoint: Checkpoint, other: str) -> None:
        """Note that another trace has this checkpoint, and those before it, under the id `other`."""
        self.db.run("INSERT OR REPLACE INTO splits VALUES (?, ?)", checkpoint.n, other)

    def split_at(self, checkpoint: Checkpoint) -> str:
        return self.db.value("SELECT other FROM splits WHERE checkpoint = ?", checkpoint.n) or ""

    def splits(self, trace: int) -> list[tuple[int, str]]:
        """The step of each, with the other trace's id for it."""
        query = "SELECT step, other FROM splits CROSS JOIN checkpoints ON n = checkpoint WHERE trace = ?"
        return [(step or 0, other) for step, other in self.db.rows(query, trace)]

    def _where(self, condition: str, *values: object, limit: int = -1) -> list[Logged]:
        # CROSS fixes the order: operations are few, and a trace can have a million checkpoints.
        query = f"""SELECT o.* FROM operations o CROSS JOIN checkpoints ON n = checkpoint
            WHERE {condition} ORDER BY checkpoint DESC LIMIT ?"""
        return [
            Logged(checkpoint, _operation(row))
            for row in self.db.rows(query, *values, limit)
            if (checkpoint := self.checkpoints.find(row[0]))
        ]


def originals(log: Sequence[Logged]) -> dict[str, tuple[str, bool]]:
    """For each id: the operation that a chain of undos leads back to, and whether this one does or redoes it.

    `log` is newest first.
    """
    found: dict[str, tuple[str, bool]] = {}
    for _, operation in reversed(log):
        original, does = found.get(operation.undoes, (operation.undoes, True))
        found[operation.id] = (original, not does) if original else (operation.id, True)
    return found


def undone(log: Sequence[Logged]) -> dict[str, str]:
    """The id of each operation whose effect is reversed now, with that of the undo. `log` is newest first."""
    chains = originals(log)
    newest = {original: (id, does) for id, (original, does) in chains.items()}
    return {id: newest[original][0] for id, (original, does) in chains.items() if does != newest[original][1]}


def _operation(row: Row) -> Operation:
    _, id, sources, undoes, state_before, worktree, branch, *lists = row
    return Operation(id, json.loads(sources), undoes, state_before, worktree, branch, *map(json.loads, lists))
