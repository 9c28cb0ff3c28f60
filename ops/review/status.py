"""See what a trace has changed."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import cache
from typing import TypedDict

from overtrace.ops.core import live, packages
from overtrace.ops.core.repo import Repo
from overtrace.ops.core.sandboxed import sandboxed
from overtrace.ops.git.landing import close_landed
from overtrace.store.checkpoints import Checkpoint
from overtrace.store.content.trees import is_within
from overtrace.store.diff.files import FileChange, file_changes
from overtrace.store.errors import Usage
from overtrace.store.store import Store
from overtrace.store.traces import Trace

from .conflicts import pending_conflicts

# A result is held in memory. `export --patch` streams, and has no such limit.
MAX_BINARY_PATCH = 64 << 20


class ChangeData(TypedDict):
    path: str
    # "added", "modified", "deleted" or "renamed".
    kind: str
    # Set for a rename.
    old_path: str | None
    # "file", "symlink" or "folder".
    type: str
    # In octal, as `stat` gives them.
    old_mode: str | None
    new_mode: str | None


class StatusData(TypedDict):
    trace: str
    state: str
    changes: list[ChangeData]
    # What the trace wrote that no checkpoint holds. A folder ends with a slash.
    uncaptured: list[str]
    uncaptured_reasons: dict[str, str]
    # False while another version of overtrace has the trace mounted, which cannot be asked for them.
    is_uncaptured_known: bool
    # What `--markers` or git wrote, and nobody has resolved. Each has `path` and `reason`.
    conflicts: list[dict[str, str]]
    # What its accepts have landed so far.
    accepted_changes: list[ChangeData]
    # Packages that changed in the worktree and could not be kept. The trace lacks them until a pull.
    lost_packages: list[str]


class HunkData(TypedDict):
    id: str
    header: str
    # As in a patch: each starts with a space, `-`, `+` or a backslash. Line feeds are left off.
    lines: list[str]


class FileData(ChangeData):
    binary: bool
    added: int
    removed: int
    hunks: list[HunkData]
    # This file's part of the patch. Bytes that are not UTF-8 are escaped as `os.fsdecode` does it.
    patch: str


class DiffData(TypedDict):
    old: str
    new: str
    files: list[FileData]


@sandboxed("trace paths")
def status(repo: Repo, trace: str | None = None, paths: Sequence[str] = ()) -> StatusData:
    """What differs from the trace's base, and what the trace wrote that is not captured."""
    return describe_status(repo, repo.trace(trace), repo.paths(paths), checks_packages=True)


def describe_status(repo: Repo, trace: Trace, wanted: list[bytes], checks_packages: bool) -> StatusData:
    store, traces = repo.store, repo.store.traces
    found = live.flush(repo, trace)
    close_landed(repo, found)
    found = traces.get(found.n)
    changed = file_changes(store, traces.base(found).tree, traces.head(found).tree, wanted)
    states = accepted_states(store, found)
    landed = file_changes(store, states[0].tree, states[1].tree, wanted) if states else []
    uncaptured = live.uncaptured_to_show(repo, found)
    reasons = describe_uncaptured(uncaptured or [])
    return {
        "trace": found.name,
        "state": found.state,
        "changes": list(map(describe_change, changed)),
        "uncaptured": list(reasons),
        "uncaptured_reasons": reasons,
        "is_uncaptured_known": uncaptured is not None,
        "conflicts": [
            {"path": os.fsdecode(path), "reason": reason}
            for path, reason in pending_conflicts(store, found)
            if not wanted or any(is_within(path, each) for each in wanted)
        ],
        "accepted_changes": list(map(describe_change, landed)),
        "lost_packages": packages.lost(repo, found, checks_packages),
    }


@sandboxed("revision other paths binary accepted")
def diff(
    repo: Repo,
    revision: str | None = None,
    other: str | None = None,
    paths: Sequence[str] = (),
    binary: bool = False,
    accepted: bool = False,
) -> DiffData:
    """Compare a revision with its base, or with `other`. With `binary`, patches hold binary files too.

    `accepted` gives what the revision's trace has landed, over all its accepts.
    """
    from overtrace.ops.core.revisions import resolve

    old = new = resolve(repo, revision)
    if accepted and other is not None:
        raise Usage("--accepted takes one trace", "leave out the second revision")
    if accepted:
        old, new = accepted_states(repo.store, repo.store.traces.get(new.trace)) or (new, new)
    elif other is None:
        old = repo.store.traces.base_of(new)
    else:
        new = resolve(repo, other)
    changed = file_changes(repo.store, old.tree, new.tree, repo.paths(paths))
    object_format = cache(repo.worktree.object_format) if binary else None
    files = [_describe_file(repo.store, change, object_format) for change in changed]
    return {"old": old.id, "new": new.id, "files": files}


def accepted_states(store: Store, trace: Trace) -> tuple[Checkpoint, Checkpoint] | None:
    if not store.operations.of_traces([trace.n], limit=1):  # spares most commands the merge's imports
        return None
    from overtrace.store.merge.accepted import accepted

    return accepted(store, trace)


def describe_change(change: FileChange) -> ChangeData:
    path, old_path, old, new = change
    entry = new or old
    return {
        "path": os.fsdecode(path),
        "kind": change.kind,
        "old_path": None if old_path == path else os.fsdecode(old_path),
        "type": "folder" if change.is_folder else "symlink" if entry and entry.is_symlink else "file",
        "old_mode": f"{old.mode:06o}" if old else None,
        "new_mode": f"{new.mode:06o}" if new else None,
    }


def describe_uncaptured(found: Sequence[live.Uncaptured]) -> dict[str, str]:
    return {os.fsdecode(each.path) + "/" * each.is_folder: each.reason for each in sorted(found)}


def _describe_file(store: Store, change: FileChange, object_format: Callable[[], str] | None) -> FileData:
    from overtrace.store.diff import patches

    data: FileData = {
        **describe_change(change),
        "binary": False,
        "added": 0,
        "removed": 0,
        "hunks": [],
        "patch": "",
    }
    fits = all(entry is None or entry.size <= MAX_BINARY_PATCH for entry in (change.old, change.new))
    pieces = []
    for part in patches.file_patches(store, change):
        pieces.append(part.header())
        if part.hunks is None:
            data["binary"] = True
            if object_format and fits:
                pieces += patches.binary_body(store, part.change, object_format())
            else:
                pieces.append(part.binary_note())
        for hunk in part.hunks or ():
            body = patches.hunk_body(hunk)
            pieces += f"{hunk.header}\n".encode(), body
            lines = os.fsdecode(body).split("\n")[:-1]
            data["hunks"].append({"id": hunk.id, "header": hunk.header, "lines": lines})
            data["added"] += hunk.tally(b"+")
            data["removed"] += hunk.tally(b"-")
    data["patch"] = os.fsdecode(b"".join(pieces))
    return data
