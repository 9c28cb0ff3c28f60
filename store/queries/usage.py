"""What stores and traces hold, and how much disk that takes."""

from __future__ import annotations

import logging
import os
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from overtrace.store.content.objects import BY_ID
from overtrace.store.diff.trees import changes
from overtrace.store.errors import Damaged, DiskFull
from overtrace.store.sqlite.database_files import read_only
from overtrace.store.store import Store
from overtrace.store.traces import OPEN, OVERLAY

_log = logging.getLogger(__name__)


class Summary(NamedTuple):
    open_traces: list[str]
    checkpoints: int
    # The time of the newest checkpoint.
    updated: int | None
    # Where its worktrees last were, the main one first.
    roots: list[str]


def summarise(folder: Path) -> Summary:
    """Reads a store of any format, and changes nothing. Raises `Damaged`."""
    with read_only(folder / "store.db") as connection:
        if not connection.pragma("user_version"):
            return Summary([], 0, None, [])
        names = connection.execute("SELECT name FROM traces WHERE state = ? AND kind = ?", (OPEN, OVERLAY))
        open_traces = [str(name) for (name,) in names]
        roots = [
            os.fsdecode(root) for (root,) in connection.execute("SELECT root FROM worktrees ORDER BY key")
        ]
        checkpoints, updated = connection.execute("SELECT count(*), max(time) FROM checkpoints").get
    return Summary(open_traces, checkpoints, updated, roots)


def history_sizes(store: Store, traces: Collection[int]) -> dict[int, int]:
    """The stored bytes of every file version that each of these traces has brought in, present or deleted.

    Content that two traces share counts for both. Only checkpoints that are new since the last call are read.
    """
    query = """SELECT n, head, ifnull(counted, 0), ifnull(bytes, 0)
        FROM traces LEFT JOIN history_sizes ON trace = n"""
    sizes, updates = {}, []
    for trace, head, counted, size in store.db.rows(query):
        if trace in traces:
            sizes[trace] = size + (_added(store, trace, counted, head) if head > counted else 0)
            updates += [(trace, head, sizes[trace])] if head > counted else []
    try:
        if updates:
            with store.db.transaction():
                save = "INSERT OR REPLACE INTO history_sizes SELECT n, ?2, ?3 FROM traces WHERE n = ?1"
                store.db.run_many(save, updates)
    except DiskFull as error:  # which is just when someone asks what takes the space
        _log.info("sizes are not saved: %s", error.message)
    return sizes


def _added(store: Store, trace: int, after: int, until: int) -> int:
    steps = """SELECT p.tree, c.tree FROM checkpoints c JOIN checkpoints p ON p.n = c.parent
        WHERE c.trace = ? AND c.step > 0 AND c.n > ? AND c.n <= ? ORDER BY c.step"""
    chunks: set[bytes] = set()
    for before, tree in store.db.rows(steps, trace, after, until):
        try:
            for _, old, new in changes(store.trees, before, tree):
                chunks |= store.files.new_chunk_ids(old, new)
        except Damaged as error:
            _log.warning("a checkpoint's size is left out: %s", error.message)
    stored = f"""SELECT length(data) + ifnull((SELECT length FROM extents WHERE object = n), 0)
        FROM objects WHERE {BY_ID}"""
    return sum(store.db.value(stored, id) or 0 for id in chunks)
