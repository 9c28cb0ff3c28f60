"""Read and move a trace's present state, whether a daemon has it mounted or not."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from overtrace.overlayfs.mount import client, table
from overtrace.store import git_folders, units
from overtrace.store.checkpoints import Checkpoint, Origin
from overtrace.store.content.trees import Entry
from overtrace.store.operations import Operation
from overtrace.store.traces import UNIT, WORKTREE, Trace
from overtrace.system.ipc import OtherVersion

from .repo import Repo


class Uncaptured(NamedTuple):
    """The top of something that the trace wrote and that no checkpoint holds."""

    path: bytes
    is_folder: bool
    # "dependency" (which includes build output and caches), "secret", "ignored", "scratch" (an editor's
    # swap file), "git" (a repository made in the trace) or "special" (a FIFO, socket or device).
    reason: str


def mount_path(repo: Repo, trace: Trace) -> Path | None:
    found = table.of_trace(repo.store.folder.name, trace.n)
    return found[0].shown_at if found and client.is_served(repo.store, trace) else None


def flush(repo: Repo, trace: Trace) -> Trace:
    """Put every write so far into a checkpoint, and return the trace as it then is."""
    if trace.kind == WORKTREE and repo.has_worktree(trace.worktree):
        from .snapshots import snapshot

        return snapshot(repo, repo.worktree_of(trace)).trace
    if trace.kind == UNIT and (source := units.source(repo.store, trace)):
        flush(repo, source)
    is_served = client.is_served(repo.store, trace)
    if is_served or client.has_uncut_writes(repo.store, trace):
        try:
            _ask(repo, trace, "cut")
        except OtherVersion:
            _wait_for_cut(repo, trace)
    if not is_served and _reconcile_git(repo, trace):
        git_folders.set_in_use(repo.store, trace, False)
    return repo.store.traces.get(trace.n)


def _wait_for_cut(repo: Repo, trace: Trace) -> None:
    """For a daemon that cannot be asked. It cuts by itself when writes pause, and at least every second."""
    for _ in range(10):
        time.sleep(0.15)
        if not client.has_uncut_writes(repo.store, trace):
            return


def _reconcile_git(repo: Repo, trace: Trace) -> bool:
    """Returns whether the trace's git folders were out of step with its head, and no longer are."""
    store = repo.store
    if git_folders.is_current(store, trace) or not (store.trace_folder(trace) / "git").exists():
        return False
    from overtrace.overlayfs.gitdir.reconcile import reconcile

    return reconcile(store, trace, repo.worktree_of(trace))


def move(
    repo: Repo,
    head: Checkpoint,
    tree: bytes,
    cause: str,
    *,
    message: str = "",
    annotations: Mapping[str, str] | None = None,
    base: bytes | None = None,
    origin: Origin | None = None,
    operation: Operation | None = None,
    attached: bytes | None = None,
    is_received: bool = False,
) -> Checkpoint:
    """Make `tree` the state of `head`'s overlay trace, as one checkpoint. A mount shows it at once.

    With `base`, the base moves in the same transaction. Raises `Moved` if the trace has gone past `head`:
    flush, work the tree out again and retry. Raises `Refused` rather than overwrite an uncaptured file.
    Call it inside `Store.pinned` and outside any transaction.
    """
    trace = repo.store.traces.get(head.trace)
    if tree != head.tree and not is_received:
        from overtrace.store.content import promises

        promises.make_whole(repo.store, trace)
        promises.fetch_trees(repo.store, [tree, base or tree], whole=head.tree)
    if is_received or (operation and operation.sources and _names_another(repo, trace, operation)):
        from overtrace.overlayfs.gitdir import hooks

        hooks.forbid_outside(repo.store.trace_folder(trace))
    repo.store.objects.flush()
    n = _ask(
        repo,
        trace,
        "move",
        head=head.n,
        tree=tree.hex(),
        cause=cause,
        message=message,
        annotations=dict(annotations or {}),
        base=base.hex() if base else None,
        origin=origin,
        operation=operation,
        attached=attached.hex() if attached else None,
    )
    if attached and attached != head.attached:
        _reconcile_git(repo, trace)
    return repo.store.checkpoints.get(n)


def _names_another(repo: Repo, trace: Trace, operation: Operation) -> bool:
    """Whether it may bring in what was written in another overlay."""
    store = repo.store
    traces = {each.trace for source in operation.sources for each in store.checkpoints.with_prefix(source)}
    return any(store.traces.get(n).kind != WORKTREE for n in traces - {trace.n})


def uncaptured(repo: Repo, trace: Trace) -> list[Uncaptured]:
    if not client.has_layer(repo.store, trace):
        return []
    return [Uncaptured(os.fsencode(path), *rest) for path, *rest in _ask(repo, trace, "uncaptured")]


def uncaptured_to_show(repo: Repo, trace: Trace) -> list[Uncaptured] | None:
    """For a listing, which can say that it does not know (None) where a guard must fail."""
    try:
        return uncaptured(repo, trace)
    except OtherVersion:
        return None


def store_uncaptured(repo: Repo, trace: Trace, paths: Sequence[bytes]) -> dict[bytes, Entry]:
    """Store those of these paths that the trace wrote and has not captured. Call it in `Store.pinned`."""
    if not client.has_layer(repo.store, trace):
        return {}
    found = _ask(repo, trace, "store_uncaptured", paths=list(map(os.fsdecode, paths)))
    return {os.fsencode(path): Entry(mode, size, bytes.fromhex(id)) for path, mode, size, id in found}


def drop_uncaptured(repo: Repo, trace: Trace, paths: Sequence[bytes]) -> None:
    """Remove these uncaptured paths from the trace for good."""
    if client.has_layer(repo.store, trace):
        _ask(repo, trace, "drop_uncaptured", paths=list(map(os.fsdecode, paths)))


def refresh_dependencies(repo: Repo, trace: Trace) -> None:
    """Have a mount look at the worktree's dependency folders, and at its policy, afresh."""
    if client.is_served(repo.store, trace):
        _ask(repo, trace, "refresh")


def _ask(repo: Repo, trace: Trace, request: str, /, **arguments: object) -> Any:
    repo.check_reach(trace.n)
    return client.ask(repo.store, trace, repo.worktree_of(trace), request, arguments)
