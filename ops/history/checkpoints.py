"""Cut and label checkpoints."""

from __future__ import annotations

from collections.abc import Mapping

from overtrace.ops.core import live
from overtrace.ops.core.describe import CheckpointData, describe
from overtrace.ops.core.repo import Repo
from overtrace.ops.core.revisions import resolve
from overtrace.ops.core.sandboxed import sandboxed
from overtrace.ops.core.scrubbing import clean_labels
from overtrace.store.traces import WORKTREE


@sandboxed("trace message annotations")
def checkpoint(
    repo: Repo, trace: str | None = None, message: str = "", annotations: Mapping[str, str] | None = None
) -> CheckpointData:
    """Cut a checkpoint now, or return the newest if nothing has changed. It survives a power cut.

    Outside a mount and with no trace named, this captures the worktree.
    """
    store = repo.store
    flushed = live.flush(repo, repo.trace(trace or repo.current_name() or WORKTREE))
    message, annotations = clean_labels(repo, message, annotations or {}, flushed)
    head = store.traces.head(flushed)
    with store.db.transaction(durable=True):
        if message and message not in head.message.split("\n\n"):
            store.checkpoints.set_message(head, f"{head.message}\n\n{message}" if head.message else message)
        store.checkpoints.annotate(head, annotations)
    return describe(store, store.checkpoints.get(head.n), flushed.name)


@sandboxed("revision annotations")
def annotate(repo: Repo, revision: str, annotations: Mapping[str, str]) -> CheckpointData:
    """Set annotations on a checkpoint. An empty value removes its key."""
    found = resolve(repo, revision)
    _, annotations = clean_labels(repo, "", annotations, repo.store.traces.get(found.trace))
    repo.store.checkpoints.annotate(found, annotations)
    return describe(repo.store, found)
