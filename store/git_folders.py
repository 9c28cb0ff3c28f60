"""Which checkpoint's git state each trace's private git folders hold."""

from __future__ import annotations

import json
from typing import NamedTuple

from .checkpoints import Checkpoint
from .store import Store
from .traces import Trace

# The causes of the checkpoints that change git's state alone.
COMMIT, GIT = "commit", "git"
# A folder of an attached tree. Its one entry is named after the newest commit that the trace has made.
NEWEST_COMMIT = b"commit"


class Mark(NamedTuple):
    """A checkout's git folder when it was last recorded."""

    fingerprint: str
    reflog_size: int
    # The hash of a state that no checkpoint has, and that is nobody's work either: it stands in for one that
    # this clone cannot reach, or that a trace from an older version lacks.
    stand_in: str = ""


class Recorded(NamedTuple):
    attached: bytes | None
    marks: dict[str, Mark]


def recorded(store: Store, trace: Trace) -> Recorded | None:
    row = store.db.row("SELECT attached, marks FROM git_folders WHERE trace = ?", trace.n)
    return Recorded(row[0], {path: Mark(*mark) for path, mark in json.loads(row[1]).items()}) if row else None


def set_recorded(store: Store, trace: Trace, now: Recorded) -> None:
    store.db.run(
        """INSERT INTO git_folders VALUES (?, ?, ?, 0)
        ON CONFLICT DO UPDATE SET attached = excluded.attached, marks = excluded.marks""",
        *(trace.n, now.attached, json.dumps(now.marks)),
    )


def set_in_use(store: Store, trace: Trace, is_in_use: bool) -> None:
    store.db.run("UPDATE git_folders SET is_in_use = ? WHERE trace = ?", is_in_use, trace.n)


def is_current(store: Store, trace: Trace, is_watched: bool = False) -> bool:
    """Whether the folders are known to hold the head's state. `is_watched`: the caller has seen no change."""
    query = """SELECT 1 FROM git_folders g JOIN traces t ON t.n = g.trace JOIN checkpoints c ON c.n = t.head
        WHERE g.trace = ? AND (? OR NOT is_in_use) AND g.attached IS c.attached"""
    return store.db.row(query, trace.n, is_watched) is not None


def set_attached(store: Store, checkpoint: Checkpoint, attached: bytes | None) -> None:
    store.db.run("UPDATE checkpoints SET attached = ? WHERE n = ?", attached, checkpoint.n)


def commit_made(store: Store, checkpoint: Checkpoint) -> str | None:
    """The commit that cut this checkpoint, if one did."""
    if checkpoint.cause != COMMIT or checkpoint.attached is None:
        return None
    folder = store.trees.find(checkpoint.attached, NEWEST_COMMIT)
    names = store.trees.get(folder.id) if folder and folder.is_folder else {}
    return next((name.decode() for name in names if name.isalnum()), None)


def commit_checkpoints(store: Store, trace: Trace) -> list[Checkpoint]:
    """Newest first."""
    return store.checkpoints.where("trace = ? AND cause = ? ORDER BY step DESC", trace.n, COMMIT)
