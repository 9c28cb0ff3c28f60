"""Checkpoints and their annotations."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from overtrace.store.content.objects import object_id
from overtrace.store.content.trees import Trees
from overtrace.store.diff.trees import changed_paths
from overtrace.store.sqlite.database import Database, Row

from .errors import NotFound, Usage

MAX_MESSAGE = 64 << 10
MAX_ANNOTATION = 16 << 10
SHORTEST_PREFIX = 4
# A longer list is worked out from the trees when someone asks.
KEPT_PATHS = 64

_ID_SIZE = 12
_PAGE = 500
_SELECT = """SELECT c.n, id, trace, step, parent, base, tree, time, cause, message, attached, paths,
    pid, name, line FROM checkpoints c LEFT JOIN commands ON commands.n = c.command"""


class Process(NamedTuple):
    pid: int
    name: str
    command: str


class Origin(NamedTuple):
    """The state of a real folder that a checkpoint was taken from. Each field is empty where unknown."""

    commit: str = ""
    branch: str = ""
    # `traces.worktree_id`, if the checkpoint holds all that the folder did at `time`.
    worktree: str = ""
    # Bases with the same time came from the same scan or pull, and differ only by accepts.
    time: int = 0


class Checkpoint(NamedTuple):
    n: int
    id: str
    trace: int
    # Its place on the trace's line. None for a base that is off the line.
    step: int | None
    parent: int | None
    # The checkpoint that was the trace's base at the time. A base is its own.
    base: int
    tree: bytes
    time: int
    cause: str
    message: str
    attached: bytes | None
    kept_paths: bytes | None
    process: Process | None

    @property
    def short_id(self) -> str:
        return self.id[:10]


class Checkpoints:
    def __init__(self, db: Database, trees: Trees) -> None:
        self.db = db
        self.trees = trees

    def get(self, n: int) -> Checkpoint:
        found = self.find(n)
        if found is None:
            raise NotFound("that checkpoint has been pruned", "`overtrace log` lists those that remain")
        return found

    def where(self, condition: str, *values: object) -> list[Checkpoint]:
        return [_checkpoint(row) for row in self.db.rows(f"{_SELECT} WHERE {condition}", *values)]

    def first(self, condition: str, *values: object) -> Checkpoint | None:
        return next(iter(self.where(f"{condition} LIMIT 1", *values)), None)

    def find(self, n: int | None) -> Checkpoint | None:
        return self.first("c.n = ?", n)

    def of_trace(self, trace: int) -> list[Checkpoint]:
        """Also its bases that are off the line."""
        return self.where("trace = ?", trace)

    def parent(self, checkpoint: Checkpoint) -> Checkpoint | None:
        """None if it has none, or that has been pruned."""
        return self.find(checkpoint.parent)

    def with_prefix(self, prefix: str) -> list[Checkpoint]:
        """Up to 20 checkpoints whose id starts this way."""
        if not re.fullmatch(rf"[0-9a-fA-F]{{{SHORTEST_PREFIX},{_ID_SIZE * 2}}}", prefix):
            return []
        low, high = (bytes.fromhex(prefix.ljust(_ID_SIZE * 2, digit)) for digit in "0f")
        return self.where(
            "substr(id, 1, 4) BETWEEN ? AND ? AND id BETWEEN ? AND ? LIMIT 20", low[:4], high[:4], low, high
        )

    def line(
        self, trace: int, annotations: Mapping[str, str] | None = None, before: int = 1 << 62
    ) -> Iterator[Checkpoint]:
        """A trace's checkpoints before that step, newest first, read a page at a time."""
        wanted = [_storable(part) for pair in (annotations or {}).items() for part in pair]
        has = " AND EXISTS (SELECT 1 FROM annotations WHERE checkpoint = c.n AND key = ? AND value = ?)"
        condition = f"trace = ? AND step < ? {has * (len(wanted) // 2)} ORDER BY step DESC LIMIT ?"
        size = 64
        while page := self.where(condition, trace, before, *wanted, size):
            yield from page
            before, size = page[-1].step or 0, _PAGE

    def touching(self, last: Checkpoint, path: bytes) -> list[Checkpoint]:
        """Those of its trace up to `last` that changed this path, newest first."""
        condition = "trace = ? AND step <= ? AND (paths IS NULL OR instr(paths, ?)) ORDER BY step DESC"
        return [
            each for each in self.where(condition, last.trace, last.step, path) if path in self.paths(each)
        ]

    def written_by(self, last: Checkpoint, program: str) -> list[Checkpoint]:
        """Those of its trace up to `last` that a process of this name wrote."""
        return self.where("trace = ? AND step <= ? AND name = ?", last.trace, last.step, program)

    def command_lines(self, program: str) -> list[str]:
        """Those with which it has written to any trace."""
        return [line for (line,) in self.db.rows("SELECT line FROM commands WHERE name = ?", program)]

    def paths(self, checkpoint: Checkpoint) -> list[bytes]:
        """What changed since its parent."""
        if checkpoint.kept_paths is not None:
            return checkpoint.kept_paths.split(b"\0") if checkpoint.kept_paths else []
        parent = self.parent(checkpoint)
        return list(changed_paths(self.trees, parent.tree, checkpoint.tree)) if parent else []

    def add(
        self,
        trace: int,
        step: int | None,
        parent: Checkpoint | None,
        base: int | None,
        tree: bytes,
        cause: str,
        *,
        message: str = "",
        process: Process | None = None,
        when: int | None = None,
        attached: bytes | None = None,
        paths: Sequence[bytes] | None = None,
        keeps_paths: bool = True,
        id: str | None = None,
    ) -> Checkpoint:
        """Insert a row. `Traces` calls this, and keeps the trace's head in step."""
        when = when or time.time_ns()
        message = _checked_text(message, MAX_MESSAGE, "message")
        if paths is None:
            changed = changed_paths(self.trees, parent.tree, tree) if parent and keeps_paths else ()
            paths = list(islice(changed, KEPT_PATHS + 1))
        kept = b"\0".join(paths) if keeps_paths and len(paths) <= KEPT_PATHS else None
        naming = f"{parent.id if parent else ''} {trace} {step} {when} {cause} ".encode()
        id = id or object_id(naming + tree)[:_ID_SIZE].hex()
        above = parent.n if parent else None
        pid, command = (process.pid, self._command(process)) if process else (None, None)
        n = self.db.run(
            "INSERT INTO checkpoints VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            *(bytes.fromhex(id), trace, step, above, base, tree, when, cause, pid, command, message, kept),
            attached,
        )
        return Checkpoint(
            n, id, trace, step, above, base or n, tree, when, cause, message, attached, kept, process
        )

    def set_message(self, checkpoint: Checkpoint, message: str) -> None:
        message = _checked_text(message, MAX_MESSAGE, "message")
        for n in self._with_copy(checkpoint):
            self.db.run("UPDATE checkpoints SET message = ? WHERE n = ?", message, n)

    def set_process(self, checkpoint: Checkpoint, process: Process) -> None:
        update = "UPDATE checkpoints SET pid = ?, command = ? WHERE n = ?"
        self.db.run(update, process.pid, self._command(process), checkpoint.n)

    def was_received(self, checkpoint: Checkpoint) -> bool:
        """Whether another machine made it."""
        return self.db.row("SELECT 1 FROM received WHERE checkpoint = ?", checkpoint.n) is not None

    def origin(self, checkpoint: Checkpoint) -> Origin:
        """Bases have one, and so do the checkpoints of a worktree or a unit."""
        row = self.db.row("SELECT * FROM origins WHERE checkpoint = ?", checkpoint.n)
        return Origin(*row[1:]) if row else Origin()

    def set_origin(self, checkpoint: Checkpoint, origin: Origin) -> None:
        """Also label it with the commit and the branch, for people to search by."""
        # A branch's name is any bytes, and the database holds text.
        origin = origin._replace(branch=origin.branch.encode(errors="replace").decode())
        self.add_origin(checkpoint, origin)
        self.annotate(checkpoint, {"git.commit": origin.commit, "git.branch": origin.branch})

    def add_origin(self, checkpoint: Checkpoint, origin: Origin) -> None:
        """The row alone, which never changes."""
        for n in self._with_copy(checkpoint):
            self.db.run("INSERT OR IGNORE INTO origins VALUES (?, ?, ?, ?, ?)", n, *origin)

    def annotations(self, checkpoint: Checkpoint) -> dict[str, str]:
        return dict(self.db.rows("SELECT key, value FROM annotations WHERE checkpoint = ?", checkpoint.n))

    def has_label(self, trace: int, key: str, value: str) -> bool:
        """Whether any checkpoint of the trace has this annotation."""
        query = (
            "SELECT 1 FROM annotations CROSS JOIN checkpoints ON n = checkpoint"
            " WHERE key = ? AND value = ? AND trace = ? ORDER BY checkpoint DESC LIMIT 1"
        )
        return bool(self.db.rows(query, key, _storable(value), trace))

    def annotate(self, checkpoint: Checkpoint, annotations: Mapping[str, str]) -> None:
        """Set each key. An empty value removes it."""
        with self.db.transaction():
            for key, value in annotations.items():
                if not re.fullmatch(r"\w[\w./-]{0,99}", key):
                    raise Usage(
                        f"{key!r} is not an annotation key", "use up to 100 letters, digits and . _ / -"
                    )
                value = _checked_text(value, MAX_ANNOTATION, f"value of {key}")
                for n in self._with_copy(checkpoint):
                    self.db.run("DELETE FROM annotations WHERE checkpoint = ? AND key = ?", n, key)
                    if value:
                        self.db.run("INSERT INTO annotations VALUES (?, ?, ?)", n, key, value)

    def _with_copy(self, checkpoint: Checkpoint) -> Row:
        """A worktree's checkpoint and its copy in a unit are labelled together."""
        pair = self.db.row("SELECT * FROM unit_copies WHERE original = ?1 OR copy = ?1", checkpoint.n)
        return pair or (checkpoint.n,)

    def forget_command_line(self, command: int) -> None:
        """Keep only the program's name, in every checkpoint that this command made."""
        name = self.db.value("SELECT name FROM commands WHERE n = ? AND line != ''", command)
        if name is not None:
            bare = self._command(Process(0, name, ""))
            self.db.run("UPDATE checkpoints SET command = ? WHERE command = ?", bare, command)
            self.db.run("DELETE FROM commands WHERE n = ?", command)

    def _command(self, process: Process) -> int:
        known: int | None = self.db.value("SELECT n FROM commands WHERE name = ? AND line = ?", *process[1:])
        return known or self.db.run("INSERT INTO commands VALUES (NULL, ?, ?)", *process[1:])


def _checkpoint(row: Row) -> Checkpoint:
    n, id, trace, step, parent, base, *rest, pid, name, line = row
    process = None if pid is None else Process(pid, name, line)
    return Checkpoint._make((n, id.hex(), trace, step, parent, base or n, *rest, process))


def _checked_text(text: str, limit: int, what: str) -> str:
    if len(text) > limit:
        raise Usage(f"the {what} is longer than {limit} characters", "shorten it")
    return _storable(text)


def _storable(text: str) -> str:
    """An argument may hold bytes that are not UTF-8, which SQLite's text cannot."""
    return text.encode(errors="replace").decode()
