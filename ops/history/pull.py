"""Move a trace's base to the worktree's present state."""

from __future__ import annotations

import select
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING

from overtrace.ops.core import live, packages
from overtrace.ops.core.repo import Repo
from overtrace.ops.core.sandboxed import sandboxed
from overtrace.ops.core.snapshots import read_worktree, record, scan_lock, snapshot
from overtrace.ops.core.transitions import (
    Outcome,
    Target,
    move_trace,
    outcome,
    require_kept,
    require_overlay,
)
from overtrace.ops.git.folders import follow_refs, follow_worktree
from overtrace.ops.git.from_ref import files_at, followed_ref, origin_at
from overtrace.ops.git.hints import rebase_steps
from overtrace.ops.review import submodules
from overtrace.store.checkpoints import Checkpoint
from overtrace.store.content.trees import parents
from overtrace.store.diff.files import file_changes
from overtrace.store.diff.trees import changed_paths
from overtrace.store.errors import Refused
from overtrace.store.merge.lines import Labels
from overtrace.store.merge.local_base import base_here
from overtrace.store.merge.trees import merge_trees
from overtrace.store.operations import Operation
from overtrace.store.store import Store
from overtrace.store.traces import DISCARDED, Trace
from overtrace.worktree.policy.rules import Rules

from .merge import MergeData, Merging

if TYPE_CHECKING:
    from overtrace.overlayfs.gitdir.follow import Followed
    from overtrace.worktree.git.ref_names import Resolved

# How often `follow` looks whether its trace is still there, when the worktree is quiet.
_IDLE_SECONDS = 1.0


class PullData(MergeData):
    # The refs of the trace's git that followed the real ones, and those that it has moved itself.
    refs: list[str]
    kept_refs: list[str]
    # The new branch that the trace is on, if it had to leave one so that that could follow.
    switched_to: str | None
    # The git ref that was pulled in place of the worktree.
    source: str | None


def pull(repo: Repo, trace: str | None = None, markers: bool = False, worktree: bool = False) -> PullData:
    """Merge the worktree's changes into a trace, and make the worktree's present state its base.

    A trace that began at another git ref than the worktree's gets that ref's new commits instead, unless
    `worktree` is set.
    """
    store = repo.store
    found = _pullable(repo, trace)
    if not worktree and (ref := followed_ref(repo, live.flush(repo, found))):
        return _pull_ref(repo, found, ref, markers)
    taken = snapshot(repo, repo.worktree_of(found))
    source = store.traces.head(taken.trace)
    here = submodules.Scanned(store, repo.worktree_of(found), source.tree)
    merging = Merging(markers, partial(rebase_steps, repo, found))

    def aim(now: Trace) -> Target:
        base, head = base_here(store, now).tree, store.traces.head(now).tree
        base = submodules.merge_base(here, now, base, head)
        tree = merging.tree(merge_trees(store, base, head, source.tree, Labels(now.name, "the worktree")))
        return _target(store, now, source, tree, source.tree, merging.noting(Operation.new(source)))

    result = move_trace(repo, found, "pull", aim)
    git = _refresh_git(repo, found, taken.scan.nested, result, source)
    packages.renew(repo, found, taken.scan)
    live.refresh_dependencies(repo, found)
    packages.free_soon(repo, found)
    return _data(merging.data(result), git)


def _pull_ref(repo: Repo, trace: Trace, ref: Resolved, markers: bool) -> PullData:
    store = repo.store
    merging = Merging(markers, partial(rebase_steps, repo, trace, ref))
    with store.pinned():
        scan = read_worktree(repo, Rules(repo.worktree_of(trace)))
        source = files_at(repo, trace, ref.commit, scan)

        def aim(now: Trace) -> Target:
            base, head = base_here(store, now), store.traces.head(now).tree
            if store.checkpoints.origin(base).commit == ref.commit:
                return Target(head, "", None)
            tree = merging.tree(merge_trees(store, base.tree, head, source, Labels(now.name, ref.label)))
            return Target(tree, f"from {ref.label}", merging.noting(Operation.new()), source, origin_at(ref))

        before = store.traces.head(live.flush(repo, trace))
        result = move_trace(repo, trace, "pull", aim)
    pulled = store.checkpoints.with_prefix(result["id"])[0]
    git = follow_refs(repo, trace, None if pulled.n == before.n else pulled, scan.nested)
    return {**_data(merging.data(result), git), "source": ref.label}


@sandboxed("trace")
def pull_refs(repo: Repo, trace: str | None = None) -> PullData:
    """Update a trace's branches, tags and remotes from the real ones, as `git fetch` would, and no file."""
    found = live.flush(repo, _pullable(repo, trace))
    git = follow_refs(repo, found)
    head = repo.store.traces.head(live.flush(repo, found))
    return _data({**outcome(repo.store, found, head.tree, head), "conflicts": []}, git)


def _data(merged: MergeData, git: Followed | None) -> PullData:
    updated, kept, switched_to = git or ((), (), None)
    branch = switched_to and switched_to.removeprefix("refs/heads/")
    return {**merged, "refs": list(updated), "kept_refs": list(kept), "switched_to": branch, "source": None}


def follow(repo: Repo, trace: str | None = None) -> Iterator[Outcome]:
    """Keep pulling the files that the trace has not touched, until it is discarded. Yields each change."""
    from overtrace.worktree.watch.incremental_scan import IncrementalScanner
    from overtrace.worktree.watch.source import open_file_events

    store = repo.store
    found = _pullable(repo, trace)
    if ref := followed_ref(repo, live.flush(repo, found)):
        raise Refused(
            f"{found.name} began at {ref.label}, and does not have the worktree's files",
            f"to merge them in and follow them: overtrace pull {found.name} --worktree --follow",
        )
    worktree = repo.worktree_of(found)
    with closing(open_file_events([worktree.root])) as events:
        scanner = IncrementalScanner(store, worktree, events)
        while (now := store.traces.with_number(found.n)) and now.state != DISCARDED:
            if (delay := scanner.delay()) != 0:
                select.select([events], [], [], delay or _IDLE_SECONDS)
                scanner.listen()
                continue
            with scan_lock(store, worktree), store.pinned():
                scanner.catch_up()
                source = store.traces.head(record(repo, worktree, scanner.tree, scanner.nested, "edit"))
            result = _take_untouched(repo, found, source, list(scanner.nested))
            if result["paths"]:
                yield result


def _pullable(repo: Repo, name: str | None) -> Trace:
    trace = repo.trace(name)
    require_overlay(trace, "pull into")
    require_kept(trace)
    return trace


def _take_untouched(repo: Repo, trace: Trace, source: Checkpoint, nested: list[bytes]) -> Outcome:
    """A touched file keeps its old base, so that a later accept or pull still merges both edits."""
    store = repo.store
    git_head = _git_head(store, store.traces.base(store.traces.get(trace.n)))

    def aim(now: Trace) -> Target:
        base, head = base_here(store, now).tree, store.traces.head(now).tree
        touched = set(changed_paths(store.trees, base, head))
        above = {folder for path in touched for folder in parents(path)}
        paths = set()
        for change in file_changes(store, base, source.tree):
            ends = {change.path, change.old_path}
            if all(end not in above and touched.isdisjoint((end, *parents(end))) for end in ends):
                paths |= ends
        tree, base = (store.trees.graft(each, source.tree, paths) for each in (head, base))
        return _target(store, now, source, tree, base, None)

    result = move_trace(repo, trace, "follow", aim)
    if git_head != _git_head(store, source):
        _refresh_git(repo, trace, nested, result, source)
    return result


def _target(
    store: Store, trace: Trace, source: Checkpoint, tree: bytes, base: bytes, operation: Operation | None
) -> Target:
    old, origin = store.traces.base(trace), store.checkpoints.origin(source)
    has_moved = (base, _git_head(store, source)) != (old.tree, _git_head(store, old))
    has_moved |= base != base_here(store, trace).tree
    origin = origin._replace(worktree=origin.worktree if base == source.tree else "")
    return Target(tree, f"from {source.short_id}", operation, base if has_moved else None, origin)


def _git_head(store: Store, checkpoint: Checkpoint) -> tuple[str, str]:
    origin = store.checkpoints.origin(checkpoint)
    return origin.commit, origin.branch


def _refresh_git(
    repo: Repo, trace: Trace, nested: list[bytes], moved: Outcome, source: Checkpoint
) -> Followed | None:
    return follow_worktree(repo, trace, nested, repo.store.checkpoints.with_prefix(moved["id"])[0], source)
