"""Changes that an accept makes only when the user asks for them in so many words."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from functools import partial

from overtrace.ops.core.transitions import decoded, is_in_worktree
from overtrace.ops.core.worktree_edit import WorktreeEdit
from overtrace.store.checkpoints import Checkpoint
from overtrace.store.diff.files import file_changes
from overtrace.store.diff.trees import Change, changed_paths, changes
from overtrace.store.errors import Refused
from overtrace.store.merge.accepted import accepts
from overtrace.store.merge.conflicts import is_among, marker_count
from overtrace.store.merge.local_base import base_here
from overtrace.store.store import Store
from overtrace.store.traces import OVERLAY, Trace
from overtrace.system.settings import REPOSITORY_FILE
from overtrace.worktree.git.uncommitted import Version, dropped_work
from overtrace.worktree.policy.rules import ALLOW_FILES

from .conflicts import pending_conflicts


def is_policy_file(path: str) -> bool:
    return path.lower() in (REPOSITORY_FILE, *ALLOW_FILES)


def protect_policy(edit: WorktreeEdit, trace: Trace, written: Sequence[str], named: Sequence[bytes]) -> None:
    """Otherwise a trace could, among its other changes, allow the next one to read the hidden files."""
    unnamed = [path for path in written if is_policy_file(path) and os.fsencode(path) not in named]
    if unnamed and edit.scan.hidden and not is_in_worktree(edit.store, trace):
        raise Refused(
            f"{trace.name} changes which hidden files a trace may see, so nothing was written",
            f"read that change, and accept it by name first: overtrace accept {trace.name} -- PATH",
            paths=unnamed,
        )


def protect_from_conflicts(store: Store, trace: Trace, taken: bytes, named: Sequence[bytes]) -> None:
    """Markers never go unasked. Naming a path resolves a conflict that has none: it stays as it is."""
    base, head = store.traces.base(trace).tree, store.traces.head(trace)
    blocking = []
    for path, reason in pending_conflicts(store, trace):
        own = marker_count(store, base, path)
        if marker_count(store, head.tree, path) > own:
            is_blocked = marker_count(store, taken, path) > own
        else:
            is_blocked = path not in named and is_among(path, changed_paths(store.trees, base, taken))
        if is_blocked:
            blocking.append({"path": os.fsdecode(path), "reason": reason})
    if blocking:
        raise Refused(
            f"{trace.name} has unresolved conflicts, so nothing was written",
            "edit the markers out of each file; keep a file that has none by accepting it by name. "
            "--markers writes them as they are",
            paths=[each["path"] for each in blocking],
            conflicts=blocking,
            lines=[f"{each['path']}: {each['reason']}" for each in blocking],
        )


def protect_uncommitted(edit: WorktreeEdit, trace: Trace, taken: bytes, merged: bytes) -> None:
    """`taken` is the base with the changes to accept, and `merged` what the worktree would become."""
    store = edit.store
    base = base_here(store, trace)
    written = {change.path for change in changes(store.trees, edit.tree, merged)}
    earlier = _accepted_before(store, trace)
    found = []
    for change in file_changes(store, base.tree, taken):
        # An edit of a file that the user has renamed since is written under the new name.
        is_moved = change.old and change.new and not store.trees.find(edit.tree, change.old_path)
        if change.is_folder or not (change.old_path in written or is_moved):
            continue
        # What an earlier accept put in the base is the trace's own work, which it may take back.
        users = change.old
        for step in earlier.get(change.old_path, ()):
            users = step.old if step.new == users else users
        if not (users and users.is_folder):
            found.append(Change(change.old_path, users, change.new))
    commit = store.checkpoints.origin(base).commit
    if lost := dropped_work(store, edit.rules, commit, found, partial(_versions, store, trace)):
        raise Refused(
            f"{trace.name} would drop work of yours that is not committed, so nothing was written",
            f"keep it with `overtrace discard {trace.name} -- PATH`, or go ahead with --drop-uncommitted",
            paths=decoded(lost),
        )


def _versions(store: Store, trace: Trace, path: bytes) -> Iterator[Version]:
    """What the trace, and those that it was forked from, have had at a path. Oldest first."""
    steps = []
    last: Checkpoint | None = store.traces.head(trace)
    while last and (owner := store.traces.get(last.trace)).kind == OVERLAY:
        steps += store.checkpoints.touching(last, path)
        last = store.traces.source(owner)
    for step in reversed(steps):
        entry = store.trees.find(step.tree, path)
        # An editor empties a file before it writes it.
        if (not entry or (entry.size and not entry.is_folder)) and step.cause not in ("base", "fork"):
            yield Version(entry, bool(step.process and step.process.name == "git"))


def _accepted_before(store: Store, trace: Trace) -> dict[bytes, list[Change]]:
    """What earlier accepts did to each path of the base, newest first."""
    found: dict[bytes, list[Change]] = {}
    for each in reversed(accepts(store, trace.n)):
        for change in changes(store.trees, each.old.tree, each.new.tree):
            found.setdefault(change.path, []).append(change)
    return found
