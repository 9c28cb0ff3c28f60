"""The viewer changes nothing. For each action it offers a command, to run at the repository's root."""

from __future__ import annotations

import os
import shlex
from typing import NamedTuple

from overtrace.store.checkpoints import Checkpoint
from overtrace.store.traces import ACCEPTED, LANDED, OPEN, OVERLAY, REMOTE_WORKTREE, UNIT, Trace


class Command(NamedTuple):
    label: str
    line: str


def command(label: str, *words: str | bytes) -> Command:
    return Command(label, " ".join(["overtrace", *map(_quoted, words)]))


def for_trace(trace: Trace) -> list[Command]:
    name = trace.name
    fork = command("Fork", "fork", name, f"{name[:70].replace('.', '-')}-fork")
    patch = command("Export patch", "export", name, "--patch")
    if trace.kind != OVERLAY:
        return [fork, patch] if trace.kind == UNIT else [fork]
    if trace.state == LANDED:
        return [fork, patch]
    if trace.state != OPEN:
        return [
            command("Undo accept" if trace.state == ACCEPTED else "Undo discard", "undo", name),
            fork,
            patch,
        ]
    return [*(command(verb.title(), verb, name) for verb in ("accept", "discard", "mount")), fork, patch]


def for_checkpoint(trace: Trace, checkpoint: Checkpoint) -> list[Command]:
    id = checkpoint.short_id
    found = [command("Restore to a folder", "restore", id)]
    if trace.kind != REMOTE_WORKTREE:
        found.append(command("Rewind to here", "restore", id, "--in-place"))
    found.append(command("Fork from here", "fork", id, f"fork-{id[:6]}"))
    if checkpoint.cause != "base":
        found.append(command("Apply to worktree", "apply", id, "--onto", "worktree"))
    return found


def for_path(trace: Trace, checkpoint: Checkpoint, path: bytes, is_folder: bool) -> list[Command]:
    id, only = checkpoint.short_id, ("--", path) if path else ()
    found = [] if is_folder else [command("Print", "show", id.encode() + b":" + path)]
    found.append(command("Restore to a folder", "restore", id, *only))
    if trace.kind != REMOTE_WORKTREE:
        found.append(command("Restore in place", "restore", id, "--in-place", *only))
    return [*found, command("Log", "log", trace.name, *only)]


def _quoted(word: str | bytes) -> str:
    text = os.fsdecode(word)
    # Shells disagree on a backslash between quotes, and a page spells out what it cannot show.
    if text.isprintable() and "\\" not in text:
        return shlex.quote(text)
    plain = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._/:-"
    return "$'" + "".join(chr(byte) if byte in plain else f"\\{byte:03o}" for byte in os.fsencode(word)) + "'"
