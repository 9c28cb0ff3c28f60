"""Take a trace or a worktree to a new state, as one checkpoint that `undo` can reverse."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, TypedDict

from overtrace.store.checkpoints import Checkpoint, Origin
from overtrace.store.diff.trees import changed_paths
from overtrace.store.errors import Moved, Refused
from overtrace.store.operations import Operation
from overtrace.store.store import Store
from overtrace.store.traces import ACCEPTED, DISCARDED, OPEN, OVERLAY, UNIT, WORKTREE, Trace

from . import live, packages
from .repo import Repo

# Others may be writing to the same trace.
_ATTEMPTS = 50


class Target(NamedTuple):
    """The state that a trace is to move to."""

    tree: bytes
    message: str
    # None for a step that `undo` passes over.
    operation: Operation | None
    # Only an overlay trace has a base that moves. Without `origin` it keeps the one that it has.
    base: bytes | None = None
    origin: Origin | None = None
    # The git state. Without it, git stays as it is.
    attached: bytes | None = None
    annotations: Mapping[str, str] | None = None


class Outcome(TypedDict):
    trace: str
    # The checkpoint that the trace is now at.
    id: str
    paths: list[str]
    # In a worktree: hidden and ignored paths in folders that would otherwise have gone.
    left_behind: list[str]


def move_trace(repo: Repo, trace: Trace, cause: str, aim: Callable[[Trace], Target]) -> Outcome:
    """Move an overlay trace. `aim` is given the up-to-date trace, and again if a write gets in between."""
    store = repo.store
    for _ in range(_ATTEMPTS):
        trace = live.flush(repo, trace)
        head = store.traces.head(trace)
        with store.pinned():
            tree, message, operation, base, origin, attached, annotations = aim(trace)
            if operation and trace.state == DISCARDED:
                operation = operation._replace(state_before=DISCARDED)
            is_loggable = operation and (operation.state_before or operation.undoes or operation.conflicts)
            if tree == head.tree and base is None and attached in (None, head.attached) and not is_loggable:
                return outcome(store, trace, head.tree, head)
            try:
                new = live.move(
                    *(repo, head, tree, cause),
                    message=message,
                    annotations=annotations,
                    operation=operation,
                    base=base,
                    origin=origin,
                    attached=attached,
                )
            except Moved:
                continue
        if base and cause in ("undo", "restore"):
            packages.follow_base(repo, trace)
        return outcome(store, trace, head.tree, new)
    raise Moved(f"{trace.name} is being written to without a pause", "stop what writes to it, and try again")


def mark(
    store: Store, trace: Trace, cause: str, message: str, state: str, operation: Operation
) -> Checkpoint:
    """Record a step that changes none of a trace's files, and set its state. Pending work keeps it open."""
    with store.db.transaction(durable=True):
        trace = store.traces.get(trace.n)
        head = store.traces.head(trace)
        new = store.traces.append(trace, head.tree, cause, message=message, attached=head.attached)
        if state == ACCEPTED and trace.kind == OVERLAY and head.tree != store.traces.base(trace).tree:
            state = OPEN
        if state != store.traces.get(trace.n).state:
            store.traces.set_state(trace, state)
        store.operations.add(
            new, operation._replace(state_before=trace.state if state != trace.state else "")
        )
    return new


def ready_to_discard(repo: Repo, trace: Trace) -> Trace:
    """Unmount it, and put its last writes into a checkpoint. Raises `Refused` if it is in use."""
    if trace.kind == OVERLAY:
        from overtrace.ops.run.mount import unmount

        unmount(repo, trace.name)
    return live.flush(repo, trace)


def is_in_worktree(store: Store, trace: Trace) -> bool:
    """Whether the trace is the history of a real folder on this machine, or a part of that."""
    return trace.kind in (WORKTREE, UNIT) and not store.checkpoints.was_received(store.traces.base(trace))


def require_overlay(trace: Trace, action: str) -> None:
    if trace.kind != OVERLAY:
        raise Refused(
            f"cannot {action} {trace.name}: it is the history of a real folder",
            f"`overtrace fork {trace.name} NAME` makes a trace of it, and `overtrace restore` has its files",
        )


def require_kept(trace: Trace) -> None:
    if trace.state == DISCARDED:
        raise Refused(f"{trace.name} has been discarded", f"`overtrace undo {trace.name}` brings it back")


def outcome(store: Store, trace: Trace, before: bytes, now: Checkpoint) -> Outcome:
    paths = decoded(changed_paths(store.trees, before, now.tree))
    return {"trace": trace.name, "id": now.id, "paths": paths, "left_behind": []}


def decoded(paths: Iterable[bytes]) -> list[str]:
    return list(map(os.fsdecode, paths))
