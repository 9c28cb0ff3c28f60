"""The conflicts that `--markers` or git wrote, and that a checkpoint still holds."""

from __future__ import annotations

import os
from collections.abc import Container, Iterable, Iterator

from overtrace.store.checkpoints import Checkpoint
from overtrace.store.content.trees import is_within
from overtrace.store.diff.files import file_changes
from overtrace.store.diff.hunks import text_lines
from overtrace.store.diff.trees import changed_paths
from overtrace.store.operations import Logged
from overtrace.store.store import Store
from overtrace.store.traces import OVERLAY, Trace

from .ancestry import ancestors, in_effect, sources
from .trees import Clash

_MARKERS = (b"<<<<<<< ", b">>>>>>> ")


def pending(store: Store, trace: Trace) -> list[Clash]:
    """Markers count until they are edited out, a `NAME~TRACE` until it goes, the rest until they change.

    In an overlay trace, only conflicts in its pending change count. Accepting one makes it the worktree's.
    """
    if not store.operations.has_conflicts():
        return []
    head = store.traces.head(trace)
    found = _unresolved(store, head)
    if trace.kind != OVERLAY:
        return found
    changed = list(changed_paths(store.trees, store.traces.base(trace).tree, head.tree))
    return [clash for clash in found if is_among(clash.path, changed)]


def written_by_git(store: Store, trace: Trace, commands: Container[str]) -> Iterator[bytes]:
    """Where markers are left that one of these git commands wrote, even if staged or committed since."""
    base, head = store.traces.base(trace).tree, store.traces.head(trace)
    steps = [
        each
        for tip in ancestors(store, head).values()
        for each in store.checkpoints.written_by(tip, "git")
        if each.process and each.process.command in commands
    ]
    for step in steps:
        if not (before := store.checkpoints.parent(step)):
            continue
        moved: dict[bytes, bytes] | None = None
        for path in store.checkpoints.paths(step):
            if not store.trees.find(before.tree, path):  # a conflict has two sides
                continue
            now = path
            if not store.trees.find(head.tree, path):
                if moved is None:
                    moved = {each.old_path: each.path for each in file_changes(store, step.tree, head.tree)}
                now = moved.get(path, path)
            if (
                store.trees.find(head.tree, now) != store.trees.find(base, path)
                and (left := marker_count(store, head.tree, now))
                and left > marker_count(store, base, path)
                and marker_count(store, step.tree, path) > marker_count(store, before.tree, path)
            ):
                yield now


def is_among(path: bytes, changed: Iterable[bytes]) -> bool:
    """Whether these changed paths include a conflict at `path`, or the version that was put beside it."""
    return any(is_within(each, path) or each.startswith(path + b"~") for each in changed)


def _unresolved(store: Store, head: Checkpoint) -> list[Clash]:
    found: dict[bytes, str] = {}
    waiting, seen = [head], set()
    while waiting:
        for tip in ancestors(store, waiting.pop()).values():
            if tip.n in seen:
                continue
            seen.add(tip.n)
            effective = {each.operation.id for each in in_effect(store, tip)}
            for each in store.operations.of_trace(tip.trace, tip.step):
                waiting += sources(store, each) if each.kind == "apply" else ()
                found = dict(_left(store, each, head.tree, each.operation.id in effective)) | found
    return sorted(Clash(*each) for each in found.items())


def marker_count(store: Store, tree: bytes, path: bytes) -> int:
    entry = store.trees.find(tree, path)
    lines = text_lines(store.files, entry) if entry and not entry.is_folder else None
    return sum(line.startswith(_MARKERS) for line in lines or ())


def _left(store: Store, logged: Logged, tree: bytes, is_in_effect: bool) -> Iterator[tuple[bytes, str]]:
    """The path and reason of each conflict that the operation wrote, and that `tree` still holds."""
    find, written = store.trees.find, logged.checkpoint
    if not logged.operation.conflicts or written.parent is None:
        return
    before = store.checkpoints.get(written.parent).tree
    moved = {change.old_path: change.path for change in file_changes(store, written.tree, tree)}
    changed = store.checkpoints.paths(written)
    for name, reason in logged.operation.conflicts:
        path = os.fsencode(name)
        now = moved.get(path, path)
        beside = [each for each in changed if each.startswith(path + b"~") and not find(before, each)]
        if marker_count(store, written.tree, path) > (own := marker_count(store, before, path)):
            if marker_count(store, tree, now) > own:
                yield now, reason
        elif beside:
            if any(find(tree, each) for each in beside):
                yield path, reason
        elif is_in_effect and find(tree, path) == find(written.tree, path):
            yield path, reason
