"""Find traces and checkpoints by what they are, for code outside the store."""

from __future__ import annotations

from overtrace.store.checkpoints import Checkpoint
from overtrace.store.store import Store
from overtrace.store.traces import OPEN, WORKTREE, Trace


def held_or_local(store: Store, holder: str) -> list[Trace]:
    """The traces that `holder` holds, and the open ones that were mounted or recorded on this machine."""
    is_held = "n IN (SELECT trace FROM holds WHERE holder = ?)"
    is_local = "n IN (SELECT trace FROM layers UNION SELECT unit FROM recordings)"
    return store.traces.where(f"{is_held} OR state = ? AND {is_local}", holder, OPEN)


def at_step(store: Store, trace: int, step: int) -> Checkpoint | None:
    return store.checkpoints.first("trace = ? AND step = ?", trace, step)


def between(store: Store, trace: int, after: int, before: int | None) -> list[Checkpoint]:
    """The checkpoints between two steps, oldest first."""
    return store.checkpoints.where("trace = ? AND step > ? AND step < ? ORDER BY step", trace, after, before)


def count_before(store: Store, trace: int, step: int | None) -> int:
    return int(store.db.value("SELECT count(*) FROM checkpoints WHERE trace = ? AND step < ?", trace, step))


def last_before(store: Store, trace: int, time: int) -> Checkpoint | None:
    return store.checkpoints.first("trace = ? AND step >= 0 AND time < ? ORDER BY step DESC", trace, time)


def has_accept(store: Store, trace: Trace) -> bool:
    return store.checkpoints.first("trace = ? AND cause = 'accept'", trace.n) is not None


def next_in_worktree(store: Store, worktree: str | None, after: int) -> Checkpoint | None:
    """The first checkpoint of a worktree's own trace after a time."""
    own = "trace IN (SELECT n FROM traces WHERE kind = ? AND worktree = ?)"
    return store.checkpoints.first(f"{own} AND time > ? ORDER BY time", WORKTREE, worktree, after)
