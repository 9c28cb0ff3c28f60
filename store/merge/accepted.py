"""What a trace's accepts have landed, read from the operation log."""

from __future__ import annotations

from typing import NamedTuple

from overtrace.store.checkpoints import Checkpoint
from overtrace.store.content.trees import Entry
from overtrace.store.diff.files import file_changes
from overtrace.store.diff.hunks import text_lines
from overtrace.store.operations import Operation, originals, undone
from overtrace.store.store import Store
from overtrace.store.traces import ACCEPTED, Trace

from .lines import Labels, merge_lines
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
        if (new := store.checkpoints.first("c.n = ? AND step IS NULL", checkpoint.base))
        if (old := store.checkpoints.parent(new))
    ]


def accepted(store: Store, trace: Trace) -> tuple[Checkpoint, Checkpoint] | None:
    """Two states that differ by all that the trace has landed, and by nothing else. None before an accept.

    They are bases of the trace. Where a pull came between accepts they have other trees: the first is the
    second with each accept taken out again.
    """
    found = _writes(store, trace.n)
    if not found:
        return None
    first = last = found[-1].new.tree
    with store.pinned():
        for each in reversed(found):
            first, last = _with_earlier(store, first, last, each.old.tree, each.new.tree)
    return found[0].old._replace(tree=first), found[-1].new._replace(tree=last)


def _with_earlier(store: Store, first: bytes, last: bytes, old: bytes, new: bytes) -> tuple[bytes, bytes]:
    """Two trees that differ by the change from `old` to `new`, and then by that from `first` to `last`."""
    merged = merge_trees(store, new, first, old, Labels())
    if not merged.conflicts:
        return merged.tree, last
    # Someone else has since changed what was landed in these files. Their edits must show on neither side.
    find, clashing = store.trees.find, {clash.path for clash in merged.conflicts}
    touched = [each for each in file_changes(store, old, new) if not each.is_folder]
    paths = {
        end
        for each in touched
        if clashing & {each.path, each.old_path} or (each.new and not find(first, each.path))
        for end in (each.path, each.old_path)
    }
    edits = {path: _overruled(store, *(find(tree, path) for tree in (first, new, last))) for path in paths}
    first = without(store, first, store.trees.graft(old, new, paths), new)
    return store.trees.graft(first, old, paths), store.trees.edit(last, edits)


def _overruled(store: Store, base: Entry | None, ours: Entry | None, theirs: Entry | None) -> Entry | None:
    """Our version with their change, which wins where the two conflict."""
    if base == theirs:
        return ours
    if not (base and ours and theirs) or any(e.is_folder or e.is_symlink for e in (base, ours, theirs)):
        return theirs
    was, mine, other = (text_lines(store.files, entry) for entry in (base, ours, theirs))
    if was is None or mine is None or other is None:
        return theirs
    return store.files.put(merge_lines(was, mine, other, None).text, theirs.mode, theirs)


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
