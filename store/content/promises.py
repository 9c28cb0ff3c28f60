"""Content that only a remote holds. A mere copy of a trace may lack it; work done here never does.

Any machine may prune the remote at any time, so whatever builds on a received trace first fetches the rest.
"""

from __future__ import annotations

from collections.abc import Iterable

from overtrace.store.errors import OvertraceError
from overtrace.store.store import Store
from overtrace.store.traces import Trace

from .trees import EMPTY


def is_copy(store: Store, trace: Trace) -> bool:
    """Whether it was received, and may lack content. Sync keeps every other trace whole."""
    return store.db.row("SELECT 1 FROM copies WHERE trace = ?", trace.n) is not None


def make_whole(store: Store, trace: Trace, most: int | None = None) -> None:
    """Fetch what any checkpoint of a copy lacks, unless that is more than `most` bytes."""
    checkpoints = "SELECT n, tree, attached FROM checkpoints WHERE trace = ? ORDER BY n"
    while is_copy(store, trace):
        rows = store.db.rows(checkpoints, trace.n)
        lacking = _lacking(store, [tree for _, tree, _ in rows], None)
        lacking |= _lacking(store, [attached for _, _, attached in rows if attached], EMPTY)
        if most is not None and sum(lacking.values()) > most:
            return
        _fetch(store, lacking)
        with store.db.transaction(durable=True):
            if store.db.rows(checkpoints, trace.n) == rows:  # or else a sync has brought more
                store.db.run("DELETE FROM copies WHERE trace = ?", trace.n)


def add(store: Store, promised: Iterable[tuple[bytes, int, bytes | None]]) -> None:
    """Each is an object's id, its size, and the COMMIT:PATH at which git may have it."""
    store.db.run_many("INSERT OR IGNORE INTO promised VALUES (NULL, ?, ?, ?)", promised)


def starting_at(store: Store, id: bytes, limit: int) -> list[tuple[bytes, int, bytes | None]]:
    """This promise, and those that were added after it."""
    query = "SELECT id, size, source FROM promised WHERE n >= (SELECT n FROM promised WHERE id = ?) LIMIT ?"
    return store.db.rows(query, id, limit)


def forget_source(store: Store, source: bytes | None) -> None:
    store.db.run("UPDATE promised SET source = NULL WHERE source = ?", source)


def remove(store: Store, ids: Iterable[bytes]) -> None:
    store.db.run_many("DELETE FROM promised WHERE id = ?", [(id,) for id in ids])


def fetch_trees(store: Store, roots: Iterable[bytes], whole: bytes | None = None) -> None:
    """Fetch what these trees lack. `whole` is a similar tree that lacks nothing."""
    _fetch(store, _lacking(store, roots, whole))


def _lacking(store: Store, roots: Iterable[bytes], whole: bytes | None) -> dict[bytes, int]:
    """Sizes by id, in the order in which they were promised. Each tree costs what it changes."""
    if not store.has_promises():
        return {}
    before = whole or next(iter(store.worktrees.scanned_trees()), EMPTY)
    found = []
    seen = {before}
    for root in roots:
        waiting = [(before, root)]
        while waiting:
            old_folder, folder = waiting.pop()
            if folder in seen:
                continue
            seen.add(folder)
            for _, old, new in store.trees.differences(old_folder, folder):
                if new and new.is_folder:
                    waiting.append((old.id if old and old.is_folder else EMPTY, new.id))
                elif new:
                    for id in store.files.new_chunk_ids(old, new):
                        found += store.db.rows("SELECT n, id, size FROM promised WHERE id = ?", id)
        before = root
    return {id: size for _, id, size in sorted(found) if id not in store.objects}


def _fetch(store: Store, ids: Iterable[bytes]) -> None:
    try:
        for id in ids:
            if id not in store.objects:
                store.objects.get(id)
    except OvertraceError as error:
        error.message = f"this needs received files that are not downloaded yet: {error.message}"
        raise
