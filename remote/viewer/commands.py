"""What a page offers to do. `ui` does it at a click. Otherwise it is a command, to run at the root."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode

from overtrace.store.checkpoints import Checkpoint
from overtrace.store.content.objects import object_id
from overtrace.store.errors import Usage
from overtrace.store.operations import Logged
from overtrace.store.runs import Run
from overtrace.store.traces import LANDED, OPEN, OVERLAY, REMOTE_WORKTREE, UNIT, Trace

# What a user types into a form. The rest of an action is in the value of its button.
_TYPED = ("name", "text", "line")


class Action(NamedTuple):
    """A request to change something. Each verb reads the fields that it needs."""

    verb: str
    trace: str = ""
    # The head that the page showed.
    expect: str = ""
    # The checkpoint, operation, runs, comment or file version that it concerns.
    target: str = ""
    path: str = ""
    hunk: str = ""
    # The command's flags, without their dashes and joined by spaces.
    flags: str = ""
    name: str = ""
    text: str = ""
    line: str = ""

    @classmethod
    def of_form(cls, body: bytes) -> Action:
        form = _parsed(os.fsdecode(body))
        fields = _parsed(form.get("do", "")) | {key: form[key] for key in _TYPED if key in form}
        if "verb" not in fields or not fields.keys() <= set(cls._fields):
            raise Usage("the form names no action", "reload the page")
        if any("\0" in value for value in fields.values()):
            raise Usage("the form holds a NUL", "remove it")
        return cls(**fields)

    @property
    def encoded(self) -> str:
        return urlencode({key: os.fsencode(value) for key, value in self._asdict().items() if value})

    def has(self, flag: str) -> bool:
        return flag in self.flags.split()

    def adding(self, flag: str) -> Action:
        return self._replace(flags=f"{self.flags} {flag}".strip())


class Command(NamedTuple):
    label: str
    # Empty if only a button does it.
    line: str
    # None if only the command does it.
    action: Action | None = None

    @property
    def id(self) -> str:
        """The same while the trace moves on, so that its button keeps the focus."""
        meaning = self.action._replace(expect="").encoded if self.action else self.line
        return f"do-{object_id(meaning.encode())[:6].hex()}"


def command(label: str, *words: str | bytes, action: Action | None = None) -> Command:
    return Command(label, " ".join(["overtrace", *map(_quoted, words)]), action)


def button(label: str, verb: str, **fields: str | bytes) -> Command:
    return Command(label, "", Action(verb, **{key: os.fsdecode(value) for key, value in fields.items()}))


def review(
    label: str, verb: str, trace: Trace, head: Checkpoint, path: bytes = b"", hunk: str = ""
) -> Command:
    """Accept or discard a trace, or one of its files or hunks."""
    only = ("--hunk", hunk) if hunk else ("--", path) if path else ()
    action = Action(verb, trace.name, head.id, path=os.fsdecode(path), hunk=hunk)
    return command(label, verb, trace.name, *only, action=action)


def stop(trace: Trace, runs: Sequence[Run]) -> Command:
    return button("Stop", "stop", trace=trace.name, target=" ".join(run.id for run in runs))


def undo(trace: Trace, logged: Logged) -> Command:
    action = Action("undo", trace.name, target=logged.operation.id)
    label = {"restore": "Undo rewind", "undo": "Redo"}.get(logged.kind, f"Undo {logged.kind}")
    return command(label, "undo", trace.name, "--operation", action.target, action=action)


def for_trace(trace: Trace, head: Checkpoint, last: Logged | None) -> list[Command]:
    """`last` is its last operation that is still in effect."""
    name, found = trace.name, []
    # It comes and goes, so it is first, where it moves no other button.
    if last and trace.kind != REMOTE_WORKTREE and trace.state != LANDED:
        found.append(undo(trace, last))
    if trace.kind == OVERLAY and trace.state == OPEN:
        found += [review(verb.title(), verb, trace, head) for verb in ("accept", "discard")]
        found.append(command("Branch", "branch", name, action=Action("branch", name, head.id)))
    found.append(_fork("Fork", trace, head, f"{name[:70].replace('.', '-')}-fork"))
    if trace.kind == OVERLAY and trace.state == OPEN:
        found.append(command("Mount", "mount", name))
    if trace.kind in (OVERLAY, UNIT):
        found.append(command("Export patch", "export", name, "--patch"))
    return found


def for_checkpoint(
    trace: Trace, head: Checkpoint, checkpoint: Checkpoint, operation: Logged | None
) -> list[Command]:
    id, found = checkpoint.short_id, []
    if trace.kind != REMOTE_WORKTREE:
        found.append(_rewind("Rewind to here", trace, head, checkpoint, b""))
        found += [undo(trace, operation)] if operation else []
    found.append(_fork("Fork from here", trace, checkpoint, f"fork-{id[:6]}"))
    found.append(command("Restore to a folder", "restore", id))
    if checkpoint.cause != "base":
        found.append(command("Apply to worktree", "apply", id, "--onto", "worktree"))
    return found


def for_path(
    trace: Trace, head: Checkpoint, checkpoint: Checkpoint, path: bytes, is_folder: bool
) -> list[Command]:
    id, only = checkpoint.short_id, ("--", path) if path else ()
    found = [] if is_folder else [command("Print", "show", id.encode() + b":" + path)]
    found.append(command("Restore to a folder", "restore", id, *only))
    if trace.kind != REMOTE_WORKTREE:
        found.append(_rewind("Restore in place", trace, head, checkpoint, path))
    return [*found, command("Log", "log", trace.name, *only)]


def _rewind(label: str, trace: Trace, head: Checkpoint, checkpoint: Checkpoint, path: bytes) -> Command:
    action = Action("rewind", trace.name, head.id, checkpoint.id, os.fsdecode(path))
    only = ("--", path) if path else ()
    return command(label, "restore", checkpoint.short_id, "--in-place", *only, action=action)


def _fork(label: str, trace: Trace, checkpoint: Checkpoint, name: str) -> Command:
    """A fork starts from the very state that was shown, so that one stands in `expect`."""
    action = Action("fork", trace.name, checkpoint.id, name=name)
    return command(label, "fork", checkpoint.short_id, name, action=action)


def _parsed(query: str) -> dict[str, str]:
    return dict(parse_qsl(query, keep_blank_values=True, errors="surrogateescape"))


def _quoted(word: str | bytes) -> str:
    text = os.fsdecode(word)
    # Shells disagree on a backslash between quotes, and a page spells out what it cannot show.
    if text.isprintable() and "\\" not in text:
        return shlex.quote(text)
    plain = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._/:-"
    return "$'" + "".join(chr(byte) if byte in plain else f"\\{byte:03o}" for byte in os.fsencode(word)) + "'"
