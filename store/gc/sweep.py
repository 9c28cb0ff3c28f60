"""Delete the objects that nothing refers to, while other processes go on writing.

The long part, marking, takes no lock. A writer can meanwhile come to use an object that was found dead,
because equal bytes are stored once. So each batch is deleted under the exclusive side of `Store.pinned`,
after marking whatever has been written since.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from overtrace.store.errors import Damaged
from overtrace.store.sqlite.database import BUSY_SECONDS, Busy
from overtrace.store.store import Store

from .references import Kind, Ref, checkpoint_roots, children

# What one hold of the lock may delete.
BATCH_OBJECTS = 4000
BATCH_BYTES = 32 << 20
# In seconds. Writers queue behind a process that waits for the lock, so it soon gives up and lets them pass.
_LOCK_WAIT = 0.02
_VACUUM_PAGES = 1000

Roots = Callable[[Store], Iterable[Ref]]


class _Row(NamedTuple):
    id: bytes
    base: int | None
    length: int


def sweep(store: Store, other_roots: Roots) -> int:
    """Returns how many objects went. Hold the `prune` lock."""
    store.objects.drop_cache()
    newest = _newest(store)
    marks = _Marks(store, other_roots)
    marks.update()
    listing = "SELECT n, id, base, length(data) FROM objects WHERE n <= ? ORDER BY n"
    dead = {n: _Row(id, *rest) for n, id, *rest in store.db.each(listing, newest) if id not in marks.live}
    bases = _detach(store, dead, newest)
    removed = 0
    # Newest first: a delta is always newer than its base, so no chain is ever broken.
    while dead:
        marks.update()
        with without_writers(store):
            marks.update()
            bases.update(base for (base,) in store.db.rows("SELECT base FROM objects WHERE n > ?", newest))
            batch = _next_batch(dead, marks.live, bases)
            with store.db.transaction():
                store.db.run_many("DELETE FROM objects WHERE n = ?", ((n,) for n in batch))
            newest = _newest(store)
        removed += len(batch)
        if dead:
            time.sleep(_LOCK_WAIT)
    _forget_promises(store, marks)
    store.segments.reclaim_all()
    store.objects.drop_cache()
    return removed


def shrink(store: Store) -> None:
    """Give free pages back to the filesystem, a few at a time."""
    store.segments.reclaim()
    for _ in range(0, store.db.value("PRAGMA freelist_count"), _VACUUM_PAGES):
        with store.db.transaction():
            store.db.run(f"PRAGMA incremental_vacuum({_VACUUM_PAGES})")
    store.db.empty_log(wait=10 * _LOCK_WAIT)


@contextmanager
def without_writers(store: Store) -> Iterator[None]:
    """Wait for a moment at which no process holds `Store.pinned`, and keep it so."""
    deadline = time.monotonic() + BUSY_SECONDS
    with ExitStack() as held:
        while True:
            try:
                held.enter_context(store.lock("objects", wait=_LOCK_WAIT))
                break
            except Busy:
                if time.monotonic() > deadline:
                    raise
                time.sleep(2 * _LOCK_WAIT)
        yield


class _Marks:
    def __init__(self, store: Store, other_roots: Roots) -> None:
        self.store = store
        self.other_roots = other_roots
        self.live: set[bytes] = set()
        # By kind, since a file can have the very bytes of a tree.
        self._followed: dict[Kind, set[bytes]] = {kind: set() for kind in Kind}
        self._checkpoint = 0

    def update(self) -> None:
        """Mark what has become reachable. It costs what has changed since the last time."""
        for n, root in checkpoint_roots(self.store, self._checkpoint):
            self._mark(root)
            self._checkpoint = n
        for root in self.other_roots(self.store):
            self._mark(root)

    def _mark(self, root: Ref) -> None:
        waiting = [root]
        while waiting:
            ref = waiting.pop()
            self.live.add(ref.id)
            if not ref.is_leaf and ref.id not in self._followed[ref.kind]:
                self._followed[ref.kind].add(ref.id)
                waiting += children(self.store, ref)


def _detach(store: Store, dead: dict[int, _Row], newest: int) -> set[int]:
    """Pack each live delta with a dead base against its nearest live ancestor. Returns bases that stay."""
    deltas = store.db.each("SELECT n, id, base FROM objects WHERE n <= ? AND base NOT NULL", newest)
    kept = set()
    for id, base in [(id, base) for n, id, base in deltas if base in dead and n not in dead]:
        ancestor = base
        while ancestor in dead:
            ancestor = dead[ancestor].base
        try:
            like = store.db.value("SELECT id FROM objects WHERE n = ?", ancestor)
            store.objects.rewrite(store.objects.get(id), like)
        except Damaged:
            kept.add(base)  # a repair may need it
    return kept


def _next_batch(dead: dict[int, _Row], live: set[bytes], bases: set[int]) -> list[int]:
    batch: list[int] = []
    size = 0
    while dead and len(batch) < BATCH_OBJECTS and size < BATCH_BYTES:
        n, row = dead.popitem()
        if row.id not in live and n not in bases:
            batch.append(n)
            size += row.length
        elif row.base:
            bases.add(row.base)
    return batch


def _forget_promises(store: Store, marks: _Marks) -> None:
    unused = [row for row in store.db.each("SELECT id FROM promised") if row[0] not in marks.live]
    for at in range(0, len(unused), BATCH_OBJECTS):
        with without_writers(store):
            marks.update()
            batch = [row for row in unused[at : at + BATCH_OBJECTS] if row[0] not in marks.live]
            with store.db.transaction():
                store.db.run_many("DELETE FROM promised WHERE id = ?", batch)


def _newest(store: Store) -> int:
    return store.db.value("SELECT max(n) FROM objects") or 0
