"""What sync reads and writes in a store. Only sync may give rows another machine's ids, or move a line."""

from __future__ import annotations

import time
from collections.abc import Iterable

from overtrace.store.sqlite.database import Row

from .checkpoints import Checkpoint
from .store import Store
from .traces import OPEN, THROWAWAY, Trace


def stamps(store: Store) -> list[Row]:
    """For each trace that is shared: its uid, and values of which one changes whenever the trace does."""
    return store.db.rows(
        """WITH latest AS (
            SELECT trace, max(a.n) AS n FROM amended a JOIN checkpoints c ON c.n = checkpoint GROUP BY trace)
        SELECT uid, state, closed, base, head,
            (SELECT group_concat(holder, char(10)) FROM holds WHERE trace = t.n),
            (SELECT min(step) FROM checkpoints WHERE trace = t.n),
            max(head, ifnull((SELECT max(n) FROM checkpoints WHERE trace = t.n AND step IS NULL), 0)),
            ifnull(latest.n, 0)
        FROM traces t LEFT JOIN latest ON latest.trace = t.n WHERE kind != ? ORDER BY t.n""",
        THROWAWAY,
    )


def changed_since(store: Store, trace: Trace, last: int, newest: int, amendment: int) -> list[Checkpoint]:
    """Its checkpoints up to number `last` that are newer than `newest`, or were amended after `amendment`."""
    is_changed = "c.n > ? OR c.n IN (SELECT checkpoint FROM amended WHERE n > ?)"
    condition = f"trace = ? AND c.n <= ? AND ({is_changed}) ORDER BY c.n"
    return store.checkpoints.where(condition, trace.n, last, newest, amendment)


def pruned_uids(store: Store) -> list[str]:
    """Traces that went whole, and have not been received again."""
    query = "SELECT uid FROM pruned WHERE step IS NULL AND uid NOT IN (SELECT uid FROM traces)"
    return [uid for (uid,) in store.db.rows(query)]


def add_trace(store: Store, uid: str, name: str, kind: str, created: int) -> int:
    """A copy of another machine's trace. It has no checkpoints until `set_line`."""
    n = store.db.run(
        "INSERT INTO traces (uid, name, kind, state, worktree, created) VALUES (?, ?, ?, ?, '', ?)",
        *(uid, name, kind, OPEN, created),
    )
    store.db.run("INSERT INTO copies VALUES (?)", n)
    return n


def mark_received(store: Store, checkpoints: Iterable[Checkpoint]) -> None:
    store.db.run_many("INSERT INTO received VALUES (?)", [(each.n,) for each in checkpoints])


def last_step(store: Store, trace: int) -> int | None:
    step: int | None = store.db.value("SELECT max(step) FROM checkpoints WHERE trace = ?", trace)
    return step


def set_line(store: Store, trace: int, base: int, head: int) -> None:
    store.db.run("UPDATE traces SET base = ?, head = ? WHERE n = ?", base, head, trace)


def set_state(store: Store, trace: int, state: str, closed: int | None) -> None:
    store.db.run("UPDATE traces SET state = ?, closed = ? WHERE n = ?", state, closed, trace)


def set_uid(store: Store, trace: Trace, uid: str) -> None:
    store.db.run("UPDATE traces SET uid = ?, created = ? WHERE n = ?", uid, time.time_ns(), trace.n)


def set_id(store: Store, checkpoint: Checkpoint, id: bytes) -> None:
    store.db.run("UPDATE checkpoints SET id = ? WHERE n = ?", id, checkpoint.n)


def set_tree(store: Store, checkpoint: Checkpoint, tree: bytes) -> None:
    store.db.run("UPDATE checkpoints SET tree = ?, paths = NULL WHERE n = ?", tree, checkpoint.n)


def set_base(store: Store, checkpoint: Checkpoint, base: int | None) -> None:
    store.db.run("UPDATE checkpoints SET base = ? WHERE n = ?", base, checkpoint.n)


def take_back(store: Store, trace: Trace, checkpoint: int) -> None:
    """Delete the one checkpoint that was appended since `trace` was read."""
    store.db.run("DELETE FROM checkpoints WHERE n = ?", checkpoint)
    store.db.run("DELETE FROM annotations WHERE checkpoint = ?", checkpoint)
    store.db.run("UPDATE traces SET head = ? WHERE n = ?", trace.head, trace.n)
