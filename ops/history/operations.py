"""List the operation log."""

from __future__ import annotations

from collections import defaultdict
from typing import TypedDict

from overtrace.ops.core.repo import Repo
from overtrace.ops.core.sandboxed import sandboxed
from overtrace.ops.core.transitions import decoded
from overtrace.store.content.times import timestamp
from overtrace.store.diff.trees import changed_paths
from overtrace.store.errors import Usage
from overtrace.store.operations import Logged, undone
from overtrace.store.store import Store
from overtrace.store.traces import REMOTE_WORKTREE, WORKTREE


class OperationData(TypedDict):
    id: str
    # "accept", "discard", "restore", "apply", "revert", "merge", "pull" or "undo".
    kind: str
    trace: str
    time: str
    paths: list[str]
    # Every trace that it changed, with the checkpoint that it wrote there.
    wrote: dict[str, str]
    # The ids of the checkpoints that it took from.
    sources: list[str]
    # The id of the operation that it reversed, and of the one that has reversed it.
    undoes: str | None
    undone_by: str | None
    # Whether another machine made it.
    received: bool


class OperationsData(TypedDict):
    operations: list[OperationData]
    # Whether the limit left some out.
    more: bool


@sandboxed("trace limit")
def operations(repo: Repo, trace: str | None = None, limit: int | None = None) -> OperationsData:
    """Operations, newest first. Outside a mount and with no trace named, those of every trace."""
    if (limit or 0) < 0:
        raise Usage("the number of operations is negative", "give 0 or more")
    store = repo.store
    is_named = trace or repo.current_name()
    traces = [repo.trace(trace)] if is_named else store.traces.lasting()
    rows = store.operations.of_traces([each.n for each in traces])
    grouped: dict[str, list[Logged]] = {}
    for row in sorted(rows, key=lambda each: each.checkpoint.time, reverse=True):
        grouped.setdefault(row.operation.id, []).insert(0, row)
    # One of several traces can be brought back alone, so an operation is undone if it is in its first.
    logs = defaultdict(list)
    for row in rows:
        logs[row.checkpoint.trace].append(row)
    reversed_by = {(n, id): by for n, log in logs.items() for id, by in undone(log).items()}
    shown = list(grouped.items())[:limit]
    described = [
        _describe(
            store,
            own if repo.confined_to else store.operations.parts(id),
            own[0],
            reversed_by.get((own[0].checkpoint.trace, id)),
        )
        for id, own in shown
    ]
    return {"operations": described, "more": len(shown) < len(grouped)}


def _describe(store: Store, parts: list[Logged], own: Logged, undone_by: str | None) -> OperationData:
    """`own` is its first row in the traces that were asked for."""
    traces = {each.checkpoint: store.traces.get(each.checkpoint.trace) for each in (own, *parts)}
    is_folder = traces[own.checkpoint].kind in (WORKTREE, REMOTE_WORKTREE)
    checkpoint, operation = parts[0] if is_folder else own
    return {
        "id": operation.id,
        "kind": checkpoint.cause,
        "trace": traces[checkpoint].name,
        "time": timestamp(checkpoint.time),
        "paths": sorted(
            {*decoded(_paths(store, Logged(checkpoint, operation))), *parts[-1].operation.created}
        ),
        "wrote": {trace.name: each.id for each, trace in traces.items()},
        "sources": list(operation.sources),
        "undoes": operation.undoes or None,
        "undone_by": undone_by,
        "received": store.checkpoints.was_received(checkpoint),
    }


def _paths(store: Store, logged: Logged) -> list[bytes]:
    """An accept changes the base and no file of its trace. Closing a trace concerns its whole change."""
    checkpoints, (checkpoint, operation) = store.checkpoints, logged
    if paths := checkpoints.paths(checkpoint):
        return paths
    base = checkpoints.get(checkpoint.base)
    if (parent := checkpoints.parent(checkpoint)) and parent.base != base.n:
        return list(changed_paths(store.trees, checkpoints.get(parent.base).tree, base.tree))
    return list(changed_paths(store.trees, base.tree, checkpoint.tree)) if operation.state_before else []
