"""Accept the files of a submodule that the trace has cloned since it began."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from overtrace.ops.core.worktree_edit import WorktreeEdit
from overtrace.store.content.trees import EMPTY, is_within, join
from overtrace.store.traces import Trace
from overtrace.worktree.git.objects import GITLINK
from overtrace.worktree.git.repository import Worktree


def absent(edit: WorktreeEdit, base: bytes, taken: bytes, named: Sequence[bytes]) -> set[bytes]:
    """Those that the worktree has not cloned, unless a path in them is named.

    Their files must wait, because git refuses to clone into a folder that holds any.
    """
    return {
        path
        for path in _cloned(edit, base, taken)
        if not _files(edit, edit.tree, path) and not any(is_within(each, path) for each in named)
    }


def merge_base(edit: WorktreeEdit, trace: Trace, base: bytes, taken: bytes) -> bytes:
    """`base`, with those that the worktree has cloned too, at the same commit, and has not changed.

    Otherwise the trace's edits there would conflict, and its deletions would not show.
    """
    store, same = edit.store, set()
    for path in _cloned(edit, base, taken):
        from overtrace.overlayfs.gitdir.checkout import Checkout

        ours, theirs = _checkout(edit, path), Checkout.at(store.trace_folder(trace), path)
        # Files that were not chosen would look deleted, and so would a submodule within that only we have.
        is_whole = _files(edit, taken, path) == _files(edit, store.traces.head(trace).tree, path)
        if not (is_whole and ours.git_dir and theirs.module) or _lists_submodules(edit, path):
            continue
        status = ours.plumbing.with_environ(GIT_OPTIONAL_LOCKS="0").run("status", "--porcelain", "-unormal")
        if not status and ours.plumbing.resolve() == theirs.start().commit:
            same.add(path)
    return store.trees.graft(base, edit.tree, same)


def _cloned(edit: WorktreeEdit, base: bytes, taken: bytes, top: bytes = b"") -> Iterator[bytes]:
    """The worktree's submodules that have files in `taken`, and none in `base`."""
    if not _lists_submodules(edit, top) or not (checkout := _checkout(edit, top)).git_dir:
        return
    for row in checkout.plumbing.run("ls-files", "--stage", "-z").split(b"\0"):
        if row.startswith(b"%o " % GITLINK):
            path = join(top, row.partition(b"\t")[2])
            if _files(edit, taken, path) not in (None, _files(edit, base, path)):
                yield from () if _files(edit, base, path) else (path,)
                yield from _cloned(edit, base, taken, path)


def _checkout(edit: WorktreeEdit, path: bytes) -> Worktree:
    return Worktree.at(edit.worktree.root / os.fsdecode(path))


def _lists_submodules(edit: WorktreeEdit, path: bytes) -> bool:
    return edit.store.trees.find(edit.tree, join(path, b".gitmodules")) is not None


def _files(edit: WorktreeEdit, tree: bytes, path: bytes) -> bytes | None:
    """The id of the folder at that path, if it holds anything."""
    entry = edit.store.trees.find(tree, path)
    return entry.id if entry and entry.is_folder and entry.id != EMPTY else None
