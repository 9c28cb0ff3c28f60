"""What a trace's accepts have landed, read from the operation log."""

from __future__ import annotations

from typing import NamedTuple

from overtrace.store.checkpoints import Checkpoint
from overtrace.store.operations import Operation, originals, undone
from overtrace.store.store import Store
from overtrace.store.traces import ACCEPTED, Trace

from .lines import Labels
from .trees import merge_trees


class Accept(NamedTuple):
    checkpoint: Checkpoint
    operation: Operation
    # The trace's base before and after it. They differ by what it took.
    old: Checkpoint
    new: Checkpoint


def accepts(store: Store, trace: int) -> list[Accept]:
    """Those that have not been undone, oldest first."""
    reversed_ids = undone(store.operations.of_trace(trace))
    found = _writes(store, trace)
    return [each for each in found if not each.operation.undoes and each.operation.id not in reversed_ids]


def _writes(store: Store, trace: int) -> list[Accept]:
    """Every accept, and each undo and redo of one. Oldest first."""
    log = store.operations.of_trace(trace)
    chains, ids = originals(log), {each.operation.id for each in log if each.kind == "accept"}
    return [
        Accept(checkpoint, operation, old, new)
        for checkpoint, operation in reversed(log)
        if chains[operation.id][0] in ids
        for new in store.checkpoints.where("c.n = ? AND step IS NULL", checkpoint.base)
        for old in store.checkpoints.where("c.n = ?", new.parent)
    ]


def accepted(store: Store, trace: Trace) -> tuple[Checkpoint, Checkpoint] | None:
    """Two states that differ by all that the trace has landed, and by nothing else. None before an accept.

    They are bases of the trace. Where a pull came between accepts, the first has another tree: the second's,
    with each accept taken out again.
    """
    found = _writes(store, trace.n)
    if not found:
        return None
    tree = found[-1].new.tree
    with store.pinned():
        for each in reversed(found):
            tree = without(store, tree, each.old.tree, each.new.tree)
    return found[0].old._replace(tree=tree), found[-1].new


def without(store: Store, tree: bytes, old: bytes, new: bytes) -> bytes:
    """The tree less the change from `old` to `new`. A file whose lines have changed again goes back whole."""
    merged = merge_trees(store, new, tree, old, Labels())
    if not merged.conflicts:
        return merged.tree
    paths = {clash.path for clash in merged.conflicts}
    rest = store.trees.graft(old, new, paths)
    merged = merge_trees(store, new, tree, rest, Labels())
    return store.trees.graft(merged.tree, old, paths)


def work(store: Store, trace: Trace) -> tuple[Checkpoint, Checkpoint] | None:
    """The states before and after a trace's work: what landed if it is accepted, else what it last held."""
    found = (accepted(store, trace) if trace.state == ACCEPTED else None) or store.traces.last_change(trace)
    return found if found and found[0].tree != found[1].tree else None
