"""Read what a checkpoint holds."""

from __future__ import annotations

import binascii
import os
import stat
from collections.abc import Sequence
from typing import TypedDict

from overtrace.ops.core.describe import CheckpointData, describe
from overtrace.ops.core.repo import Repo
from overtrace.ops.core.revisions import resolve
from overtrace.ops.core.sandboxed import sandboxed
from overtrace.store.checkpoints import Checkpoint
from overtrace.store.content.files import CHUNK
from overtrace.store.content.trees import Entry
from overtrace.store.errors import NotFound, Usage

PAGE = 4 << 20


class ShowData(CheckpointData):
    parent: str | None
    base: str
    tree: str


class FileData(TypedDict):
    path: str
    # "file", "symlink" or "folder".
    kind: str
    # Permission bits, in octal.
    mode: str
    size: int
    id: str


class PageData(FileData):
    checkpoint: str
    offset: int
    base64: str
    # The offset of the next page, or None at the end.
    next: int | None


class FilesData(TypedDict):
    checkpoint: str
    files: list[FileData]


@sandboxed("revision")
def show(repo: Repo, revision: str | None = None) -> ShowData:
    """One checkpoint."""
    store = repo.store
    found = resolve(repo, revision)
    parent = store.checkpoints.parent(found)
    return {
        **describe(store, found),
        "parent": parent.id if parent else None,
        "base": store.checkpoints.get(found.base).id,
        "tree": found.tree.hex(),
    }


@sandboxed("revision path offset length")
def read_file(repo: Repo, revision: str | None, path: str, offset: int = 0, length: int = PAGE) -> PageData:
    """Up to 4 MiB of a file, or a symlink's target. Read further pages from the `checkpoint` it returns."""
    if offset < 0 or length < 1:
        raise Usage("the offset is negative or the length is not positive", "start at offset 0")
    found, name = resolve(repo, revision), repo.path(path)
    entry = find_entry(repo, found, name)
    if entry.is_folder:
        raise Usage(
            f"{path or '.'} is a folder", f"list it with `overtrace ls {found.short_id} -- {path or '.'}`"
        )
    end = min(entry.size, offset + min(length, PAGE))
    positions = range(offset // CHUNK, -(-end // CHUNK))
    data = b"".join(repo.store.objects.get(repo.store.files.chunk_id(entry, at)) for at in positions)
    skipped = positions.start * CHUNK
    return {
        **describe_file(name, entry),
        "checkpoint": found.id,
        "offset": offset,
        "base64": binascii.b2a_base64(data[offset - skipped : end - skipped], newline=False).decode(),
        "next": end if end < entry.size else None,
    }


@sandboxed("revision paths")
def list_files(repo: Repo, revision: str | None = None, paths: Sequence[str] = ()) -> FilesData:
    """A checkpoint's files, symlinks and empty folders: all of them, or those at and under `paths`."""
    trees = repo.store.trees
    found = resolve(repo, revision)
    listed: dict[bytes, Entry] = {}
    for path in repo.paths(paths) or [b""]:
        entry = find_entry(repo, found, path)
        listed.update(trees.walk(entry.id, path) if entry.is_folder else ())
        if path:
            listed[path] = entry
    leaves = (item for item in sorted(listed.items()) if not (item[1].is_folder and trees.get(item[1].id)))
    return {"checkpoint": found.id, "files": [describe_file(*leaf) for leaf in leaves]}


def find_entry(repo: Repo, checkpoint: Checkpoint, path: bytes) -> Entry:
    entry = repo.store.trees.find(checkpoint.tree, path)
    if entry is None:
        raise NotFound(
            f"checkpoint {checkpoint.short_id} has no {os.fsdecode(path)}",
            f"`overtrace ls {checkpoint.short_id}` lists its files; ignored files are in no checkpoint",
        )
    return entry


def describe_file(path: bytes, entry: Entry) -> FileData:
    return {
        "path": os.fsdecode(path),
        "kind": "folder" if entry.is_folder else "symlink" if entry.is_symlink else "file",
        "mode": f"{stat.S_IMODE(entry.mode):04o}",
        "size": entry.size,
        "id": entry.id.hex(),
    }
