"""Bring changes from elsewhere into a trace: one checkpoint's, other traces', or the worktree's."""

from __future__ import annotations

import os
from collections.abc import Sequence

from overtrace.ops.core import live
from overtrace.ops.core.repo import Repo
from overtrace.ops.core.revisions import resolve
from overtrace.ops.core.transitions import (
    Outcome,
    Target,
    editing,
    is_in_worktree,
    move_trace,
    require_kept,
    require_overlay,
)
from overtrace.ops.review.guards import protect_policy
from overtrace.store.checkpoints import Checkpoint
from overtrace.store.errors import Conflict, Refused, Usage
from overtrace.store.merge.lines import Labels
from overtrace.store.merge.merge_base import MERGED, common_checkpoint, merge_base
from overtrace.store.merge.trees import Clash, Merged, merge_trees
from overtrace.store.traces import WORKTREE, Trace


class MergeData(Outcome):
    # With `markers`: each has `path` and `reason`.
    conflicts: list[dict[str, str]]


class Merging:
    """Gives the tree of a merge. Conflicts are an error or, with `markers`, part of the result."""

    def __init__(self, markers: bool) -> None:
        self.markers = markers
        self._conflicts: list[dict[str, str]] = []

    def tree(self, merged: Merged) -> bytes:
        self._conflicts = [{"path": os.fsdecode(path), "reason": why} for path, why in merged.conflicts]
        if self._conflicts and not self.markers:
            raise Conflict(
                "the changes conflict, so nothing was written",
                "--markers writes both versions, for you to resolve",
                paths=list(dict.fromkeys(each["path"] for each in self._conflicts)),
                conflicts=self._conflicts,
                lines=[f"{each['path']}: {each['reason']}" for each in self._conflicts],
            )
        return merged.tree

    def data(self, result: Outcome) -> MergeData:
        return {**result, "conflicts": self._conflicts}


def apply(repo: Repo, revision: str, onto: str | None = None, markers: bool = False) -> MergeData:
    """Make the change that one checkpoint made, in a trace or in the worktree."""
    store = repo.store
    source = resolve(repo, revision)
    if source.parent is None or source.cause == "base":
        raise Usage(
            f"{source.short_id} is where its trace starts, so it holds no change",
            "`overtrace log` lists the later checkpoints",
        )
    before = store.checkpoints.get(source.parent).tree
    target = repo.trace(onto)
    merging = Merging(markers)
    message = f"from {source.short_id}"

    def applied(tree: bytes) -> bytes:
        return merging.tree(
            merge_trees(store, before, tree, source.tree, Labels(target.name, source.short_id))
        )

    if is_in_worktree(store, target):
        with editing(repo, repo.worktree_of(target)) as edit:
            prepared = edit.prepare(applied(edit.tree))
            protect_policy(edit, store.traces.get(source.trace), prepared.result["paths"], ())
            return merging.data(edit.commit(prepared, "apply", message))
    require_overlay(target, "apply to")
    require_kept(target)
    return merging.data(
        move_trace(repo, target, "apply", lambda now: Target(applied(store.traces.head(now).tree), message))
    )


def merge(repo: Repo, traces: Sequence[str], into: str | None = None, markers: bool = False) -> MergeData:
    """Merge the work of these traces into another, as one checkpoint. They themselves stay as they are."""
    store = repo.store
    target = repo.trace(into)
    if target.kind == WORKTREE:
        raise Refused("only `accept` merges into the worktree", "run `overtrace accept TRACE`")
    require_overlay(target, "merge into")
    require_kept(target)
    names = [traces] if isinstance(traces, str) else traces
    sources = list({each.n: live.settle(repo, each) for each in map(repo.trace, names)}.values())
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
        ids = {MERGED: " ".join(tip.id for tip in held[1:])} if tree != head.tree else {}
        return Target(tree, f"from {', '.join(source.name for source in sources)}", ids)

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
    return merge_base(store, base, common, store.traces.base(target).tree)


def _are_related(repo: Repo, *bases: Checkpoint) -> bool:
    """Rewriting git's history leaves no common commit, but it does leave common files."""
    first, second = (repo.store.trees.get(base.tree).items() for base in bases)
    commits = {repo.store.checkpoints.annotations(base).get("git.commit", "") for base in bases}
    if first & second or len(commits) == 1 or "" in commits:
        return True
    return bool(repo.worktree.merge_base(*commits))
