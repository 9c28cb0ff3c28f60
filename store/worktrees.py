"""What the store keeps about real checkouts: where each is, its last scan, and a write that is under way.

A checkout's `key` is '' for the main worktree, and else git's name for the linked one.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from overtrace.store.sqlite.database import Database

from .traces import Trace

# A folder as the last scan saw it: its entries' statuses, its tree, and its object of times.
ScannedFolder = tuple[bytes, bytes, bytes]


class Worktrees:
    def __init__(self, db: Database) -> None:
        self.db = db

    def roots(self) -> dict[str, Path]:
        """Where each was last seen, by key, the main one first."""
        rows = self.db.rows("SELECT key, root FROM worktrees ORDER BY key")
        return {key: Path(os.fsdecode(root)) for key, root in rows}

    def set_root(self, key: str, root: Path) -> None:
        self.db.run("INSERT OR REPLACE INTO worktrees VALUES (?, ?)", key, bytes(root))

    def scanned_folder(self, key: str, path: bytes) -> ScannedFolder | None:
        return self.db.row(
            "SELECT stats, tree, times FROM stat_cache WHERE worktree = ? AND path = ?", key, path
        )

    def scanned_folders(self, key: str) -> dict[bytes, ScannedFolder]:
        rows = self.db.rows("SELECT path, stats, tree, times FROM stat_cache WHERE worktree = ?", key)
        return {row[0]: row[1:] for row in rows}

    def scanned_trees(self) -> list[bytes]:
        """The top tree of each one's last scan."""
        return [tree for (tree,) in self.db.rows("SELECT tree FROM stat_cache WHERE path = x''")]

    def save_scan(self, key: str, changed: Mapping[bytes, ScannedFolder], gone: Iterable[bytes]) -> None:
        """A folder that is `gone` takes those under it along."""
        with self.db.transaction():
            self.db.run_many(
                "DELETE FROM stat_cache WHERE worktree = ? AND (path = ? OR path BETWEEN ? AND ?)",
                ((key, path, path + b"/", path + b"/\xff\xff\xff\xff") for path in gone),
            )
            self.db.run_many(
                "INSERT OR REPLACE INTO stat_cache VALUES (?, ?, ?, ?, ?)",
                ((key, path, *folder) for path, folder in changed.items()),
            )

    def forget_scans(self) -> bool:
        """Returns whether there was any."""
        return bool(self.db.rows("DELETE FROM stat_cache RETURNING 1"))

    def git_mark(self, trace: Trace) -> tuple[bytes, str] | None:
        """A stamp of HEAD and the index, and the last branch, from when this history was last recorded."""
        return self.db.row("SELECT stamp, branch FROM git_marks WHERE trace = ?", trace.n)

    def set_git_mark(self, trace: Trace, stamp: bytes, branch: str) -> None:
        self.db.run("INSERT OR REPLACE INTO git_marks VALUES (?, ?, ?)", trace.n, stamp, branch)

    def journals(self) -> dict[str, tuple[str, str]]:
        """The phase and the steps of each write that is under way or was killed, by key."""
        return {row[0]: row[1:] for row in self.db.rows("SELECT worktree, phase, steps FROM journals")}

    def set_journal(self, key: str, phase: str, steps: str) -> None:
        self.db.run("INSERT OR REPLACE INTO journals VALUES (?, ?, ?)", key, phase, steps)

    def set_journal_phase(self, key: str, phase: str) -> None:
        self.db.run("UPDATE journals SET phase = ? WHERE worktree = ?", phase, key)

    def drop_journal(self, key: str) -> None:
        self.db.run("DELETE FROM journals WHERE worktree = ?", key)
