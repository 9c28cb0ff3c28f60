"""Which store belongs to which repository. Nothing is written in the repository to say so."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import TypedDict

from overtrace.store.database import lock
from overtrace.store.objects import object_id

from .checkout import Worktree
from .durable import replace_file


class _Record(TypedDict):
    store: str
    path: str
    # Stays the same when the repository is moved or copied, and differs in a new clone.
    stamp: int
    # An old commit, by which a new clone at the same path is known for the same project.
    anchor: str


def known_folder(home: Path, folder: Path) -> Path | None:
    """The nearest plain folder, at or above this one, that has a store."""
    return next((root for root in (folder, *folder.parents) if _record_file(home, root).exists()), None)


def store_folder(home: Path, worktree: Worktree) -> Path:
    """Find the repository's store, also after a move, or give it a new one."""
    common = worktree.common_dir
    path = worktree.root if common is None else common.parent if common.name == ".git" else common
    file = _record_file(home, path)
    record = _read(file)
    if record is None or record["stamp"] != _stamp(path):
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name in ("repositories", "stores"):
            (home / name).mkdir(mode=0o700, exist_ok=True)
        with lock(home / "repositories.lock"):
            record = _register(file, path, worktree)
    return home / "stores" / record["store"]


def _register(file: Path, path: Path, worktree: Worktree) -> _Record:
    stamp = _stamp(path)
    here = _read(file)
    if here and here["stamp"] == stamp:
        return here
    store = None
    moved = None
    for other in file.parent.glob("*.json"):
        record = _read(other)
        if record and record["stamp"] == stamp and _stamp(Path(record["path"])) != stamp:
            store, moved = record["store"], other
    if (
        here
        and not store
        and (not here["anchor"] or worktree.git("cat-file", "-t", here["anchor"], check=False))
    ):
        store = here["store"]
    if here and store != here["store"]:
        # The repository that was here may only have moved, and will look for its record.
        file.replace(file.with_name(f"{here['store']}.json"))
    anchor = worktree.git("rev-list", "--first-parent", "-n", "200", "HEAD", check=False).split()[-1:]
    record = _Record(
        store=store or os.urandom(6).hex(), path=str(path), stamp=stamp, anchor=b"".join(anchor).decode()
    )
    replace_file(file, json.dumps(record).encode())
    if moved:
        moved.unlink()
    return record


def _stamp(path: Path) -> int:
    # Git writes `description` once, when it makes the repository.
    for file in (path / ".git" / "description", path / "description"):
        if file.is_file() and file.with_name("HEAD").exists():
            return file.stat().st_mtime_ns
    if not path.exists():
        return 0
    # An inode number is used again after a deletion, so it only counts together with the folder's name.
    return path.stat().st_ino ^ int.from_bytes(object_id(os.fsencode(path.name))[:7])


def _record_file(home: Path, path: Path) -> Path:
    return home / "repositories" / f"{object_id(bytes(path)).hex()[:24]}.json"


def _read(file: Path) -> _Record | None:
    try:
        record: _Record = json.loads(file.read_bytes())
    except FileNotFoundError:
        return None
    return record
