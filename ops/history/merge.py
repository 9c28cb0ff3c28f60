"""Bring changes from elsewhere into a trace: one checkpoint's, other traces', or the worktree's."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

from overtrace.ops.core import live
from overtrace.ops.core.repo import Repo
from overtrace.ops.core.revisions import resolve
from overtrace.ops.core.sandboxed import sandboxed
from overtrace.ops.core.transitions import (
    Outcome,
    Target,
    is_in_worktree,
    move_trace,
    require_kept,
    require_overlay,
)
from overtrace.ops.core.worktree_edit import editing
from overtrace.ops.review.guards import protect_policy
from overtrace.store.checkpoints import Checkpoint
from overtrace.store.content.trees import EMPTY
from overtrace.store.errors import Conflict, Refused, Usage
from overtrace.store.git_folders import COMMIT, GIT
from overtrace.store.merge.lines import Labels
from overtrace.store.merge.merge_base import common_checkpoint, merge_base
from overtrace.store.merge.trees import Clash, Merged, merge_trees
from overtrace.store.operations import Operation
from overtrace.store.traces import WORKTREE, Trace


class MergeData(Outcome):
    # With `markers`: each has `path` and `reason`.
    conflicts: list[dict[str, str]]


class Merging:
    """Gives the tree of a merge. Conflicts are an error or, with `markers`, part of the result."""

    def __init__(self, markers: bool, more_hint: Callable[[], str] = str) -> None:
        """`more_hint` gives text to append to a conflict's hint, and is called only then."""
        self.markers = markers
        self._more_hint = more_hint
        self._conflicts: list[dict[str, str]] = []

    def tree(self, merged: Merged) -> bytes:
        self._conflicts = [{"path": os.fsdecode(path), "reason": why} for path, why in merged.conflicts]
        if self._conflicts and not self.markers:
            raise Conflict(
                "the changes conflict, so nothing was written",
                "--markers writes both versions, for you to resolve" + self._more_hint(),
                paths=list(dict.fromkeys(each["path"] for each in self._conflicts)),
                conflicts=self._conflicts,
                lines=[f"{each['path']}: {each['reason']}" for each in self._conflicts],
            )
        return merged.tree

    def noting(self, operation: Operation) -> Operation:
        """The operation, with the conflicts that the last merge wrote."""
        return operation._replace(conflicts=[(each["path"], each["reason"]) for each in self._conflicts])

    def data(self, result: Outcome) -> MergeData:
        return {**result, "conflicts": self._conflicts}


def apply(repo: Repo, revision: str, onto: str | None = None, markers: bool = False) -> MergeData:
    """Make the change that one checkpoint made, in a trace or in the worktree."""
    source = resolve(repo, revision)
    with repo.store.pinned():
        step = _Step("apply", f"from {source.short_id}", source, *_change(repo, source))
        return _repeat(repo, step, repo.trace(onto), Merging(markers))


@sandboxed("revision markers")
def revert(repo: Repo, revision: str, markers: bool = False) -> MergeData:
    """Take back the change that one checkpoint made in its own trace, and keep the later ones."""
    source = resolve(repo, revision)
    before, trace = _parent(repo, source), repo.store.traces.get(source.trace)
    if before.base != source.base:
        # Taking back only the files would make the worktree's changes look like the trace's own.
        operation = repo.store.operations.at(source)
        raise Usage(
            f"{source.short_id} moved the base of {trace.name}, which revert leaves alone",
            f"run `overtrace undo --operation {operation.id}`" if operation else "restore a state before it",
        )
    with repo.store.pinned():
        old, new = _change(repo, source)
        step = _Step("revert", f"take back {source.short_id}", source, new, old)
        return _repeat(repo, step, trace, Merging(markers))


class _Step(NamedTuple):
    cause: str
    message: str
    source: Checkpoint
    # The change to make, as two trees.
    old: bytes
    new: bytes


def _parent(repo: Repo, source: Checkpoint) -> Checkpoint:
    if source.parent is None or source.cause == "base":
        raise Usage(
            f"{source.short_id} is where its trace starts, so it holds no change",
            "`overtrace log` lists the later checkpoints",
        )
    return repo.store.checkpoints.get(source.parent)


def _change(repo: Repo, source: Checkpoint) -> tuple[bytes, bytes]:
    """The files before and after a checkpoint, or the commit that cut it."""
    before = _parent(repo, source)
    if source.cause == COMMIT and before.tree == source.tree:
        from overtrace.ops.git.commit_change import commit_change

        return commit_change(repo, source)
    if source.cause == GIT and before.tree == source.tree:
        raise Usage(
            f"{source.short_id} changed only git's state, and no file",
            f"`overtrace restore {before.short_id} --in-place` goes back to before it",
        )
    return before.tree, source.tree


def _repeat(repo: Repo, step: _Step, target: Trace, merging: Merging) -> MergeData:
    store, source = repo.store, step.source
    is_revert = step.cause == "revert"
    labels = Labels(target.name, f"before {source.short_id}" if is_revert else source.short_id)

    def aim(tree: bytes) -> Target:
        tree = merging.tree(merge_trees(store, step.old, tree, step.new, labels))
        return Target(tree, step.message, merging.noting(Operation.new(source)))

    if is_in_worktree(store, target):
        with editing(repo, repo.worktree_of(target)) as edit:
            tree = aim(edit.tree).tree
            prepared = edit.prepare(tree, earlier=step.new if is_revert else EMPTY)
            protect_policy(edit, store.traces.get(source.trace), prepared.result["paths"], ())
            operation = merging.noting(Operation.new(source))
            return merging.data(edit.commit(prepared, step.cause, step.message, operation))
    require_overlay(target, "revert in" if is_revert else "apply to")
    require_kept(target)
    return merging.data(move_trace(repo, target, step.cause, lambda now: aim(store.traces.head(now).tree)))


def merge(repo: Repo, traces: Sequence[str], into: str | None = None, markers: bool = False) -> MergeData:
    """Merge the work of these traces into another, as one checkpoint. They themselves stay as they are."""
    store = repo.store
    target = repo.trace(into)
    if target.kind == WORKTREE:
        raise Refused("only `accept` merges into the worktree", "run `overtrace accept TRACE`")
    require_overlay(target, "merge into")
    require_kept(target)
    names = [traces] if isinstance(traces, str) else traces
    sources = list({each.n: live.flush(repo, each) for each in map(repo.trace, names)}.values())
    for source in sources:
        _check_source(source, target)
    merging = Merging(markers)

    def aim(now: Trace) -> Target:
        head = store.traces.head(now)
        tree = head.tree
        conflicts: list[Clash] = []
        held = [head]
        for source in sources:
            tip = store.traces.head(source)
            base = _merge_base(repo, source, now, held)
            tree, found = merge_trees(store, base, tree, tip.tree, Labels(now.name, source.name))
            conflicts += found
            held.append(tip)
        tree = merging.tree(Merged(tree, conflicts))
        operation = merging.noting(Operation.new(*held[1:]))
        return Target(tree, f"from {', '.join(source.name for source in sources)}", operation)

    return merging.data(move_trace(repo, target, "merge", aim))


def _check_source(source: Trace, target: Trace) -> None:
    if source.n == target.n:
        raise Usage(f"cannot merge {source.name} into itself", "name another trace with --into")
    if source.kind == WORKTREE and source.worktree == target.worktree:
        raise Usage("the worktree is not merged, but pulled", f"run `overtrace pull {target.name}`")
    require_kept(source)


def _merge_base(repo: Repo, source: Trace, target: Trace, held: list[Checkpoint]) -> bytes:
    """`held` is the target's head, and the heads that this merge has already taken in."""
    store = repo.store
    base = store.traces.base(source)
    shared = filter(None, (common_checkpoint(store, store.traces.head(source), each) for each in held))
    common = max(shared, key=lambda checkpoint: checkpoint.n, default=None)
    if common is None and not _are_related(repo, base, store.traces.base(target)):
        raise Refused(
            f"{source.name} and {target.name} are unrelated: they began at commits with no common history",
            f"`overtrace apply REV --onto {target.name}` takes single checkpoints",
        )
    return merge_base(store, base, common, store.traces.base(target))


def _are_related(repo: Repo, *bases: Checkpoint) -> bool:
    """Rewriting git's history leaves no common commit, but it does leave common files."""
    first, second = (repo.store.trees.get(base.tree).items() for base in bases)
    commits = {repo.store.checkpoints.origin(base).commit for base in bases}
    if first & second or len(commits) == 1 or "" in commits:
        return True
    return bool(repo.worktree.merge_base(*commits))
