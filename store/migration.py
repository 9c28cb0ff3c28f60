"""Convert the rows of a format 1 store. Its tables already match schema.sql, and a transaction is open.

Format 1 kept undo information, merge sources and the origins of bases in annotations. Those stay, as labels
that nothing reads.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from functools import cache

from overtrace.store.content.objects import Objects
from overtrace.store.content.trees import Trees
from overtrace.store.sqlite.database import Database

from .checkpoints import Checkpoint, Checkpoints, Origin
from .operations import Operation, Operations
from .traces import ACCEPTED, DISCARDED, OPEN, OVERLAY, WORKTREE, Traces, worktree_id

_KINDS = ("accept", "discard", "restore", "apply", "merge", "pull", "undo")
_ID_LENGTH = 12


def migrate(db: Database) -> None:
    checkpoints = Checkpoints(db, Trees(Objects(db)))
    converter = Converter(checkpoints)
    for trace in converter.traces.where():
        # The edits of an overlay trace, which are most rows, had nothing to carry.
        wanted = f"trace = ? AND (? OR c.base IS NULL OR cause IN {_KINDS}) ORDER BY c.n"
        converter.convert(checkpoints.where(wanted, trace.n, trace.kind != OVERLAY))
    db.run("INSERT INTO splits SELECT checkpoint, value FROM annotations WHERE key = 'sync.forked-from'")


class Converter:
    """Also for checkpoints that arrive from a remote of format 1."""

    def __init__(self, checkpoints: Checkpoints) -> None:
        self.db = checkpoints.db
        self.checkpoints = checkpoints
        self.traces = Traces(self.db, checkpoints)
        self.operations = Operations(self.db, checkpoints)
        self._is_overlay = cache(lambda trace: self.traces.get(trace).kind == OVERLAY)

    def convert(self, checkpoints: Iterable[Checkpoint]) -> None:
        """Give them oldest first."""
        for each in checkpoints:
            is_overlay = self._is_overlay(each.trace)
            if is_overlay and each.base != each.n and each.cause not in _KINDS:
                continue
            labels = self.checkpoints.annotations(each)
            if each.base == each.n or not is_overlay:
                self.checkpoints.add_origin(each, self._origin(each, labels, is_overlay))
            if each.cause in _KINDS and not self.db.row("SELECT 1 FROM unit_copies WHERE copy = ?", each.n):
                self.operations.add(each, self._operation(each, labels, is_overlay))

    def _origin(self, checkpoint: Checkpoint, labels: dict[str, str], is_overlay: bool) -> Origin:
        commit = labels.get("git.commit", "")
        commit = commit if re.fullmatch("[0-9a-f]{40,64}", commit) else ""
        origin = Origin(commit, labels.get("git.branch", ""), self._worktree(checkpoint), checkpoint.time)
        if not is_overlay:
            return origin
        # Bases that came from the same pull, or from none, share their time.
        earlier = self.checkpoints.first(
            """trace = ? AND c.n < ? AND c.n IN (SELECT checkpoint FROM origins)
               AND (SELECT value FROM annotations WHERE checkpoint = c.n AND key = 'pulled') IS ?""",
            *(checkpoint.trace, checkpoint.n, labels.get("pulled")),
        )
        if not earlier and checkpoint.step == 0 and (parent := self.checkpoints.parent(checkpoint)):
            earlier = self.checkpoints.get(parent.base) if self._is_overlay(parent.trace) else parent
        return origin._replace(time=self.checkpoints.origin(earlier).time) if earlier else origin

    def _operation(self, checkpoint: Checkpoint, labels: dict[str, str], is_overlay: bool) -> Operation:
        """Its id is that of its checkpoint in the overlay trace, so that every machine gives it the same."""
        if not is_overlay:
            return Operation(
                labels.get("paired", checkpoint.id)[:_ID_LENGTH],
                undoes=self._undone(checkpoint),
                created=_paths(labels.get("uncaptured.created", "")),
                removed=_paths(labels.get("uncaptured.removed", "")),
            )
        state = labels.get("state.before", "")
        named = re.match(r"(?:back to|from) ([0-9a-f]{10})\b", checkpoint.message)
        ids = named.groups() if named else ()
        if checkpoint.cause == "merge":
            ids = tuple(labels.get("merged", "").split())
        written = self.checkpoints.first(
            """c.n IN (SELECT checkpoint FROM annotations WHERE key = 'paired' AND value = ?)
               AND (SELECT kind FROM traces WHERE n = c.trace) = ?""",
            *(checkpoint.id, WORKTREE),
        )
        return Operation(
            checkpoint.id[:_ID_LENGTH],
            [found.id for id in ids for found in self.checkpoints.with_prefix(id)],
            self._undone(checkpoint),
            state if state in (OPEN, ACCEPTED, DISCARDED) else "",
            self._worktree(written) if written else "",
            self.checkpoints.annotations(written).get("git.branch", "") if written else "",
        )

    def _undone(self, checkpoint: Checkpoint) -> str:
        """Only the message said what an undo reversed."""
        named = re.match(r"reverse \w+ ([0-9a-f]{10})", checkpoint.message)
        found = self.checkpoints.with_prefix(named[1]) if named and checkpoint.cause == "undo" else []
        if found and found[0].trace != checkpoint.trace:  # sync may have split the trace, with new ids
            found = self.checkpoints.where("trace = ? AND time = ?", checkpoint.trace, found[0].time) or found
        return found[0].id[:_ID_LENGTH] if found else ""

    def _worktree(self, checkpoint: Checkpoint) -> str:
        if self.checkpoints.was_received(checkpoint):
            return ""
        return worktree_id(self.db, self.traces.get(checkpoint.trace).worktree)


def _paths(text: str) -> list[str]:
    try:
        found = json.loads(text or "[]")
    except (ValueError, RecursionError):  # anyone could write this annotation
        return []
    return [each for each in found if isinstance(each, str)] if isinstance(found, list) else []
