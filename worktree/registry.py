"""Which store belongs to which repository. Nothing is written in the repository to say so."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import NotRequired, TypedDict

from overtrace.store.database import lock
from overtrace.store.objects import object_id
from overtrace.system.durable import replace_file
from overtrace.worktree.git.repository import Worktree


class _Record(TypedDict):
    store: str
    path: str
    # Stays the same when the repository is moved or copied, and differs in a new clone.
    stamp: int
    # An old commit, by which a new clone at the same path is known for the same project.
    anchor: str
    # For a folder that `restore` made: the checkpoint that it held, and its worktree's key in that store.
    origin: NotRequired[str]
    key: NotRequired[str]


def known_folder(home: Path, folder: Path) -> Path | None:
    """The nearest plain folder, at or above this one, that has a store."""
    return next((root for root in (folder, *folder.parents) if _record_file(home, root).exists()), None)


def locate(home: Path, worktree: Worktree) -> tuple[Path, Worktree]:
    """Find the repository's store, also after a move, or give it a new one.

    The worktree comes back with the key that it has in that store.
    """
    path = _repository_path(worktree)
    file = _record_file(home, path)
    record = _read(file)
    if record is None or record["stamp"] != _stamp(path):
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name in ("repositories", "stores"):
            (home / name).mkdir(mode=0o700, exist_ok=True)
        with lock(home / "repositories.lock"):
            record = _register(file, path, worktree)
    key = ".".join(filter(None, (record.get("key"), worktree.key)))
    return home / "stores" / record["store"], worktree._replace(key=key)


def adopt(home: Path, root: Path, store: str, checkpoint: str) -> None:
    """Have a folder that was just restored from this checkpoint share the checkpoint's store."""
    key = f"{root.name[:40].encode(errors='replace').decode()}-{os.urandom(2).hex()}"
    record = _Record(store=store, path=str(root), stamp=_stamp(root), anchor="", origin=checkpoint, key=key)
    with lock(home / "repositories.lock"):
        _write(_record_file(home, root), record)


def origin(home: Path, worktree: Worktree) -> str:
    """The id of the checkpoint that this worktree was restored from, if any."""
    record = _read(_record_file(home, worktree.root))
    return record.get("origin", "") if record else ""


def _repository_path(worktree: Worktree) -> Path:
    common = worktree.common_dir
    return worktree.root if common is None else common.parent if common.name == ".git" else common


def _register(file: Path, path: Path, worktree: Worktree) -> _Record:
    stamp = _stamp(path)
    here = _read(file)
    if here and here["stamp"] == stamp:
        return here
    same, moved = None, None
    for other in file.parent.glob("*.json"):
        record = _read(other)
        if record and record["stamp"] == stamp and _stamp(Path(record["path"])) != stamp:
            same, moved = record, other
    if here and not same and "origin" not in here:
        is_same_project = not here["anchor"] or worktree.commit(here["anchor"])
        same = here if is_same_project else None
    anchor = worktree.ancestor(200) or ""
    record = (same or _Record(store=os.urandom(6).hex(), path="", stamp=0, anchor="")).copy()
    record.update({"path": str(path), "stamp": stamp, "anchor": anchor})
    _write(file, record)
    if moved:
        moved.unlink()
    return record


def _write(file: Path, record: _Record) -> None:
    here = _read(file)
    if here and here["store"] != record["store"] and "origin" not in here:
        # The repository that was here may only have moved, and will look for its record.
        file.replace(file.with_name(f"{here['store']}.json"))
    replace_file(file, json.dumps(record).encode())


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
