"""Start a trace from a checkpoint of another."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TypedDict

from overtrace.ops.core import live, packages
from overtrace.ops.core.repo import Repo
from overtrace.ops.core.revisions import resolve
from overtrace.overlayfs.mount import client, table
from overtrace.store.checkpoints import Checkpoint
from overtrace.store.content.promises import fetch_trees
from overtrace.store.errors import NotFound, OvertraceError, Usage
from overtrace.store.gc.prune import drop_trace
from overtrace.store.store import Store
from overtrace.store.traces import OVERLAY, THROWAWAY, WORKTREE, Trace, check_new_name
from overtrace.system.durable import replace_file
from overtrace.worktree.dependencies.baseline import BASELINE_FILE, LOST_FILE
from overtrace.worktree.policy.traces import RETAINED_FILE


class ForkData(TypedDict):
    trace: str
    # The new trace's head.
    id: str
    # The trace and the checkpoint that it left from, or the git ref and its commit.
    source: str
    at: str
    # Those that differ between that ref and the worktree, whose packages the trace has.
    lock_files: list[str]


def fork(repo: Repo, revision: str, name: str, *, kind: str = OVERLAY) -> ForkData:
    """A new trace that holds a checkpoint's files, and its git state, and the packages of its trace.

    It has the base that its source had then, so accepting it lands the source's work up to there too. A
    checkpoint of a real folder becomes the base itself. So does a git ref that names no trace or checkpoint.
    """
    check_new_name(name)
    store = repo.store
    try:
        point = resolve(repo, revision)
    except (NotFound, Usage) as error:
        return _fork_ref(repo, revision, name, error)
    source = store.traces.get(point.trace)
    if source.kind == OVERLAY:
        live.flush(repo, source)  # a package that was just installed may still be in the daemon's memory
    fetch_trees(store, filter(None, [_base(store, source, point).tree, point.tree, point.attached]))
    with store.pinned(), store.db.transaction(durable=True):
        # Read again, now that neither pruning nor redaction can come between.
        point = store.checkpoints.get(point.n)
        new = _create(store, source, point, name, kind)
        if client.has_layer(store, source):
            store.layers.copy(source, new)
    try:
        with packages.not_freed(repo, source):
            _copy_folder(store.trace_folder(source), store.trace_folder(new))
    except BaseException:
        drop_trace(store, new)
        raise
    return {
        "trace": new.name,
        "id": store.traces.head(new).id,
        "source": source.name,
        "at": point.id,
        "lock_files": [],
    }


def _fork_ref(repo: Repo, ref: str, name: str, not_a_checkpoint: OvertraceError) -> ForkData:
    from overtrace.ops.core.snapshots import read_worktree
    from overtrace.ops.git.from_ref import start_from
    from overtrace.worktree.git import ref_names
    from overtrace.worktree.policy.rules import Rules

    # `main~2` is a commit, but `fix~9` is a mistake if a trace is named fix.
    stem = re.split("[~@]", ref)[0]
    names_trace = stem.lower() in {each.name.lower() for each in repo.store.traces.all()} | {"", WORKTREE}
    if (
        names_trace
        or repo.confined_to
        or not repo.worktree.git_dir
        or repo.store.checkpoints.with_prefix(stem)
    ):
        raise not_a_checkpoint
    try:
        resolved = ref_names.resolve(repo.worktree, ref)
    except NotFound as error:
        hint = (
            f"{not_a_checkpoint.hint}; {error.hint}" if isinstance(not_a_checkpoint, NotFound) else error.hint
        )
        raise NotFound(
            f"no trace or checkpoint matches {ref}, and {error.message}", hint, **not_a_checkpoint.details
        ) from None
    with repo.store.pinned():
        new, lock_files = start_from(repo, name, resolved, read_worktree(repo, Rules(repo.worktree)))
    head = repo.store.traces.head(new).id
    return {"trace": new.name, "id": head, "source": ref, "at": resolved.commit, "lock_files": lock_files}


def _base(store: Store, source: Trace, point: Checkpoint) -> Checkpoint:
    return store.checkpoints.get(point.base) if source.kind == OVERLAY else point


def _create(store: Store, source: Trace, point: Checkpoint, name: str, kind: str) -> Trace:
    base = _base(store, source, point)
    git = _git_state(store, source, point)
    # Its first step has the base's files, so it gets the git state that went with those, where that is known.
    first = store.traces.first(source)
    is_at_start = source.kind == OVERLAY and first.n == base.n and point.tree != base.tree
    new = store.traces.create(
        *(name, base.tree, source.worktree),
        kind=kind,
        parent=point,
        origin=store.checkpoints.origin(base),
        attached=first.attached if is_at_start else git,
    )
    head = store.traces.head(new)
    if point.tree != base.tree:
        head = store.traces.append(new, point.tree, "fork", attached=git, keeps_paths=False)
    # The same files give the same results, so the fork can go back to green from its first step.
    labels = store.checkpoints.annotations(point)
    store.checkpoints.annotate(head, {key: labels[key] for key in labels if key.partition(".")[0] == "tests"})
    return store.traces.get(new.n)


def _git_state(store: Store, source: Trace, point: Checkpoint) -> bytes | None:
    if source.kind in (OVERLAY, THROWAWAY) or point.attached is None:
        return point.attached
    from overtrace.worktree.git.trace_state import from_worktree

    return from_worktree(store, point.attached)


def _copy_folder(source: Path, new: Path) -> None:
    for name in (table.PLACES, BASELINE_FILE, LOST_FILE, RETAINED_FILE):
        if (source / name).exists():
            new.mkdir(mode=0o700, exist_ok=True)
            replace_file(new / name, (source / name).read_bytes())
    if (source / "git").exists():
        from overtrace.overlayfs.gitdir.start import fork as fork_git

        new.mkdir(mode=0o700, exist_ok=True)
        fork_git(source, new)
