"""What a checkpoint descends from, and which operations still hold in it, read from the operation log."""

from __future__ import annotations

from overtrace.store.checkpoints import Checkpoint
from overtrace.store.operations import Logged, originals
from overtrace.store.store import Store


def in_effect(store: Store, head: Checkpoint) -> list[Logged]:
    """The operations of its own trace that made `head`, newest first, less those undone or rewound."""
    last_step = step_of(head)
    log = store.operations.of_trace(head.trace, last_step)
    chains = originals(log)
    # By original operation. The newest undo or redo of it that has not been rewound decides.
    holds: dict[str, bool] = {}
    found = []
    for each in log:
        if step_of(each.checkpoint) > last_step:
            continue
        original, does = chains[each.operation.id]
        if holds.setdefault(original, does) == does:
            found.append(each)
            if target := _rewound_to(store, each):
                last_step = step_of(target)
    return found


def ancestors(store: Store, head: Checkpoint) -> dict[int, Checkpoint]:
    """For each trace, the furthest checkpoint that `head` descends from, by forks, merges and sync."""
    found: dict[int, Checkpoint] = {}
    waiting = [head]
    while waiting:
        each = waiting.pop()
        if each.trace not in found or step_of(found[each.trace]) < step_of(each):
            found[each.trace] = each
            waiting += store.checkpoints.where(
                "c.n = (SELECT parent FROM checkpoints WHERE trace = ? AND step = 0)", each.trace
            )
            waiting += _merged_into(store, each)
            for step, other in store.operations.splits(each.trace):
                for twin in store.checkpoints.with_prefix(other):
                    shared = min(step, step_of(each))
                    waiting += store.checkpoints.where("trace = ? AND step = ?", twin.trace, shared)
    return found


def sources(store: Store, logged: Logged) -> list[Checkpoint]:
    """Those that have not been pruned."""
    return [found for id in logged.operation.sources for found in store.checkpoints.with_prefix(id)]


def step_of(checkpoint: Checkpoint) -> int:
    return checkpoint.step or 0


def _merged_into(store: Store, head: Checkpoint) -> list[Checkpoint]:
    """A merge stops counting once any of its paths is taken back, so that merging again brings it anew."""
    found = []
    taken_back: set[bytes] = set()
    for each in in_effect(store, head):
        if each.kind == "merge" and taken_back.isdisjoint(store.checkpoints.paths(each.checkpoint)):
            found += sources(store, each)
        elif each.kind in ("discard", "restore", "revert") and not _rewound_to(store, each):
            taken_back.update(store.checkpoints.paths(each.checkpoint))
    return found


def _rewound_to(store: Store, logged: Logged) -> Checkpoint | None:
    """The earlier checkpoint that a restore brought back whole."""
    result = logged.checkpoint
    found = sources(store, logged) if logged.kind == "restore" else ()
    return next((each for each in found if (each.trace, each.tree) == (result.trace, result.tree)), None)
