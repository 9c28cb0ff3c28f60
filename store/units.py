"""Units: stretches of a worktree's history, each a trace of its own.

While a unit records, each checkpoint of the worktree is copied to it. Copies share their trees, so they cost
a row each, and either trace can be pruned or synced without the other.
"""

from __future__ import annotations

import re
from itertools import count
from typing import NamedTuple

from .checkpoints import Checkpoint
from .store import Store
from .traces import DISCARDED, UNIT, WORKTREE, Trace


class Recording(NamedTuple):
    name: str
    is_automatic: bool
    # None until an automatic unit has a change to hold.
    unit: int | None


def recording(store: Store, worktree: Trace) -> Recording | None:
    row = store.db.row(
        """SELECT r.name, is_automatic, unit FROM recordings r LEFT JOIN traces ON n = unit
           WHERE trace = ? AND state IS NOT ?""",
        *(worktree.n, DISCARDED),
    )
    return Recording(*row) if row else None


def source(store: Store, unit: Trace) -> Trace | None:
    """The worktree's trace, if this unit is recording it."""
    n = store.db.value("SELECT trace FROM recordings WHERE unit = ?", unit.n)
    return store.traces.get(n) if n else None


def start(store: Store, worktree: Trace, name: str) -> Trace:
    """Record a unit that the user has named, in place of any other."""
    with store.db.transaction():
        unit = _create(store, worktree, name)
        store.db.run("INSERT OR REPLACE INTO recordings VALUES (?, ?, 0, ?)", worktree.n, name, unit.n)
    return unit


def start_automatic(store: Store, worktree: Trace, label: str) -> None:
    """Have the next change begin a unit named after `label`, unless one that the user named is recording."""
    with store.db.transaction():
        present = recording(store, worktree)
        if present is None or present.is_automatic:
            name = re.sub(r"[^\w.+-]+", "-", label).lstrip(".+-")[:70] or UNIT
            store.db.run("INSERT OR REPLACE INTO recordings VALUES (?, ?, 1, NULL)", worktree.n, name)


def finish(store: Store, worktree: Trace) -> None:
    store.db.run("DELETE FROM recordings WHERE trace = ?", worktree.n)


def append(store: Store, worktree: Trace, tree: bytes, cause: str, attached: bytes | None) -> Checkpoint:
    """Add a checkpoint to a worktree's trace, and to the unit that is recording it."""
    with store.db.transaction():
        worktree = store.traces.get(worktree.n)
        present = recording(store, worktree)
        unit = store.traces.get(present.unit) if present and present.unit else None
        if present and not unit and tree != store.traces.head(worktree).tree:
            unit = _create(store, worktree, _free_name(store, present.name))
            store.db.run("UPDATE recordings SET unit = ? WHERE trace = ?", unit.n, worktree.n)
        new = store.traces.append(worktree, tree, cause, attached=attached)
        if unit:
            copy = store.traces.append(unit, tree, cause, when=new.time, attached=attached)
            store.db.run("INSERT INTO unit_copies VALUES (?, ?)", new.n, copy.n)
    return new


def _create(store: Store, worktree: Trace, name: str) -> Trace:
    head = store.traces.head(worktree)
    labels = store.checkpoints.annotations(head)
    return store.traces.create(
        *(name, head.tree, worktree.worktree),
        kind=UNIT,
        parent=head,
        origin=store.checkpoints.origin(head),
        annotations={key: value for key, value in labels.items() if key.startswith("tests")},
        attached=head.attached,
    )


def _free_name(store: Store, stem: str) -> str:
    # Such names belong to worktrees' own traces.
    stem = f"{UNIT}-{stem}" if stem.lower().partition(".")[0] == WORKTREE else stem
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    return next(name for name in names if not store.traces.find(name))
