"""A trace's base as this machine's worktree has it.

An accept moves the base in every clone, but writes only one worktree. In the others, that work is still to
be written, however the base has moved since.
"""

from __future__ import annotations

from itertools import pairwise

from overtrace.store.checkpoints import Checkpoint
from overtrace.store.operations import Logged, originals
from overtrace.store.store import Store
from overtrace.store.traces import Trace, worktree_id

from .accepted import without
from .ancestry import sources


def base_here(store: Store, trace: Trace) -> Checkpoint:
    """The base, less what only other machines have accepted. Call it inside `Store.pinned`."""
    base, log = store.traces.base(trace), store.operations.of_trace(trace.n)
    foreign = {each.operation.id for each in log if each.kind == "accept" and not _is_local(store, each)}
    if not foreign:
        return base
    chains = originals(log)
    # The log is newest first, so each base gets the first operation that had it.
    made_by = {each.checkpoint.base: each for each in log}
    bases = store.traces.bases(trace)
    # What each base is here, by its number, and that before and after each operation, by its id.
    here = {bases[0].n: bases[0].tree}
    moves: dict[str, tuple[bytes, bytes]] = {}
    for old, new in pairwise(bases):
        before, logged = here[old.n], made_by.get(new.n)
        if logged and chains[logged.operation.id][0] in foreign:
            after = before
        elif logged and logged.kind in ("accept", "pull") and _is_local(store, logged):
            after = new.tree
        elif logged and logged.operation.undoes in moves:
            after = without(store, before, *moves[logged.operation.undoes])
        elif logged and (restored := _restored_base(store, logged, new)) in here:
            after = here[restored]
        else:
            after = without(store, new.tree, before, old.tree)
        here[new.n] = after
        if logged:
            moves[logged.operation.id] = before, after
    return base._replace(tree=here[base.n])


def _is_local(store: Store, logged: Logged) -> bool:
    """Whether it was made on this machine. The other half of a split trace brings such operations back."""
    checkpoints = store.checkpoints
    if not checkpoints.was_received(logged.checkpoint):
        return True
    base = checkpoints.get(logged.checkpoint.base)
    worktree = logged.operation.worktree if logged.kind == "accept" else checkpoints.origin(base).worktree
    return worktree.startswith(worktree_id(store.db, ""))


def _restored_base(store: Store, logged: Logged, new: Checkpoint) -> int:
    """The number of the earlier base that a restore brought back whole, or 0."""
    earlier = (store.checkpoints.get(each.base) for each in sources(store, logged))
    return next((each.n for each in earlier if logged.kind == "restore" and each.tree == new.tree), 0)
