"""What stores and traces hold, and how much disk that takes."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from .database_files import read_only
from .traces import OPEN, OVERLAY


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
