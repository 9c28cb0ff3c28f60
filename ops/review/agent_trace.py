"""Who wrote each line that a trace has added, as a record in the Agent Trace format."""

from __future__ import annotations

import os
import uuid
from collections import defaultdict
from collections.abc import Iterator
from importlib.metadata import version
from itertools import groupby
from typing import Any, NamedTuple, TypedDict
from urllib.parse import quote

from overtrace.agents.catalog import AGENTS
from overtrace.ops.core.repo import Repo
from overtrace.ops.history.log import with_sources
from overtrace.store.checkpoints import Checkpoint
from overtrace.store.content.objects import object_id
from overtrace.store.content.times import timestamp
from overtrace.store.content.trees import Entry
from overtrace.store.diff.files import FileChange, file_changes
from overtrace.store.diff.hunks import text_lines
from overtrace.store.diff.lines import Lines, diff_lines
from overtrace.store.store import Store

from .export import exported_states

FORMAT_VERSION = "0.1.0"
_PROVIDERS = {"claude": "anthropic", "gpt": "openai", "gemini": "google"}


class AgentTraceData(TypedDict):
    version: str
    id: str
    timestamp: str
    tool: dict[str, str]
    files: list[dict[str, Any]]
    metadata: dict[str, dict[str, str]]


class _Author(NamedTuple):
    agent: str = ""
    session: str = ""
    model: str = ""


class _Version(NamedTuple):
    entry: Entry | None
    # The checkpoint that made it. None for the state before the first.
    maker: Checkpoint | None


def export_agent_trace(repo: Repo, trace: str | None = None) -> AgentTraceData:
    """Line numbers refer to the trace's own files. No commit holds those, so the record has no `vcs`."""
    store = repo.store
    found, base, head = exported_states(repo, trace)
    changes = [
        change
        for change in file_changes(store, base.tree, head.tree)
        if change.new and not change.new.is_folder and not change.new.is_symlink
    ]
    # What was accepted is a base, off the line. Its authors are found from the trace's head backwards.
    tip = store.traces.head(found) if head.step is None else head
    histories = _histories(
        store, tip, with_sources(repo, tip), {change.path: change.new for change in changes}
    )
    files = [_describe_file(store, change, histories[change.path]) for change in changes]
    commit = store.checkpoints.origin(base).commit or None
    about = {"trace": found.name, "checkpoint": head.id} | ({"base_commit": commit} if commit else {})
    return {
        "version": FORMAT_VERSION,
        "id": str(uuid.UUID(bytes=object_id(f"{base.id} {head.id}".encode())[:16], version=4)),
        "timestamp": timestamp(head.time),
        "tool": {"name": "overtrace", "version": version("overtrace")},
        "files": [file for file in files if file["conversations"]],
        "metadata": {"overtrace": about},
    }


def _histories(
    store: Store, tip: Checkpoint, line: Iterator[Checkpoint], files: dict[bytes, Entry | None]
) -> dict[bytes, list[_Version]]:
    """Each file's versions, newest first, followed through renames."""
    histories = {path: [_Version(entry, None)] for path, entry in files.items()}
    for path, history in histories.items():
        held = store.trees.find(tip.tree, path)
        if held != files[path]:  # the trace has moved on, or kept some hunks
            history.append(_Version(held, None))
    by_name = dict(histories)
    for checkpoint in line:
        if checkpoint.cause == "base" or by_name.keys().isdisjoint(store.checkpoints.paths(checkpoint)):
            continue
        if parent := store.checkpoints.parent(checkpoint):
            changes = [c for c in file_changes(store, parent.tree, checkpoint.tree) if c.path in by_name]
            for change, history in [(change, by_name.pop(change.path)) for change in changes]:
                history[-1:] = history[-1]._replace(maker=checkpoint), _Version(change.old, None)
                by_name[change.old_path] = history
    return histories


def _makers(
    store: Store, change: FileChange, lines: Lines, history: list[_Version]
) -> dict[int, Checkpoint | None]:
    """The checkpoint that first held each line that the base lacks."""
    edits = diff_lines(text_lines(store.files, change.old) or [], lines)
    makers: dict[int, Checkpoint | None] = {n: None for e in edits for n in range(e.new_start, e.new_end)}
    # Where each line that is still unexplained stands in the version at hand.
    places = {number: number for number in makers}
    # A restore brings an earlier version back, and its lines keep their authors.
    earliest = {each.entry.id: at for at, each in enumerate(history) if each.entry}
    at = 0
    while places and (entry := history[at].entry) and (at := earliest[entry.id]) + 1 < len(history):
        older = text_lines(store.files, history[at + 1].entry) or []
        kept = _kept_lines(older, lines)
        makers.update({number: history[at].maker for number, place in places.items() if place not in kept})
        places = {number: kept[place] for number, place in places.items() if place in kept}
        lines, at = older, at + 1
    return makers


def _kept_lines(old: Lines, new: Lines) -> dict[int, int]:
    """The old place of each new line that has not changed."""
    kept: dict[int, int] = {}
    old_at = new_at = 0
    for edit in (*diff_lines(old, new), (len(old), 0, len(new), 0)):
        kept.update(zip(range(new_at, edit[2]), range(old_at, edit[0]), strict=True))
        old_at, new_at = edit[1], edit[3]
    return kept


def _describe_file(store: Store, change: FileChange, history: list[_Version]) -> dict[str, Any]:
    lines = text_lines(store.files, change.new) or []
    makers = _makers(store, change, lines, history)
    authors = {maker: _author(store, maker) for maker in set(makers.values())}
    ranges = defaultdict(list)
    # Along a run of neighbouring lines, a line's number and its place in the list grow together.
    for (_, author), run in groupby(
        enumerate(makers), lambda pair: (pair[1] - pair[0], authors[makers[pair[1]]])
    ):
        numbers = [number for _, number in run]
        start, end = numbers[0], numbers[-1] + 1
        digest = object_id(b"".join(lines[start:end])).hex()
        ranges[author].append({"start_line": start + 1, "end_line": end, "content_hash": f"blake3:{digest}"})
    conversations = [{**_describe_author(author), "ranges": spans} for author, spans in ranges.items()]
    return {"path": os.fsdecode(change.path), "conversations": conversations}


def _author(store: Store, checkpoint: Checkpoint | None) -> _Author:
    if checkpoint is None:
        return _Author()
    labels = store.checkpoints.annotations(checkpoint)
    writer = checkpoint.process.name if checkpoint.process else ""
    by_process = next((name for name, agent in AGENTS.items() if writer in agent.programs[:1]), "")
    return _Author(labels.get("agent", by_process), labels.get("session", ""), labels.get("model", ""))


def _describe_author(author: _Author) -> dict[str, Any]:
    """A line that no agent has claimed may be a person's or any program's, so it is `unknown`."""
    contributor = {"type": "ai" if author.agent else "unknown"}
    if author.agent and author.model:
        provider = _PROVIDERS.get(author.model.partition("-")[0])
        contributor["model_id"] = (f"{provider}/{author.model}" if provider else author.model)[:250]
    if not author.agent or not author.session:
        return {"contributor": contributor}
    # Not the transcript's path, which would name the user's home folder in a record made for sharing.
    url = f"urn:overtrace:session:{quote(author.agent, safe='')}:{quote(author.session, safe='')}"
    return {"url": url, "contributor": contributor}
