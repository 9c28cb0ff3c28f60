"""Start a trace from a checkpoint of another."""

from __future__ import annotations

from pathlib import Path
from typing import TypedDict

from overtrace.ops.core import live
from overtrace.ops.core.repo import Repo
from overtrace.ops.core.revisions import resolve
from overtrace.overlayfs.layer.tables import copy_layer
from overtrace.overlayfs.mount import client
from overtrace.store.checkpoints import Checkpoint
from overtrace.store.gc.prune import drop_trace
from overtrace.store.promises import fetch_trees
from overtrace.store.store import Store
from overtrace.store.traces import OVERLAY, Trace, check_new_name
from overtrace.system.durable import replace_file


class ForkData(TypedDict):
    trace: str
    # The new trace's head.
    id: str
    # The trace and the checkpoint that it left from.
    source: str
    at: str


def fork(repo: Repo, revision: str, name: str, *, kind: str = OVERLAY) -> ForkData:
    """A new trace that holds a checkpoint's files, and the packages and git state of its trace.

    It has the base that its source had then, so accepting it lands the source's work up to there too. A
    checkpoint of a real folder becomes the base itself.
    """
    check_new_name(name)
    store = repo.store
    point = resolve(repo, revision)
    source = store.traces.get(point.trace)
    if source.kind == OVERLAY:
        live.settle(repo, source)  # a package that was just installed may still be in the daemon's memory
    fetch_trees(store, [_base(store, source, point).tree, point.tree])
    with store.pinned(), store.db.transaction(durable=True):
        # Read again, now that neither pruning nor redaction can come between.
        point = store.checkpoints.get(point.n)
        new = _create(store, source, point, name, kind)
        if client.has_layer(store, source):
            copy_layer(store, source, new)
    try:
        _copy_folder(store.trace_folder(source), store.trace_folder(new))
    except BaseException:
        drop_trace(store, new)
        raise
    return {"trace": new.name, "id": store.traces.head(new).id, "source": source.name, "at": point.id}


def _base(store: Store, source: Trace, point: Checkpoint) -> Checkpoint:
    return store.checkpoints.get(point.base) if source.kind == OVERLAY else point


def _create(store: Store, source: Trace, point: Checkpoint, name: str, kind: str) -> Trace:
    base = _base(store, source, point)
    new = store.traces.create(
        name, base.tree, source.worktree, kind=kind, parent=point, origin=store.checkpoints.origin(base)
    )
    head = store.traces.head(new)
    if point.tree != base.tree:
        head = store.traces.append(new, point.tree, "fork", keeps_paths=False)
    # The same files give the same results, so the fork can go back to green from its first step.
    store.checkpoints.annotate(head, _labels(store, point, "tests"))
    return store.traces.get(new.n)


def _labels(store: Store, checkpoint: Checkpoint, family: str) -> dict[str, str]:
    labels = store.checkpoints.annotations(checkpoint)
    return {key: value for key, value in labels.items() if key.partition(".")[0] == family}


def _copy_folder(source: Path, new: Path) -> None:
    if (source / client.PLACES).exists():
        new.mkdir(mode=0o700, exist_ok=True)
        replace_file(new / client.PLACES, (source / client.PLACES).read_bytes())
    if (source / "git").exists():
        from overtrace.overlayfs import gitdir

        new.mkdir(mode=0o700, exist_ok=True)
        gitdir.fork(source, new)
