"""Take a trace's work out as a patch or as git commits."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TypedDict

from overtrace.ops.core import live
from overtrace.ops.core.repo import Repo
from overtrace.store.checkpoints import Checkpoint
from overtrace.store.diff.patches import patch
from overtrace.store.errors import NotFound, Refused
from overtrace.store.merge.accepted import work
from overtrace.store.traces import OPEN, Trace
from overtrace.worktree.policy.rules import lies_in_git

_BUNDLE_SIGNATURES = (b"# v2 git bundle\n", b"# v3 git bundle\n")


class PatchData(TypedDict):
    trace: str
    # Bytes that are not UTF-8 are escaped as `os.fsdecode` does it.
    patch: str


class BundleData(TypedDict):
    trace: str
    path: str
    refs: list[str]
    # What the trace holds that a bundle cannot carry, in words.
    left: list[str]


def stream_patch(repo: Repo, trace: str | None = None) -> Iterator[bytes]:
    """The trace's change as a patch for `git apply`, piece by piece. An accepted trace gives what landed."""
    _, base, head = exported_states(repo, trace)
    return patch(repo.store, base.tree, head.tree, (), repo.worktree.object_format())


def exported_states(repo: Repo, trace: str | None) -> tuple[Trace, Checkpoint, Checkpoint]:
    """The trace, and the checkpoints before and after its work."""
    traces = repo.store.traces
    found = live.flush(repo, repo.trace(trace))
    states = None if found.state == OPEN else work(repo.store, found)
    return found, *(states or (traces.base(found), traces.head(found)))


def export_patch(repo: Repo, trace: str | None = None) -> PatchData:
    """The whole of `stream_patch`, in memory."""
    name = repo.trace(trace).name
    return {"trace": name, "patch": os.fsdecode(b"".join(stream_patch(repo, name)))}


def export_bundle(repo: Repo, file: str, trace: str | None = None) -> BundleData:
    """Write the commits and stashes made inside the trace as a git bundle, for `git pull` or `git fetch`."""
    from overtrace.ops.git.bundle import write_bundle

    found = live.flush(repo, repo.trace(trace))
    folder, target = repo.store.trace_folder(found), repo.cwd / file
    if not (folder / "git").exists() and repo.store.traces.head(found).attached is None:
        raise NotFound(f"{found.name} holds no commits of its own", "export its changes with --patch instead")
    if not target.parent.is_dir():
        raise NotFound(f"{target.parent} is not a folder", "create it, or name another file")
    if lies_in_git(repo.worktree, target.resolve()):
        raise Refused(f"{target} lies in git's own folder", "name another file")
    if os.path.lexists(target) and not _is_bundle(target):
        raise Refused(f"{target} exists and is not a bundle", "name another file")
    refs, left = write_bundle(repo, found, target)
    return {"trace": found.name, "path": str(target), "refs": refs, "left": left}


def _is_bundle(file: Path) -> bool:
    if not file.is_file():
        return False
    with open(file, "rb") as stream:
        return stream.read(len(_BUNDLE_SIGNATURES[0])) in (b"", *_BUNDLE_SIGNATURES)
