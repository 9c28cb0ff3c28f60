"""What git knows of a worktree beyond its files: HEAD and the index, in it and in each submodule.

It is stored as a tree. `git.json` describes each checkout, and `stageN/PATH` is the content of each index
entry that differs from HEAD, so staged work outlives `git gc`. Refreshing the index changes neither.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from overtrace.store.content.objects import object_id
from overtrace.store.content.trees import EMPTY, FILE, Entry, is_within_any, join
from overtrace.store.store import Store
from overtrace.system.disk import status_of

from .command import Difference
from .repository import Worktree

GITLINK = "160000"
REMOVED = "000000"
_DESCRIPTION = b"git.json"
STAGE_FOLDERS = (b"stage0", b"stage1", b"stage2", b"stage3")


class Staged(NamedTuple):
    """An index entry that differs from HEAD. Stages 1 to 3 are the sides of a conflict."""

    path: str
    stage: int
    mode: str
    # Git's name for the content. Empty after `git add --intent-to-add`.
    blob: str

    @property
    def has_content(self) -> bool:
        return bool(self.blob) and self.mode not in (GITLINK, REMOVED)


class GitState(NamedTuple):
    # From the outermost root. Empty for the worktree itself.
    path: str
    # Empty when HEAD is detached.
    branch: str
    # Empty before the first commit.
    commit: str
    # The other parents of a merge that has stopped.
    merging: list[str]
    staged: list[Staged]

    def stored_path(self, entry: Staged) -> bytes:
        return join(STAGE_FOLDERS[entry.stage], join(os.fsencode(self.path), os.fsencode(entry.path)))


def checkouts(worktree: Worktree, nested: Iterable[bytes]) -> dict[bytes, Worktree]:
    found = {path: Worktree.at(worktree.root / os.fsdecode(path)) for path in sorted(nested)}
    return {path: each for path, each in {b"": worktree, **found}.items() if each.git_dir}


def stamp(found: dict[bytes, Worktree]) -> bytes:
    """Changes whenever the state may have, and costs no git process."""
    marks: list[object] = []
    for path, checkout in found.items():
        own, common = f"{checkout.git_dir}/", f"{checkout.common_dir}/"
        files = [own + "index", own + "MERGE_HEAD", own + "reftable/tables.list"]
        files += [common + "packed-refs", common + "reftable/tables.list"]
        head = _text(own + "HEAD")
        marks += [path, head, _text(common + head.removeprefix("ref: ")), *map(identity, files)]
    return object_id(repr(marks).encode())


def folders(checkout: Worktree) -> set[Path]:
    """Where the files that `stamp` looks at are, and git's own file of excludes."""
    own, common = Path(checkout.git_dir or ""), Path(checkout.common_dir or "")
    branch = common / _text(f"{own}/HEAD").removeprefix("ref: ")
    holders = [folder for folder in branch.parents if folder.is_relative_to(common)]
    return {own, own / "reftable", common / "reftable", common / "info", *holders}


def capture(store: Store, found: dict[bytes, Worktree], previous: bytes | None) -> bytes | None:
    """Store the state of these checkouts. `previous` spares reading what was already staged then."""
    if not found:
        return None
    known = {
        entry.blob: stored
        for state in load(store, previous)
        for entry in state.staged
        if (stored := store.trees.find(previous or EMPTY, state.stored_path(entry)))
    }
    redacted = set(store.redactions())
    states = []
    files: dict[bytes, Entry] = {}
    for path, checkout in found.items():
        states.append(state := _read(checkout, path))
        wanted = [entry for entry in state.staged if entry.has_content]
        wanted = [each for each in wanted if not is_within_any(join(path, os.fsencode(each.path)), redacted)]
        known.update(copy_blobs(store, checkout, {entry.blob for entry in wanted} - known.keys()))
        files |= {state.stored_path(entry): known[entry.blob] for entry in wanted if entry.blob in known}
    description = [state._asdict() for state in states]
    files[_DESCRIPTION] = store.files.put(json.dumps(description).encode(), FILE)
    return store.trees.edit(EMPTY, files)


def load(store: Store, attached: bytes | None) -> list[GitState]:
    """Each checkout comes before those inside it."""
    entry = store.trees.find(attached, _DESCRIPTION) if attached else None
    return [
        GitState(**{**fields, "staged": list(map(Staged._make, fields["staged"]))})
        for fields in (json.loads(store.files.read(entry)) if entry else ())
    ]


def _read(checkout: Worktree, path: bytes) -> GitState:
    commit = checkout.commit() or ""
    branch = checkout.branch() or ""
    tree = commit or checkout.reader.empty_tree()
    merging = _text(f"{checkout.git_dir}/MERGE_HEAD").split()
    return GitState(os.fsdecode(path), branch, commit, merging, staged_entries(checkout, tree))


def staged_entries(checkout: Worktree, tree: str) -> list[Staged]:
    def differences(*options: str) -> dict[bytes, Difference]:
        arguments = ("--cached", "--ignore-submodules=none", *options, tree)
        return {each.path: each for each in checkout.reader.differences("diff-index", *arguments)}

    found = differences()
    statuses = {each.status for each in found.values()}
    # An intent to add looks like a new empty file, until git is asked to leave such entries out.
    really = differences("--ita-invisible-in-index") if "A" in statuses else found
    staged = [
        Staged(os.fsdecode(path), 0, f"{each.mode:06o}", each.id if path in really else "")
        for path, each in found.items()
    ]
    if "U" in statuses:
        for line in os.fsdecode(checkout.git("ls-files", "--unmerged", "-z")).split("\0")[:-1]:
            fields, _, path = line.partition("\t")
            mode, blob, stage = fields.split()
            staged.append(Staged(path, int(stage), mode, blob))
    return staged


def copy_blobs(store: Store, checkout: Worktree, names: Iterable[str]) -> dict[str, Entry]:
    """Copy blobs into the store. One that git lacks, as a partial clone may, is left out."""
    blobs = (each for each in checkout.reader.objects(names) if each.kind == "blob")
    return {each.name: store.files.put_chunks(each.chunks, FILE) for each in blobs}


def _text(file: str) -> str:
    try:
        with open(file, "rb") as stream:
            return os.fsdecode(stream.read().strip())
    except OSError:
        return ""


def identity(file: str | Path) -> tuple[int, int, int] | None:
    """Changes when the file is written or replaced."""
    status = status_of(file, follow_symlinks=True)
    return (status.st_ino, status.st_size, status.st_mtime_ns) if status else None
