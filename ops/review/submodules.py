"""Merge the files of a submodule that the trace has cloned since it began."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from overtrace.store.content.trees import EMPTY, is_within, join
from overtrace.store.store import Store
from overtrace.store.traces import Trace
from overtrace.worktree.git.objects import GITLINK
from overtrace.worktree.git.repository import Worktree


class Scanned(NamedTuple):
    """A worktree, and its files as they have just been stored."""

    store: Store
    worktree: Worktree
    tree: bytes


def absent(here: Scanned, base: bytes, taken: bytes, named: Sequence[bytes]) -> set[bytes]:
    """Those that the worktree has not cloned, unless a path in them is named.

    Their files must wait, because git refuses to clone into a folder that holds any.
    """
    return {
        path
        for path in _cloned(here, base, taken)
        if not _files(here, here.tree, path) and not any(is_within(each, path) for each in named)
    }


def merge_base(here: Scanned, trace: Trace, base: bytes, taken: bytes) -> bytes:
    """`base`, with those that the worktree has cloned too, at the same commit, and has not changed.

    Otherwise the trace's edits there would conflict, and its deletions would not show.
    """
    store, same = here.store, set()
    for path in _cloned(here, base, taken):
        from overtrace.overlayfs.gitdir.checkout import Checkout

        ours, theirs = _checkout(here, path), Checkout.at(store.trace_folder(trace), path)
        # Files that were not chosen would look deleted, and so would a submodule within that only we have.
        is_whole = _files(here, taken, path) == _files(here, store.traces.head(trace).tree, path)
        if not (is_whole and ours.git_dir and theirs.module) or _lists_submodules(here, path):
            continue
        if (
            not ours.git("status", "--porcelain", "-unormal")
            and ours.plumbing.resolve() == theirs.start().commit
        ):
            same.add(path)
    return store.trees.graft(base, here.tree, same)


def _cloned(here: Scanned, base: bytes, taken: bytes, top: bytes = b"") -> Iterator[bytes]:
    """The worktree's submodules that have files in `taken`, and none in `base`."""
    if not _lists_submodules(here, top) or not (checkout := _checkout(here, top)).git_dir:
        return
    for row in checkout.plumbing.run("ls-files", "--stage", "-z").split(b"\0"):
        if row.startswith(b"%o " % GITLINK):
            path = join(top, row.partition(b"\t")[2])
            if _files(here, taken, path) not in (None, _files(here, base, path)):
                yield from () if _files(here, base, path) else (path,)
                yield from _cloned(here, base, taken, path)


def _checkout(here: Scanned, path: bytes) -> Worktree:
    return Worktree.at(here.worktree.root / os.fsdecode(path))


def _lists_submodules(here: Scanned, path: bytes) -> bool:
    return here.store.trees.find(here.tree, join(path, b".gitmodules")) is not None


def _files(here: Scanned, tree: bytes, path: bytes) -> bytes | None:
    """The id of the folder at that path, if it holds anything."""
    entry = here.store.trees.find(tree, path)
    return entry.id if entry and entry.is_folder and entry.id != EMPTY else None
