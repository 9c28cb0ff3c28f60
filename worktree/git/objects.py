"""Typed questions about git's objects. "Not there" is an answer; any other failure of git is an error."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from overtrace.store.content.trees import Entry
from overtrace.store.diff.patches import git_id
from overtrace.store.store import Store

from .repository import GitFailed, Worktree

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"


class Object(NamedTuple):
    id: str
    kind: str
    size: int
    # Empty unless it was read.
    content: bytes


def describe(checkout: Worktree, names: Iterable[str]) -> dict[str, Object]:
    """The objects that these ids or revisions name. What git lacks, as a partial clone may, is left out."""
    return dict(_cat_file(checkout, "--batch-check", names))


def read(checkout: Worktree, names: Iterable[str]) -> dict[str, Object]:
    """As `describe`, with each object's content."""
    return dict(_cat_file(checkout, "--batch", names))


def exists(checkout: Worktree, name: str) -> bool:
    return bool(describe(checkout, [name]))


def read_blob(checkout: Worktree, name: str, largest: int) -> bytes | None:
    """None if it is missing, no blob, or larger than that."""
    found = describe(checkout, [name]).get(name)
    if found is None or found.kind != "blob" or found.size > largest:
        return None
    return checkout.git("cat-file", "blob", found.id)


def hash_name(id: str) -> str:
    """The hash function that made this object id."""
    return "sha1" if len(id) == 40 else "sha256"


def is_blob(store: Store, entry: Entry, blob: str) -> bool:
    """Whether a stored file has exactly this blob's bytes."""
    return git_id(store, entry, hash_name(blob)) == blob


def is_lfs_pointer(content: bytes) -> bool:
    return content.startswith(_LFS_POINTER)


def points_at(pointer: bytes, store: Store, entry: Entry) -> bool:
    """Whether an LFS pointer stands for this stored file."""
    import hashlib

    digest = hashlib.sha256()
    for chunk in store.files.chunks(entry):
        digest.update(chunk)
    return digest.hexdigest().encode() in pointer


def _cat_file(checkout: Worktree, mode: str, names: Iterable[str]) -> Iterator[tuple[str, Object]]:
    asked = [name for name in names if name and not {"\0", "\n"} & set(name)] if checkout.git_dir else []
    while asked:
        try:
            stdin = os.fsencode("".join(f"{name}\n" for name in asked))
            output, has_stopped = checkout.git("cat-file", mode, stdin=stdin), False
        except GitFailed as failure:
            # Forbidden to download what a partial clone lacks, git 2.39 stops at that object.
            if b"promisor remote" not in failure.stderr:
                raise
            output, has_stopped = failure.stdout, True
        at = answered = 0
        while at < len(output):
            name = asked[answered]
            answered += 1
            end = output.index(b"\n", at) + 1
            fields, at = output[at:end].split(), end
            if fields[-1].isdigit():  # else "missing", "ambiguous" or "submodule"
                size = int(fields[2])
                content = output[at : at + size] if mode == "--batch" else b""
                at += size + 1 if mode == "--batch" else 0
                yield name, Object(fields[0].decode(), fields[1].decode(), size, content)
        asked = asked[answered + 1 :] if has_stopped else []
