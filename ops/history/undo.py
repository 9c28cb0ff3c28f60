"""Reverse an operation.

Each of an operation's checkpoints has the state before it as its parent, so nothing else needs keeping. The
way back is a merge, which spares the edits made since.
"""

from __future__ import annotations

import os
from collections.abc import Mapping

from overtrace.ops.core import live
from overtrace.ops.core.repo import Repo
from overtrace.ops.core.transitions import (
    Outcome,
    Target,
    is_in_worktree,
    mark,
    move_trace,
    outcome,
    ready_to_discard,
)
from overtrace.ops.core.worktree_edit import WorktreeEdit, editing
from overtrace.ops.review.accept import stored_uncaptured
from overtrace.store.checkpoints import Checkpoint, Origin
from overtrace.store.content.trees import Entry
from overtrace.store.diff.trees import changes
from overtrace.store.errors import NotFound, Refused, Usage
from overtrace.store.merge.accepted import without
from overtrace.store.merge.lines import Labels
from overtrace.store.merge.trees import merge_trees
from overtrace.store.operations import Logged, Operation, undone
from overtrace.store.store import Store
from overtrace.store.traces import DISCARDED, OVERLAY, UNIT, WORKTREE, Trace
from overtrace.worktree.git.trace_state import is_alike

from .losses import Loss, recent_loss
from .merge import MergeData, Merging


class UndoData(MergeData):
    # The kind of the operation that was reversed, its checkpoint's id and its own.
    undone: str
    undone_id: str
    undone_operation: str
    # Other traces that the operation had discarded or brought back.
    others: list[str]
    # How to bring back files that were destroyed in a watched worktree since the operation.
    recovery: str | None


def undo(
    repo: Repo, trace: str | None = None, markers: bool = False, operation: str | None = None
) -> UndoData:
    """Reverse the last operation, or the one with this id, and keep the work done since.

    Outside a mount and with no trace named, the last one is that made here in any trace of this worktree.
    """
    store = repo.store
    named = repo.trace(trace) if trace or (operation is None and repo.current_name()) else None
    loss = recent_loss(repo) if operation is None and (not named or is_in_worktree(store, named)) else None
    if operation is not None:
        parts = _named_parts(store, store.operations.full_id(operation), named)
    else:
        parts = _last_parts(repo, named)
        loss = loss if loss and (not parts or loss.last.n > parts[-1].checkpoint.n) else None
        _check_is_meant(store, parts, loss)
    merging = Merging(markers)
    reversal = _Reversal(repo, merging, parts)
    result = merging.data(reversal.run())
    shown = reversal.written if reversal.written and not named else parts[0]
    return {
        **result,
        "undone": parts[0].kind,
        "undone_id": shown.checkpoint.id,
        "undone_operation": shown.operation.id,
        "others": [store.traces.get(each.checkpoint.trace).name for each in reversal.others],
        "recovery": loss.advice if loss else None,
    }


def _last_parts(repo: Repo, named: Trace | None) -> list[Logged]:
    store = repo.store
    if named and named.state == DISCARDED and (closing := _closing_step(store, named)):
        return [closing]
    traces = [named] if named else store.traces.all(OVERLAY, UNIT, WORKTREE, worktree=repo.worktree.key)
    if named and named.kind == UNIT:
        traces += store.traces.all(WORKTREE, worktree=named.worktree)
    found = store.operations.of_traces([each.n for each in traces], local=not named, limit=1)
    if not found:
        return []
    if store.checkpoints.was_received(found[0].checkpoint):
        return found
    parts = store.operations.parts(found[0].operation.id)
    # Naming one of the traces that were discarded or brought back together concerns only that one.
    return found if named and _only_sets_state(store, found[0]) else _not_undone(store, parts)


def _check_is_meant(store: Store, parts: list[Logged], loss: Loss | None) -> None:
    """Whoever has just destroyed files wants those back, not an older operation reversed."""
    if not parts:
        hint = (
            loss.advice
            if loss
            else "`overtrace restore REV --in-place` and `overtrace revert REV` take back edits"
        )
        raise NotFound("there is no operation to undo", hint)
    if loss is None:
        return
    (checkpoint, operation), origin = parts[-1], store.checkpoints.origin
    # A write to the worktree that is not committed yet may well be what the user is trying to take back.
    if checkpoint.trace != loss.last.trace or origin(checkpoint).commit != origin(loss.last).commit:
        name = store.traces.get(parts[0].checkpoint.trace).name
        raise Refused(
            f"the last operation, the {parts[0].kind} in {name}, came before files were destroyed, "
            f"so it was not undone; `overtrace undo --operation {operation.id}` undoes it",
            loss.advice,
        )


def _named_parts(store: Store, id: str, named: Trace | None) -> list[Logged]:
    parts = store.operations.parts(id)
    if named:
        own = [each for each in store.operations.of_trace(named.n) if each.operation.id == id]
        if not own:
            raise Usage(f"operation {id} did not change {named.name}", "leave out the trace's name")
        parts = own if own[0] not in parts or _only_sets_state(store, own[0]) else parts
    elif store.checkpoints.was_received(parts[0].checkpoint) and not _only_sets_state(store, parts[0]):
        parts = parts[:1]  # sync may have split its trace in two
    if not (left := _not_undone(store, parts)):
        by = undone(store.operations.of_trace(parts[0].checkpoint.trace))[id]
        raise Refused(
            f"operation {id} has been undone already", f"`overtrace undo --operation {by}` redoes it"
        )
    return left


def _not_undone(store: Store, parts: list[Logged]) -> list[Logged]:
    logs = ((each, store.operations.of_trace(each.checkpoint.trace)) for each in parts)
    return [each for each, log in logs if each.operation.id not in undone(log)]


def _closing_step(store: Store, trace: Trace) -> Logged | None:
    """Naming a discarded trace brings it back, even if an earlier accept of it has been undone since."""
    log = store.operations.of_trace(trace.n)
    return next((each for each in log if _only_sets_state(store, each)), None)


def _only_sets_state(store: Store, logged: Logged) -> bool:
    checkpoint, operation = logged
    if not operation.state_before or operation.worktree or logged.kind == "accept":
        return False
    parent = store.checkpoints.parent(checkpoint) or checkpoint
    return (parent.tree, parent.base) == (checkpoint.tree, checkpoint.base)


class _Reversal:
    def __init__(self, repo: Repo, merging: Merging, parts: list[Logged]) -> None:
        self.repo = repo
        self.store = store = repo.store
        self.merging = merging
        self.operation = Operation.new(undoes=parts[0].operation.id)
        # Its checkpoint in a worktree, in the trace that it was about, and in those that it only closed.
        self.written = next((each for each in parts if self._trace(each).kind == WORKTREE), None)
        rest = [each for each in parts if each is not self.written]
        self.main = rest[0] if rest and not (self.written and _only_sets_state(store, rest[0])) else None
        self.others = [each for each in rest if each is not self.main]

    def run(self) -> Outcome:
        if self.written:
            return self._in_worktree(self.written)
        assert self.main
        main, trace = self.main, self._trace(self.main)
        if main.kind == "accept" or main.operation.worktree:
            raise NotFound(
                f"this store has no record of what accepting {trace.name} wrote",
                "it was accepted on another machine, or that record has been pruned",
            )
        if not _only_sets_state(self.store, main):
            return move_trace(self.repo, trace, "undo", lambda now: self._aim(now, main.checkpoint))
        self._get_ready([main, *self.others])
        with self.store.db.transaction(durable=True):
            self._reverse_states([main, *self.others])
        trace = self._trace(main)
        return outcome(self.store, trace, self.store.traces.base(trace).tree, self.store.traces.head(trace))

    def _get_ready(self, parts: list[Logged]) -> None:
        for each in parts:
            act = ready_to_discard if each.operation.state_before == DISCARDED else live.flush
            act(self.repo, self._trace(each))

    def _reverse_states(self, parts: list[Logged]) -> None:
        for each in parts:
            message, state = _message(each.checkpoint), each.operation.state_before
            mark(self.store, self._trace(each), "undo", message, state, self.operation)

    def _aim(self, trace: Trace, last: Checkpoint) -> Target:
        head = self.store.traces.head(trace)
        tree = self._reverse(last, head.tree, trace.name)
        # What git has done since is later work too.
        attached = self._parent(last).attached if is_alike(self.store, head.attached, last.attached) else None
        operation = self.merging.noting(self.operation)
        return Target(tree, _message(last), operation, *self._earlier_base(trace, last), attached)

    def _in_worktree(self, logged: Logged) -> Outcome:
        store, main = self.store, self.main
        written, original = logged
        with editing(self.repo, self.repo.worktree_of(self._trace(logged))) as edit:
            trace = live.flush(self.repo, self._trace(main)) if main else None
            # A file that was written may be ignored by now, so that scans no longer see it.
            found = changes(store.trees, self._parent(written).tree, written.tree)
            edit.include({path: new for path, _, new in found if new and not new.is_folder})
            tree = self._reverse(written, edit.tree, "the worktree")
            uncaptured = _reverse_uncaptured(self.repo, edit, trace, original) if trace else {}
            prepared = edit.prepare(tree, uncaptured, earlier=self._parent(written).tree)
            base, origin = self._earlier_base(trace, main.checkpoint) if trace and main else (None, None)
            self._get_ready(self.others)

            def also() -> None:
                if trace and main:
                    if base:
                        store.traces.rebase(trace, base, origin)
                    # A later discard is later work, and stays.
                    state = (
                        DISCARDED if trace.state == DISCARDED else main.operation.state_before or trace.state
                    )
                    mark(store, trace, "undo", _message(main.checkpoint), state, edit.located(self.operation))
                self._reverse_states(self.others)

            operation = self.operation._replace(created=original.removed, removed=original.created)
            message = _message((main or logged).checkpoint)
            return edit.commit(prepared, "undo", message, self.merging.noting(operation), also)

    def _reverse(self, last: Checkpoint, present: bytes, name: str) -> bytes:
        labels = Labels(name, f"the undo of {last.cause}")
        return self.merging.tree(merge_trees(self.store, last.tree, present, self._parent(last).tree, labels))

    def _earlier_base(self, trace: Trace, last: Checkpoint) -> tuple[bytes | None, Origin | None]:
        """The base and its origin as they were, if the operation moved them."""
        checkpoints = self.store.checkpoints
        after, before = checkpoints.get(last.base), checkpoints.get(self._parent(last).base)
        if after.n == before.n:
            return None, None
        # A later accept or pull may have moved it on since.
        present = self.store.traces.base(trace)
        tree = without(self.store, present.tree, before.tree, after.tree)
        then, since, now = map(checkpoints.origin, (before, after, present))
        return tree, then if since == now else now._replace(worktree="")

    def _trace(self, logged: Logged) -> Trace:
        return self.store.traces.get(logged.checkpoint.trace)

    def _parent(self, checkpoint: Checkpoint) -> Checkpoint:
        return self.store.checkpoints.get(checkpoint.parent or 0)


def _reverse_uncaptured(
    repo: Repo, edit: WorktreeEdit, trace: Trace, operation: Operation
) -> Mapping[bytes, Entry | None]:
    """Files that were taken by name go only while they are as the trace has them, so that none is lost."""
    files = stored_uncaptured(repo, trace, list(map(os.fsencode, operation.created or operation.removed)))
    if operation.removed:
        return {path: entry for path, entry in files.items() if edit.is_free(path)}
    edit.include(files)
    return {path: None for path in files if repo.store.trees.find(edit.tree, path) == files[path]}


def _message(checkpoint: Checkpoint) -> str:
    return f"reverse {checkpoint.cause} {checkpoint.short_id}"
