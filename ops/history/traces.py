"""List traces."""

from __future__ import annotations

import os
from collections import defaultdict
from typing import TypedDict

from overtrace.ops.core import live
from overtrace.ops.core.describe import timestamp
from overtrace.ops.core.repo import Repo
from overtrace.ops.core.sandboxed import sandboxed
from overtrace.overlayfs.layer.tables import layer_size
from overtrace.store.diff.trees import changes
from overtrace.store.traces import OPEN, OVERLAY, REMOTE_WORKTREE, THROWAWAY, WORKTREE, Trace
from overtrace.system.disk import folder_size


class TraceData(TypedDict):
    name: str
    state: str
    kind: str
    # Where it is mounted.
    path: str | None
    head: str
    created: str
    updated: str
    checkpoints: int
    # The paths that differ from the base.
    changed: int
    # Bytes: its changed files, its layer, and its private git folder, home folder and caches.
    size: int
    holds: list[str]
    forked_from: str | None
    # For each other open trace that changes some of the same files, those files.
    overlaps: dict[str, list[str]]


class ListData(TypedDict):
    traces: list[TraceData]
    database_size: int


@sandboxed("all")
def list_traces(repo: Repo, all: bool = False) -> ListData:
    """Open and mounted traces, oldest first. `all` adds closed ones and each worktree's own history."""
    store = repo.store
    listed = []
    touching: dict[bytes, list[TraceData]] = defaultdict(list)
    for trace in store.traces.where():
        if repo.confined_to not in (None, trace.n) or trace.kind == THROWAWAY:
            continue
        path = live.mount_path(repo, trace)
        if not (all or path or (trace.state == OPEN and trace.kind not in (WORKTREE, REMOTE_WORKTREE))):
            continue
        if path:
            trace = live.settle(repo, trace)
        changed = _changed(repo, trace)
        data = _describe(repo, trace, changed)
        data["path"] = str(path) if path else None
        listed.append(data)
        if trace.state == OPEN and trace.kind == OVERLAY:
            for each in changed:
                touching[each].append(data)
    for each, traces in touching.items():
        for one in traces:
            for other in traces:
                if other is not one:
                    one["overlaps"].setdefault(other["name"], []).append(os.fsdecode(each))
    return {"traces": listed, "database_size": store.db.size()}


def _changed(repo: Repo, trace: Trace) -> dict[bytes, int]:
    """Each changed path, with its present size."""
    traces = repo.store.traces
    found = changes(repo.store.trees, traces.base(trace).tree, traces.head(trace).tree)
    return {change.path: change.new.size if change.new else 0 for change in found if change.is_leaf}


def _describe(repo: Repo, trace: Trace, changed: dict[bytes, int]) -> TraceData:
    store = repo.store
    head, first = store.traces.head(trace), store.traces.first(trace)
    source = store.traces.source(trace)
    return {
        "name": trace.name,
        "state": trace.state,
        "kind": trace.kind,
        "path": None,
        "head": head.id,
        "created": timestamp(trace.created),
        "updated": timestamp(max(head.time, trace.closed or 0)),
        "checkpoints": (head.step or 0) - (first.step or 0) + 1,
        "changed": len(changed),
        "size": sum(changed.values()) + layer_size(store, trace) + folder_size(store.trace_folder(trace)),
        "holds": store.traces.holders(trace),
        "forked_from": store.traces.get(source.trace).name if source else None,
        "overlaps": {},
    }
