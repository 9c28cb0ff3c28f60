"""The log: a trace's checkpoints, or those that changed a file."""

from __future__ import annotations

import heapq
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice, takewhile
from typing import TypedDict, cast

from overtrace.ops.core import live
from overtrace.ops.core.describe import CheckpointData, describe
from overtrace.ops.core.repo import Repo
from overtrace.ops.core.sandboxed import sandboxed
from overtrace.store.checkpoints import Checkpoint
from overtrace.store.content.trees import is_within
from overtrace.store.errors import Usage
from overtrace.store.store import Store
from overtrace.store.traces import OVERLAY, WORKTREE

from .losses import Loss, recent_loss


class ForkData(TypedDict):
    trace: str
    source: str
    # The source's checkpoint, and the fork's first.
    at: str
    first: str


class EntryData(CheckpointData, total=False):
    """These come with `stat`. The counts are None for a change that is too large, or not fetched yet."""

    deleted: list[str]
    added: int | None
    removed: int | None


class LogData(TypedDict):
    # None when the log covers every trace.
    trace: str | None
    checkpoints: list[EntryData]
    # The forks that leave or begin at one of those checkpoints.
    forks: list[ForkData]
    # Whether the limit left some out.
    more: bool
    # How to bring back files that were just destroyed in a watched worktree.
    recovery: str | None


@sandboxed("trace annotations limit paths all skip stat")
def log(
    repo: Repo,
    trace: str | None = None,
    annotations: Mapping[str, str] | None = None,
    limit: int | None = None,
    paths: Sequence[str] = (),
    all: bool = False,
    skip: int = 0,
    stat: bool = False,
) -> LogData:
    """Checkpoints, newest first. `all` covers every trace.

    `paths` keeps those that changed these files or folders, under their earlier names too. That search goes
    on into the traces that this one was forked from. With no trace named or current, it covers every trace.
    `stat` adds each one's deleted files and line counts.
    """
    if skip < 0 or (limit or 0) < 0:
        raise Usage("the number of checkpoints is negative", "give 0 or more")
    if all and trace:
        raise Usage("--all covers every trace", f"leave out either --all or {trace}")
    store, wanted, annotations = repo.store, repo.paths(paths), annotations or {}
    # A file must be followed through every rename, annotated or not.
    early_filter = {} if wanted else annotations
    chosen = None
    loss = None if skip else recent_loss(repo)
    if not (all or wanted or trace or repo.current_name()) and _means_worktree(repo, loss):
        trace = WORKTREE
    if all or (wanted and not (trace or repo.current_name())):
        found = _every_trace(repo, early_filter)
    else:
        chosen = live.flush(repo, repo.trace(trace))
        head = store.traces.head(chosen)
        found = with_sources(repo, head) if wanted else store.checkpoints.line(chosen.n, early_filter)
    if wanted:
        found = (
            checkpoint
            for checkpoint in _touching(store, found, wanted)
            if annotations.items() <= store.checkpoints.annotations(checkpoint).items()
        )
    end = None if limit is None else min(skip + limit + 1, sys.maxsize)
    page = list(islice(found, min(skip, sys.maxsize), end))
    shown = page[:limit]
    names = {each.n: each.name for each in store.traces.all()}
    return {
        "trace": chosen.name if chosen else None,
        "checkpoints": [_entry(store, each, names.get(each.trace), stat) for each in shown],
        "forks": [] if repo.confined_to else _forks(store, {checkpoint.id for checkpoint in shown}),
        "more": len(page) > len(shown),
        "recovery": loss.advice if loss else None,
    }


def _means_worktree(repo: Repo, loss: Loss | None) -> bool:
    """For a `log` that names nothing, and has no single open trace to show."""
    candidates = len(repo.store.traces.open_overlays())
    return bool(loss and candidates > 1) or (not candidates and repo.find_trace(WORKTREE) is not None)


def _entry(store: Store, checkpoint: Checkpoint, trace_name: str | None, stat: bool) -> EntryData:
    entry = cast(EntryData, describe(store, checkpoint, trace_name))
    if stat:
        from overtrace.store.diff.stat import change_stat

        parent = store.checkpoints.parent(checkpoint) if entry["paths"] else None
        deleted, added, removed = change_stat(store, (parent or checkpoint).tree, checkpoint.tree)
        entry.update({"deleted": list(map(os.fsdecode, deleted)), "added": added, "removed": removed})
    return entry


def _every_trace(repo: Repo, annotations: Mapping[str, str]) -> Iterator[Checkpoint]:
    traces = repo.reachable_traces()
    for trace in traces:
        if trace.kind == OVERLAY:
            live.flush(repo, trace)
    lines = (repo.store.checkpoints.line(trace.n, annotations) for trace in traces)
    return iter(heapq.merge(*lines, key=lambda checkpoint: checkpoint.time, reverse=True))


def with_sources(repo: Repo, start: Checkpoint) -> Iterator[Checkpoint]:
    """A trace's line from `start` backwards, then its source's from the fork backwards, and so on."""
    store = repo.store
    last: Checkpoint | None = start
    while last:
        source = None if repo.confined_to else store.traces.source(store.traces.get(last.trace))
        line = store.checkpoints.line(last.trace, before=(last.step or 0) + 1)
        # A fork's first step only repeats what its source did.
        yield from takewhile(lambda checkpoint: checkpoint.cause != "fork", line) if source else line
        last = source


def _touching(store: Store, checkpoints: Iterable[Checkpoint], paths: list[bytes]) -> Iterator[Checkpoint]:
    names = set(paths)
    for checkpoint in checkpoints:
        changed = store.checkpoints.paths(checkpoint)
        mine = {path for path in changed if any(is_within(path, name) for name in names)}
        if mine:
            yield checkpoint
            if len(mine) < len(changed):
                names.update(old for old, new in _renames(store, checkpoint) if new in mine)


def _renames(store: Store, checkpoint: Checkpoint) -> Iterator[tuple[bytes, bytes]]:
    from overtrace.store.diff.files import file_changes

    if parent := store.checkpoints.parent(checkpoint):
        yield from ((c.old_path, c.path) for c in file_changes(store, parent.tree, checkpoint.tree))


def _forks(store: Store, ids: set[str]) -> list[ForkData]:
    return [
        {"trace": name, "source": source, "at": at, "first": first}
        for name, source, at, first in store.traces.forks()
        if at in ids or first in ids
    ]
