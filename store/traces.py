"""Traces: a base and a line of checkpoints."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from overtrace.store.sqlite.database import Database

from .checkpoints import Checkpoint, Checkpoints, Origin, Process
from .errors import NotFound, Refused, Usage

OPEN, ACCEPTED, DISCARDED = "open", "accepted", "discarded"
# Never accepted, but all of its work has reached git's main branch.
LANDED = "landed"
OVERLAY, WORKTREE, UNIT = "overlay", "worktree", "unit"
# The history of a real folder on another machine.
REMOTE_WORKTREE = "remote-worktree"
# A fork that lasts for one command, and is never listed or shared.
THROWAWAY = "throwaway"

# Without `~`, `@` and `:`, which a revision uses, and without `/`, since a name becomes a folder.
_NAME = r"\w[\w.+-]{0,79}"
_SELECT = "SELECT n, uid, name, kind, state, worktree, created, closed, base, head FROM traces"


class Trace(NamedTuple):
    """A trace as it was when it was read. `base` and `head` are checkpoint numbers."""

    n: int
    uid: str
    name: str
    kind: str
    state: str
    worktree: str
    created: int
    closed: int | None
    base: int
    head: int


def check_name(name: str) -> None:
    if not re.fullmatch(_NAME, name):
        raise Usage(
            f"{name!r} is not a trace name",
            "use up to 80 letters, digits and . _ + -, starting with a letter or digit",
        )


def check_new_name(name: str) -> None:
    """For a trace that the user names."""
    check_name(name)
    if name.lower().partition(".")[0] == WORKTREE:
        raise Usage(f"{name} names a worktree's own history", "choose another name")


def worktree_id(db: Database, key: str) -> str:
    """Names a worktree among those of every machine, since a store's folder has a random name."""
    return f"{db.path.parent.name}/{key}"


class Traces:
    def __init__(self, db: Database, checkpoints: Checkpoints) -> None:
        self.db = db
        self.checkpoints = checkpoints

    def where(self, condition: str = "1", *values: object) -> list[Trace]:
        return [Trace(*row) for row in self.db.rows(f"{_SELECT} WHERE {condition} ORDER BY n", *values)]

    def all(self, *kinds: str, state: str | None = None, worktree: str | None = None) -> list[Trace]:
        """Oldest first. Whatever is left out does not narrow the search."""
        found = self.where("state = coalesce(?, state) AND worktree = coalesce(?, worktree)", state, worktree)
        return [each for each in found if not kinds or each.kind in kinds]

    def lasting(self) -> list[Trace]:
        """Those that a user is shown: all but the throwaways, of which the spare is one."""
        return self.where("kind != ?", THROWAWAY)

    def open_overlays(self) -> list[Trace]:
        return self.all(OVERLAY, state=OPEN)

    def with_number(self, n: int) -> Trace | None:
        return next(iter(self.where("n = ?", n)), None)

    def with_uid(self, uid: str) -> Trace | None:
        return next(iter(self.where("uid = ?", uid)), None)

    def forks(self) -> list[tuple[str, ...]]:
        """For each: its name, its source's, and the ids of the checkpoint it left from and of its first."""
        # CROSS fixes the order: one look-up for each trace, not a scan of every checkpoint.
        return self.db.rows(
            """SELECT t.name, s.name, lower(hex(p.id)), lower(hex(c.id)) FROM traces t
            CROSS JOIN checkpoints c ON c.trace = t.n AND c.step = 0
            CROSS JOIN checkpoints p ON p.n = c.parent CROSS JOIN traces s ON s.n = p.trace ORDER BY t.n"""
        )

    def find(self, name: str) -> Trace | None:
        check_name(name)
        return next(iter(self.where("name = ?", name)), None)

    def get(self, n: int) -> Trace:
        found = self.with_number(n)
        if found is None:
            raise NotFound("that trace has been pruned", "`overtrace list --all` shows those that remain")
        return found

    def newest(self) -> int | None:
        """The number of the last trace to be made, leaving out worktrees' own."""
        number: int | None = self.db.value("SELECT max(n) FROM traces WHERE kind != ?", WORKTREE)
        return number

    def adopt(self, spare: Trace, name: str) -> Trace:
        """Turn a throwaway that nothing has used into a trace that begins now."""
        with self.db.transaction():
            self._require_free(name)
            now = time.time_ns()
            update = "UPDATE traces SET name = ?, kind = ?, created = ? WHERE n = ?"
            self.db.run(update, name, OVERLAY, now, spare.n)
            self.db.run("UPDATE checkpoints SET time = ? WHERE n = ?", now, spare.base)
            self.db.run("UPDATE origins SET time = ? WHERE checkpoint = ?", now, spare.base)
            return self.get(spare.n)

    def head(self, trace: Trace) -> Checkpoint:
        return self.checkpoints.get(trace.head)

    def base(self, trace: Trace) -> Checkpoint:
        return self.checkpoints.get(trace.base)

    def bases(self, trace: Trace) -> list[Checkpoint]:
        """Each base that it has had, oldest first."""
        found = [self.base(trace)]
        while found[-1].step is None and (earlier := self.checkpoints.parent(found[-1])):
            found.append(earlier)
        return found[::-1]

    def base_of(self, checkpoint: Checkpoint) -> Checkpoint:
        """The trace's base as it was then, or as it is now for the newest checkpoint."""
        trace = self.get(checkpoint.trace)
        return self.checkpoints.get(trace.base if trace.head == checkpoint.n else checkpoint.base)

    def first(self, trace: Trace) -> Checkpoint:
        """The oldest checkpoint on its line that pruning has left. `NotFound` if it has taken them all."""
        return self.checkpoints.first("trace = ? AND step >= 0 ORDER BY step", trace.n) or self.head(trace)

    def source(self, trace: Trace) -> Checkpoint | None:
        """The checkpoint of another trace that this one was forked from."""
        return self.checkpoints.first("c.n = ? AND trace != ?", self.first(trace).parent, trace.n)

    def last_change(self, trace: Trace) -> tuple[Checkpoint, Checkpoint] | None:
        """Its last state that differed from the base of the time, after that base."""
        differs = "c.tree != (SELECT tree FROM checkpoints WHERE n = c.base)"
        found = self.checkpoints.first(f"trace = ? AND step > 0 AND {differs} ORDER BY step DESC", trace.n)
        return (self.checkpoints.get(found.base), found) if found else None

    def create(
        self,
        name: str,
        tree: bytes,
        worktree: str = "",
        *,
        kind: str = OVERLAY,
        parent: Checkpoint | None = None,
        origin: Origin | None = None,
        annotations: Mapping[str, str] | None = None,
        attached: bytes | None = None,
    ) -> Trace:
        """A trace whose base and head are `tree`. `parent` is the checkpoint that it branches from."""
        with self.db.transaction():
            self._require_free(name)
            n = self.db.run(
                "INSERT INTO traces (uid, name, kind, state, worktree, created) VALUES (?, ?, ?, ?, ?, ?)",
                *(os.urandom(16).hex(), name, kind, OPEN, worktree, time.time_ns()),
            )
            return self.begin(n, tree, parent, origin, annotations, attached)

    def begin(
        self,
        n: int,
        tree: bytes,
        parent: Checkpoint | None = None,
        origin: Origin | None = None,
        annotations: Mapping[str, str] | None = None,
        attached: bytes | None = None,
    ) -> Trace:
        """Give a trace that has no checkpoint its first. Call it in a transaction."""
        base = self.checkpoints.add(n, 0, parent, None, tree, "base", paths=(), attached=attached)
        self.checkpoints.set_origin(base, origin or Origin())
        self.checkpoints.annotate(base, annotations or {})
        self.db.run("UPDATE traces SET base = ?1, head = ?1 WHERE n = ?2", base.n, n)
        return self.get(n)

    def with_layers(self) -> list[Trace]:
        return self.where("n IN (SELECT trace FROM layers)")

    def append(
        self,
        trace: Trace,
        tree: bytes,
        cause: str,
        *,
        message: str = "",
        process: Process | None = None,
        when: int | None = None,
        attached: bytes | None = None,
        paths: Sequence[bytes] | None = None,
        keeps_paths: bool = True,
    ) -> Checkpoint:
        """Add a checkpoint after the trace's present head. New work reopens an accepted or landed trace.

        An overlay keeps its git state unless `attached` is given. Without `keeps_paths` no tree is read,
        and what changed is worked out when someone asks.
        """
        with self.db.transaction():
            trace = self.get(trace.n)
            head = self.head(trace)
            attached = attached or (head.attached if trace.kind in (OVERLAY, THROWAWAY) else None)
            new = self.checkpoints.add(
                *(trace.n, (head.step or 0) + 1, head, trace.base, tree, cause),
                message=message,
                process=process,
                when=when,
                attached=attached,
                paths=paths,
                keeps_paths=keeps_paths,
            )
            self.db.run("UPDATE traces SET head = ? WHERE n = ?", new.n, trace.n)
            if trace.state in (ACCEPTED, LANDED) and tree != self._closed_at(trace, head).tree:
                self.set_state(trace, OPEN)
            return new

    def _require_free(self, name: str) -> None:
        if self.find(name):
            raise Refused(f"a trace named {name} exists", "choose another name")

    def _closed_at(self, trace: Trace, head: Checkpoint) -> Checkpoint:
        return self.base(trace) if trace.state == ACCEPTED else head

    def rebase(self, trace: Trace, tree: bytes, origin: Origin | None = None) -> Checkpoint:
        """Give the trace a new base, which keeps the old one's origin unless it is given its own."""
        with self.db.transaction():
            old = self.base(self.get(trace.n))
            new = self.checkpoints.add(trace.n, None, old, None, tree, "base", paths=())
            self.checkpoints.set_origin(new, origin or self.checkpoints.origin(old))
            self.db.run("UPDATE traces SET base = ? WHERE n = ?", new.n, trace.n)
            return new

    def set_state(self, trace: Trace, state: str) -> None:
        closed = None if state == OPEN else time.time_ns()
        self.db.run("UPDATE traces SET state = ?, closed = ? WHERE n = ?", state, closed, trace.n)

    def close_if_unchanged(self, trace: Trace, state: str, closed: int | None) -> None:
        update = "UPDATE traces SET state = ?, closed = ? WHERE n = ? AND head = ?"
        self.db.run(update, state, closed, trace.n, trace.head)

    def hold(self, trace: Trace, holder: str) -> None:
        self.db.run("INSERT OR IGNORE INTO holds VALUES (?, ?)", trace.n, holder)

    def release(self, trace: Trace, holder: str) -> None:
        self.db.run("DELETE FROM holds WHERE trace = ? AND holder = ?", trace.n, holder)

    def holders(self, trace: Trace) -> list[str]:
        return [holder for (holder,) in self.db.rows("SELECT holder FROM holds WHERE trace = ?", trace.n)]
