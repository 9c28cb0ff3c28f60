"""Reverse the last operation.

Each operation is one checkpoint, so its parent is the state before it and nothing else needs keeping. The
way back is a merge, which spares the edits made since. An accept has a second checkpoint, in the worktree.
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping

from overtrace.ops.core import live
from overtrace.ops.core.repo import Repo
from overtrace.ops.core.transitions import (
    STATE_BEFORE,
    Outcome,
    Target,
    change_state,
    editing,
    mark,
    move_trace,
)
from overtrace.ops.core.worktree_edit import CREATED, PAIRED, REMOVED, WorktreeEdit
from overtrace.ops.review.accept import stored_uncaptured
from overtrace.store.checkpoints import Checkpoint
from overtrace.store.diff.trees import changes
from overtrace.store.errors import NotFound
from overtrace.store.merge.lines import Labels
from overtrace.store.merge.trees import merge_trees
from overtrace.store.store import Store
from overtrace.store.traces import ACCEPTED, DISCARDED, OPEN, OVERLAY, UNIT, WORKTREE, Trace
from overtrace.store.trees import Entry

from .merge import MergeData, Merging

_OPERATIONS = "'accept', 'discard', 'restore', 'apply', 'merge', 'pull', 'undo'"


class UndoData(MergeData):
    # The cause of the checkpoint that was reversed, and its id.
    undone: str
    undone_id: str


def undo(repo: Repo, trace: str | None = None, markers: bool = False) -> UndoData:
    """Reverse the last accept, discard, restore, apply, merge, pull or undo, and keep the edits made since.

    Outside a mount and with no trace named, that is the last one made here in any trace of this worktree.
    """
    last = _last_operation(repo, trace)
    merging = Merging(markers)
    result = merging.data(_Reversal(repo, merging).run(last))
    return {**result, "undone": last.cause, "undone_id": last.id}


def _last_operation(repo: Repo, name: str | None) -> Checkpoint:
    store = repo.store
    is_named = bool(name or repo.current_name())
    if is_named:
        traces = [repo.trace(name)]
        if traces[0].state == DISCARDED and (closing := _closing_step(store, traces[0])):
            return closing
        if traces[0].kind == UNIT:
            traces += store.traces.where("kind = ? AND worktree = ?", WORKTREE, traces[0].worktree)
    else:
        traces = store.traces.where(
            "worktree = ? AND kind IN (?, ?, ?)", repo.worktree.key, OVERLAY, UNIT, WORKTREE
        )
    found = store.checkpoints.where(
        f"""+trace IN (SELECT value FROM json_each(?)) AND cause IN ({_OPERATIONS})
            AND c.n NOT IN (SELECT copy FROM unit_copies)
            AND (? OR c.n NOT IN (SELECT checkpoint FROM received)) ORDER BY c.n DESC LIMIT 1""",
        *(json.dumps([each.n for each in traces]), is_named),
    )
    if not found:
        raise NotFound("there is nothing to undo", "`overtrace restore REV --in-place` takes back edits")
    return found[0]


def _closing_step(store: Store, trace: Trace) -> Checkpoint | None:
    """Naming a discarded trace brings it back, even if an earlier accept of it has been undone since."""
    found = store.checkpoints.where(
        """trace = ? AND cause IN ('discard', 'undo')
           AND c.n IN (SELECT checkpoint FROM annotations WHERE key = ?) ORDER BY step DESC LIMIT 1""",
        *(trace.n, STATE_BEFORE),
    )
    return found[0] if found else None


class _Reversal:
    def __init__(self, repo: Repo, merging: Merging) -> None:
        self.repo = repo
        self.store = repo.store
        self.merging = merging

    def run(self, last: Checkpoint) -> Outcome:
        store = self.store
        trace = store.traces.get(last.trace)
        written = last if trace.kind == WORKTREE else _worktree_half(store, last)
        if written:
            return self._in_worktree(written)
        if last.cause == "accept":
            raise NotFound(
                f"this store has no record of what accepting {trace.name} wrote",
                "it was accepted on another machine, or that record has been pruned",
            )
        state, parent = self._state_before(last), self._parent(last)
        if state and (last.tree, last.base) == (parent.tree, parent.base):
            return change_state(self.repo, trace, "undo", _message(last), state)
        return move_trace(self.repo, trace, "undo", lambda now: self._aim(now, last))

    def _aim(self, trace: Trace, last: Checkpoint) -> Target:
        tree = self._reverse(last, self.store.traces.head(trace).tree, trace.name)
        return Target(tree, _message(last), {"undoes": last.id}, *self._earlier_base(trace, last))

    def _in_worktree(self, written: Checkpoint) -> Outcome:
        store = self.store
        notes = store.checkpoints.annotations(written)
        paired = next(iter(store.checkpoints.with_prefix(notes.get(PAIRED, ""))), None)
        with editing(self.repo, self.repo.worktree_of(store.traces.get(written.trace))) as edit:
            trace = live.settle(self.repo, store.traces.get(paired.trace)) if paired else None
            # A file that was written may be ignored by now, so that scans no longer see it.
            found = changes(store.trees, self._parent(written).tree, written.tree)
            edit.include({path: new for path, _, new in found if new and not new.is_folder})
            tree = self._reverse(written, edit.tree, "the worktree")
            uncaptured = _reverse_uncaptured(self.repo, edit, trace, notes) if trace else {}
            prepared = edit.prepare(tree, uncaptured, earlier=self._parent(written).tree)
            base = self._earlier_base(trace, paired) if trace and paired else (None, None)

            def also() -> Mapping[str, str]:
                if not (trace and paired):
                    return {}
                if base[0]:
                    store.traces.rebase(trace, base[0], base[1])
                new = mark(store, trace, "undo", _message(paired), self._state_before(paired) or trace.state)
                return {PAIRED: new.id, CREATED: notes.get(REMOVED, ""), REMOVED: notes.get(CREATED, "")}

            return edit.commit(prepared, "undo", _message(paired or written), also)

    def _reverse(self, last: Checkpoint, present: bytes, name: str) -> bytes:
        labels = Labels(name, f"the undo of {last.cause}")
        return self.merging.tree(merge_trees(self.store, last.tree, present, self._parent(last).tree, labels))

    def _earlier_base(self, trace: Trace, last: Checkpoint) -> tuple[bytes | None, Mapping[str, str] | None]:
        """The base and its annotations as they were, if the operation moved them."""
        checkpoints = self.store.checkpoints
        after, before = checkpoints.get(last.base), checkpoints.get(self._parent(last).base)
        if after.n == before.n:
            return None, None
        # `pull --follow` may have moved it on since.
        merged = merge_trees(
            self.store, after.tree, self.store.traces.base(trace).tree, before.tree, Labels()
        )
        return before.tree if merged.conflicts else merged.tree, checkpoints.annotations(before)

    def _state_before(self, checkpoint: Checkpoint) -> str | None:
        state = self.store.checkpoints.annotations(checkpoint).get(STATE_BEFORE)
        return state if state in (OPEN, ACCEPTED, DISCARDED) else None

    def _parent(self, checkpoint: Checkpoint) -> Checkpoint:
        return self.store.checkpoints.get(checkpoint.parent or 0)


def _worktree_half(store: Store, checkpoint: Checkpoint) -> Checkpoint | None:
    """A sandbox can annotate its own trace, so only the worktree's checkpoint says which two are a pair."""
    found = store.checkpoints.where(
        """c.n IN (SELECT checkpoint FROM annotations WHERE key = ? AND value = ?)
           AND (SELECT kind FROM traces WHERE n = c.trace) = ?""",
        *(PAIRED, checkpoint.id, WORKTREE),
    )
    return found[0] if found else None


def _reverse_uncaptured(
    repo: Repo, edit: WorktreeEdit, trace: Trace, notes: Mapping[str, str]
) -> Mapping[bytes, Entry | None]:
    """Files that were taken by name go only while they are as the trace has them, so that none is lost."""
    named = json.loads(notes.get(CREATED) or notes.get(REMOVED) or "[]")
    files = stored_uncaptured(repo, trace, list(map(os.fsencode, named)))
    if REMOVED in notes:
        return {path: entry for path, entry in files.items() if edit.is_free(path)}
    edit.include(files)
    return {path: None for path in files if repo.store.trees.find(edit.tree, path) == files[path]}


def _message(checkpoint: Checkpoint) -> str:
    return f"reverse {checkpoint.cause} {checkpoint.short_id}"
