"""Typed questions about git's objects. "Not there" is an answer; any other failure of git is an error."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from overtrace.store.content.trees import Entry
from overtrace.store.diff.patches import git_id
from overtrace.store.store import Store

from .command import Git, GitObject
from .repository import Worktree

# The mode of a submodule.
GITLINK = 0o160000
_TREE_ROW = re.compile(rb"(\d+) \w+ (\w+)\t([^\0]*)\0")


class GitFile(NamedTuple):
    """An entry of a git tree."""

    mode: int
    id: str


Listing = dict[bytes, GitFile]


def list_commit(git: Git, commit: str, *paths: bytes) -> Listing:
    """Every file and submodule, or those at these paths. A commit that is empty text has none."""
    command = ("--literal-pathspecs", "ls-tree", "-r", "-z", "--full-tree", "--end-of-options")
    rows = _TREE_ROW.findall(git.run(*command, commit, *paths)) if commit else []
    return {path: GitFile(int(mode, 8), id.decode()) for mode, id, path in rows}


def describe(checkout: Worktree, names: Iterable[str]) -> dict[str, GitObject]:
    """The objects that these ids or revisions name. What git lacks, as a partial clone may, is left out."""
    found = checkout.reader.objects(names, with_content=False) if checkout.git_dir else ()
    return {each.name: each for each in found}


def read(checkout: Worktree, names: Iterable[str]) -> dict[str, bytes]:
    """As `describe`, but each object's content."""
    found = checkout.reader.objects(names) if checkout.git_dir else ()
    return {each.name: b"".join(each.chunks) for each in found}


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


def header_ids(content: bytes, field: bytes) -> list[str]:
    """The ids in one field of a commit or a tag, such as `parent`."""
    header = content.partition(b"\n\n")[0]
    return [id.decode() for id in re.findall(rb"(?m)^%b ([0-9a-f]{40,64})$" % field, header)]


def is_blob(store: Store, entry: Entry, blob: str) -> bool:
    """Whether a stored file has exactly this blob's bytes."""
    return git_id(store, entry, hash_name(blob)) == blob
