"""Move a trace's base to the worktree's present state."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing

from overtrace.ops.core import live
from overtrace.ops.core.repo import Repo
from overtrace.ops.core.snapshots import record, scan_lock, snapshot
from overtrace.ops.core.transitions import (
    Outcome,
    Target,
    base_here,
    move_trace,
    require_kept,
    require_overlay,
)
from overtrace.store.checkpoints import Checkpoint
from overtrace.store.diff.files import file_changes
from overtrace.store.diff.trees import changed_paths
from overtrace.store.merge.lines import Labels
from overtrace.store.merge.trees import merge_trees
from overtrace.store.operations import Operation
from overtrace.store.store import Store
from overtrace.store.traces import DISCARDED, Trace
from overtrace.store.trees import parents
from overtrace.worktree.scan import Scan

from .merge import MergeData, Merging

# How often `follow` looks whether its trace is still there, when the worktree is quiet.
_IDLE_SECONDS = 1.0


def pull(repo: Repo, trace: str | None = None, markers: bool = False) -> MergeData:
    """Merge the worktree's changes into a trace, and make the worktree's present state its base."""
    store = repo.store
    found = _pullable(repo, trace)
    taken = snapshot(repo, repo.worktree_of(found))
    source = store.traces.head(taken.trace)
    merging = Merging(markers)

    def aim(now: Trace) -> Target:
        base, head = base_here(store, now).tree, store.traces.head(now).tree
        tree = merging.tree(merge_trees(store, base, head, source.tree, Labels(now.name, "the worktree")))
        return _target(store, now, source, tree, source.tree, merging.noting(Operation.new(source)))

    result = move_trace(repo, found, "pull", aim)
    _refresh_git(repo, found, taken.scan)
    live.refresh_dependencies(repo, found)
    return merging.data(result)


def follow(repo: Repo, trace: str | None = None) -> Iterator[Outcome]:
    """Keep pulling the files that the trace has not touched, until it is discarded. Yields each change."""
    import select

    from overtrace.worktree.watch.events import open_notices
    from overtrace.worktree.watch.incremental_scan import Follower

    store = repo.store
    found = _pullable(repo, trace)
    worktree = repo.worktree_of(found)
    with closing(open_notices([worktree.root])) as notices:
        follower = Follower(store, worktree, notices)
        while store.traces.where("n = ? AND state != ?", found.n, DISCARDED):
            if (delay := follower.delay()) != 0:
                select.select([notices], [], [], delay or _IDLE_SECONDS)
                follower.listen()
                continue
            with scan_lock(store, worktree), store.pinned():
                follower.catch_up()
                source = store.traces.head(record(repo, worktree, follower.tree, follower.nested, "edit"))
            result = _take_untouched(repo, found, source, Scan(b"", b"", [], [], [], list(follower.nested)))
            if result["paths"]:
                yield result


def _pullable(repo: Repo, name: str | None) -> Trace:
    trace = repo.trace(name)
    require_overlay(trace, "pull into")
    require_kept(trace)
    return trace


def _take_untouched(repo: Repo, trace: Trace, source: Checkpoint, scan: Scan) -> Outcome:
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
        _refresh_git(repo, trace, scan)
    return result


def _target(
    store: Store, trace: Trace, source: Checkpoint, tree: bytes, base: bytes, operation: Operation | None
) -> Target:
    old, origin = store.traces.base(trace), store.checkpoints.origin(source)
    has_moved = (base, _git_head(store, source)) != (old.tree, _git_head(store, old))
    origin = origin._replace(worktree=origin.worktree if base == source.tree else "")
    return Target(tree, f"from {source.short_id}", operation, base if has_moved else None, origin)


def _git_head(store: Store, checkpoint: Checkpoint) -> tuple[str, str]:
    origin = store.checkpoints.origin(checkpoint)
    return origin.commit, origin.branch


def _refresh_git(repo: Repo, trace: Trace, scan: Scan) -> None:
    from overtrace.ops.run.new_trace import prepare_git

    # One that was never mounted gets its git when it is.
    if (repo.store.trace_folder(trace) / "git").exists():
        prepare_git(repo, trace, scan, refresh=True)
