"""Delete traces and checkpoints. Each step is short, and leaves a sound store."""

from __future__ import annotations

import json
import time
from collections.abc import Sequence

from overtrace.store.checkpoints import Checkpoint
from overtrace.store.store import Store
from overtrace.store.traces import Trace

from .references import tables_naming

BATCH = 2000

_LISTED = "(SELECT value FROM json_each(?1))"


def drop_checkpoints(store: Store, numbers: Sequence[int]) -> None:
    """What came after one of them loses its parent, and what was based on one becomes its own base."""
    listed = json.dumps(list(numbers))
    with store.db.transaction():
        store.db.run(f"DELETE FROM checkpoints WHERE n IN {_LISTED}", listed)
        for table in tables_naming(store, "checkpoint"):
            store.db.run(f"DELETE FROM {table} WHERE checkpoint IN {_LISTED}", listed)
        for column in ("parent", "base"):
            store.db.run(f"UPDATE checkpoints SET {column} = NULL WHERE {column} IN {_LISTED}", listed)


def drop_oldest(store: Store, trace: Trace, before: int) -> bool:
    """Drop a batch of the checkpoints before a step, but no base. Returns whether there were any."""
    oldest = "SELECT n FROM checkpoints WHERE trace = ? AND step < ? AND base NOT NULL ORDER BY step LIMIT ?"
    with store.db.transaction():
        numbers = [n for (n,) in store.db.rows(oldest, trace.n, before, BATCH)]
        drop_checkpoints(store, numbers)
    return bool(numbers)


def drop_trace(store: Store, trace: Trace) -> None:
    """Delete all its rows. Its objects stay until the next sweep."""
    with store.db.transaction():
        empty_trace(store, trace)
        store.db.run("DELETE FROM traces WHERE n = ?", trace.n)


def empty_trace(store: Store, trace: Trace) -> None:
    """Delete all its rows but its own. Call it in a transaction that gives it a checkpoint, or drops it."""
    drop_checkpoints(
        store, [n for (n,) in store.db.rows("SELECT n FROM checkpoints WHERE trace = ?", trace.n)]
    )
    for table in tables_naming(store, "trace"):
        store.db.run(f"DELETE FROM {table} WHERE trace = ?", trace.n)


def start_at(store: Store, trace: Trace, first: Checkpoint) -> None:
    """Make a checkpoint of a worktree's trace its base, and drop those before it."""
    assert first.step is not None
    with store.db.transaction():
        store.db.run("UPDATE traces SET base = ? WHERE n = ?", first.n, trace.n)
        store.db.run("UPDATE checkpoints SET base = NULL WHERE n = ?", first.n)
        record(store, trace, first.step)
    rebase = (
        "UPDATE checkpoints SET base = ?1 WHERE trace = ?2 AND step BETWEEN ?3 AND ?3 + ?4 AND base != ?1"
    )
    head = store.traces.head(store.traces.get(trace.n))
    for step in range(first.step + 1, (head.step or 0) + 1, BATCH):
        store.db.run(rebase, first.n, trace.n, step, BATCH)
    while drop_oldest(store, trace, first.step):
        pass
    bases = "SELECT n FROM checkpoints WHERE trace = ? AND ifnull(step, -1) < ?"
    drop_checkpoints(store, [n for (n,) in store.db.rows(bases, trace.n, first.step)])


def record(store: Store, trace: Trace, step: int | None = None) -> None:
    """Note that the trace, or its line before `step`, went for good, so that sync does not bring it back."""
    store.db.run("INSERT OR REPLACE INTO pruned VALUES (?, ?, ?)", trace.uid, time.time_ns(), step)


def drop_unused_commands(store: Store) -> None:
    store.db.run(
        "DELETE FROM commands WHERE n NOT IN (SELECT command FROM checkpoints WHERE command NOT NULL)"
    )
