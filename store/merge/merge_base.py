"""What two traces have in common, through forks and earlier merges."""

from __future__ import annotations

from itertools import dropwhile

from overtrace.store.checkpoints import Checkpoint
from overtrace.store.store import Store
from overtrace.store.traces import OVERLAY

from .lines import Labels
from .trees import merge_trees

# On a merge's checkpoint: the ids of the checkpoints that it took in, between spaces.
MERGED = "merged"


def common_checkpoint(store: Store, first: Checkpoint, second: Checkpoint) -> Checkpoint | None:
    """The newest checkpoint whose work both already hold."""
    ours, theirs = _held(store, first), _held(store, second)
    shared = [min(ours[trace], theirs[trace], key=_step) for trace in ours.keys() & theirs.keys()]
    return max(shared, key=lambda checkpoint: checkpoint.n, default=None)


def merge_base(store: Store, base: Checkpoint, common: Checkpoint | None, target_base: bytes) -> bytes:
    """The tree that a trace with this present `base` differs from by just its work since `common`.

    Work that has been accepted counts too, unless the target has it through its own base.
    """
    since = _step(common) if common and common.trace == base.trace else 0
    tree = _before_accepts(store, base, since, target_base)
    # A trace that was forked from a real folder's history has that checkpoint as its base.
    if common is None or (common.trace != base.trace and store.traces.get(common.trace).kind != OVERLAY):
        return tree
    # What a pull has brought into the source since then is the worktree's, and not its own work.
    then = store.checkpoints.get(common.base)
    moved = merge_trees(store, then.tree, tree, common.tree, Labels())
    return tree if moved.conflicts else moved.tree


def accepts(store: Store, trace: int, since: int = 0) -> list[tuple[bytes, bytes]]:
    """The trace's base before and after each accept that came after this step, oldest first."""
    checkpoints = store.checkpoints
    steps = checkpoints.where("trace = ? AND cause = 'accept' AND step > ? ORDER BY step", trace, since)
    bases = (checkpoints.get(each.base) for each in steps)
    return [(old.tree, new.tree) for new in bases for old in checkpoints.where("c.n = ?", new.parent)]


def _before_accepts(store: Store, base: Checkpoint, since: int, target_base: bytes) -> bytes:
    def is_in_target(accept: tuple[bytes, bytes]) -> bool:
        # A conflict means that those lines have been edited again since they landed.
        merged = merge_trees(store, accept[0], target_base, accept[1], Labels())
        return bool(merged.conflicts) or merged.tree == target_base

    tree = base.tree
    for old, new in reversed(list(dropwhile(is_in_target, accepts(store, base.trace, since)))):
        reverted = merge_trees(store, new, tree, old, Labels())
        tree = tree if reverted.conflicts else reverted.tree
    return tree


def _held(store: Store, head: Checkpoint) -> dict[int, Checkpoint]:
    """For each trace, the furthest checkpoint that `head` descends from."""
    held: dict[int, Checkpoint] = {}
    waiting = [head]
    while waiting:
        each = waiting.pop()
        if each.trace not in held or _step(held[each.trace]) < _step(each):
            held[each.trace] = each
            waiting += store.checkpoints.where(
                "c.n = (SELECT parent FROM checkpoints WHERE trace = ? AND step = 0)", each.trace
            )
            waiting += _merged_into(store, each)
    return held


def _merged_into(store: Store, head: Checkpoint) -> list[Checkpoint]:
    """Merges from before a step back do not count, since that may have removed what they brought."""
    rows = store.db.rows(
        """SELECT value FROM annotations JOIN checkpoints ON n = checkpoint
           WHERE key = ?1 AND trace = ?2 AND step <= ?3 AND step > (
               SELECT coalesce(max(step), 0) FROM checkpoints
               WHERE trace = ?2 AND step <= ?3 AND cause IN ('undo', 'restore', 'discard'))""",
        *(MERGED, head.trace, _step(head)),
    )
    return [found for (ids,) in rows for id in ids.split() for found in store.checkpoints.with_prefix(id)]


def _step(checkpoint: Checkpoint) -> int:
    return checkpoint.step or 0
