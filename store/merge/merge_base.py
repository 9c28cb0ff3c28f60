"""What two traces have in common, through forks, earlier merges and the worktree."""

from __future__ import annotations

from overtrace.store.checkpoints import Checkpoint
from overtrace.store.store import Store
from overtrace.store.traces import OVERLAY

from .accepted import Accept, accepts, without
from .ancestry import ancestors, step_of
from .lines import Labels
from .trees import merge_trees


def common_checkpoint(store: Store, first: Checkpoint, second: Checkpoint) -> Checkpoint | None:
    """The newest checkpoint whose work both already hold."""
    ours, theirs = ancestors(store, first), ancestors(store, second)
    shared = [min(ours[trace], theirs[trace], key=step_of) for trace in ours.keys() & theirs.keys()]
    # A trace holds the work in the folder that it began from, whichever row is newer in this store.
    return max(shared, key=lambda each: (_is_overlay(store, each), each.time, each.n), default=None)


def merge_base(store: Store, base: Checkpoint, common: Checkpoint | None, target_base: Checkpoint) -> bytes:
    """The tree that a trace with this present `base` differs from by just its work since `common`.

    Work that has been accepted counts too, unless the target's base descends from that accept.
    """
    since = step_of(common) if common and common.trace == base.trace else 0
    tree = base.tree
    for accept in reversed(accepts(store, base.trace)):
        if step_of(accept.checkpoint) > since and not _descends_from(store, target_base, accept):
            tree = without(store, tree, accept.old.tree, accept.new.tree)
    # A trace that was forked from a real folder's history has that checkpoint as its base.
    if common is None or (common.trace != base.trace and not _is_overlay(store, common)):
        return tree
    # What a pull has brought into the source since then is the worktree's, and not its own work.
    then = store.checkpoints.get(common.base)
    moved = merge_trees(store, then.tree, tree, common.tree, Labels())
    return tree if moved.conflicts else moved.tree


def _descends_from(store: Store, base: Checkpoint, accept: Accept) -> bool:
    """Whether the base was taken from the worktree and branch that the accept wrote to, after it did."""
    origin, operation = store.checkpoints.origin(base), accept.operation
    if not origin.worktree or (origin.worktree, origin.branch) != (operation.worktree, operation.branch):
        return False
    log = store.operations.of_trace(accept.checkpoint.trace)
    redone = [each.checkpoint.time for each in log if each.kind == "undo" and each.operation.worktree]
    if max([accept.checkpoint.time, *redone]) > origin.time:
        return False
    # `git stash` and `git reset` rewind a worktree with no operation. Then nothing of the accept is left.
    rest = merge_trees(store, accept.new.tree, base.tree, accept.old.tree, Labels())
    return bool(rest.conflicts) or rest.tree != base.tree


def _is_overlay(store: Store, checkpoint: Checkpoint) -> bool:
    return store.traces.get(checkpoint.trace).kind == OVERLAY
