"""Which store belongs to which repository. Nothing is written in the repository to say so."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, NotRequired, TypedDict

from overtrace.store.content.objects import object_id
from overtrace.store.errors import Damaged
from overtrace.store.sqlite.database import lock
from overtrace.system import log
from overtrace.system.durable import replace_file
from overtrace.worktree.git.repository import Worktree

_ANCHOR_DEPTH = 200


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
    # Tells the folder from a copy of it. See `_identity`.
    identity: NotRequired[str]
    # The identities of the folders that the store has followed away from, taking a copy for a move.
    copied_from: NotRequired[list[str]]
    # The stores that this repository may have had before, by their last path or their commits.
    earlier: NotRequired[list[str]]


class Place(NamedTuple):
    path: str
    # Whether the repository there still leads to the store.
    is_present: bool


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
    if record is None or record["stamp"] != _stamp(path) or "identity" not in record:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name in ("repositories", "stores"):
            (home / name).mkdir(mode=0o700, exist_ok=True)
        with lock(home / "repositories.lock"):
            record = _register(file, path, worktree)
    key = ".".join(filter(None, (record.get("key"), worktree.key)))
    return home / "stores" / record["store"], worktree._replace(key=key)


def last_store(home: Path, root: Path) -> tuple[Path, str] | None:
    """The store and the worktree key of a repository that was at this path."""
    record = _read(_record_file(home, root))
    return (home / "stores" / record["store"], record.get("key", "")) if record else None


def has_changed(home: Path, worktree: Worktree, store: str) -> bool:
    """Whether the worktree's git folder has been removed or replaced, or it has been given another store."""
    now = Worktree.at(worktree.root)
    path = _repository_path(now)
    record = _read(_record_file(home, path))
    is_same = record and (record["store"], record["stamp"]) == (store, _stamp(path))
    return not is_same or now.git_dir != worktree.git_dir


def attach(home: Path, worktree: Worktree, store: str) -> None:
    """Give the repository this store. Another that has it gets a new one, and is told where its work is."""
    path = _repository_path(worktree)
    file = _record_file(home, path)
    with lock(home / "repositories.lock"):
        record = _new_record(path, store, worktree.ancestor(_ANCHOR_DEPTH) or "")
        here = _read(file)
        record["earlier"] = [each for each in (here.get("earlier", []) if here else []) if each != store]
        _write(file, record)
        for other, found in _records(home):
            if found["store"] == store and other != file and "origin" not in found:
                _release(other, found)


def forget(home: Path, store: str) -> None:
    """Drop each record of a store that is being deleted."""
    with lock(home / "repositories.lock"):
        for file, record in _records(home):
            if record["store"] == store:
                file.unlink()


def places(home: Path) -> dict[str, Place]:
    """Where each store's repository is, or last was."""
    # The best record of a store comes last: one that is in use, and of those not a restored folder's.
    ranked = sorted(
        (_is_present(file, record), "origin" not in record, record["store"], record["path"])
        for file, record in _records(home)
    )
    return {store: Place(path, is_present) for is_present, _, store, path in ranked}


def earlier(home: Path, worktree: Worktree) -> list[str]:
    record = _read(_record_file(home, _repository_path(worktree)))
    return record.get("earlier", []) if record else []


def adopt(home: Path, root: Path, store: str, checkpoint: str) -> None:
    """Have a folder that was just restored from this checkpoint share the checkpoint's store."""
    record = _new_record(root, store, "")
    record["origin"] = checkpoint
    record["key"] = f"{root.name[:40].encode(errors='replace').decode()}-{os.urandom(2).hex()}"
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
    new = _new_record(path, os.urandom(6).hex(), worktree.ancestor(_ANCHOR_DEPTH) or "")
    here = _read(file)
    if here and here["stamp"] == new["stamp"]:
        if "identity" not in here:
            here["identity"] = new["identity"]
            _write(file, here)
        return here
    others = [(other, record) for other, record in _records(file.parent.parent) if other != file]
    moves = [(other, record) for other, record in others if _has_moved(other, record, new)]
    # The folder itself has a better claim than a copy of it.
    moves.sort(key=lambda each: each[1].get("identity") != new["identity"])
    if moves:
        record = _continued(moves[0][1], new)
    elif here and _is_same_project(here, new, worktree):
        record = _continued(here, new)
        record["anchor"] = new["anchor"] or here["anchor"]
    else:
        record = new
        left = [each for other, each in others if not _is_present(other, each)] + ([here] if here else [])
        record["earlier"] = sorted({each["store"] for each in left if _may_precede(each, new, worktree)})
    _write(file, record)
    if moves:
        _release(*moves[0])
    return record


def _new_record(path: Path, store: str, anchor: str) -> _Record:
    return _Record(store=store, path=str(path), stamp=_stamp(path), anchor=anchor, identity=_identity(path))


def _has_moved(file: Path, old: _Record, new: _Record) -> bool:
    """A move to another disk makes a copy, so a copy counts until the folder itself turns up."""
    if old["stamp"] != new["stamp"]:
        return False
    if _is_present(file, old):
        return bool(new["identity"]) and new["identity"] in old.get("copied_from", ())
    return _stamp(Path(old["path"])) != old["stamp"]


def _is_same_project(old: _Record, new: _Record, worktree: Worktree) -> bool:
    """For another repository at the same path. A stranger must not inherit a store's remotes."""
    if not _description(Path(new["path"])) and new["identity"] and new["identity"] == old.get("identity"):
        return True  # the same folder, whose `.git` has been removed
    return "origin" not in old and (not old["anchor"] or worktree.commit(old["anchor"]) is not None)


def _may_precede(old: _Record, new: _Record, worktree: Worktree) -> bool:
    if old["path"] == new["path"] or (new["identity"] and new["identity"] == old.get("identity")):
        return True
    # A shallow clone has no old commit to go by.
    is_namesake = os.path.basename(old["path"]) == os.path.basename(new["path"])
    return is_namesake or bool(old["anchor"] and worktree.commit(old["anchor"]))


def _continued(old: _Record, new: _Record) -> _Record:
    record = old.copy()
    record.update({"path": new["path"], "stamp": new["stamp"], "anchor": new["anchor"]})
    was, record["identity"] = old.get("identity"), new["identity"]
    former = old.get("copied_from", [])
    if new["identity"] in former or old["stamp"] != new["stamp"]:
        record["copied_from"] = []
    elif was and was != new["identity"]:
        record["copied_from"] = [*former, was]
    return record


def _release(file: Path, record: _Record) -> None:
    """Its store has gone to another repository."""
    if _is_present(file, record):
        fresh = _new_record(Path(record["path"]), os.urandom(6).hex(), record["anchor"])
        fresh["earlier"] = [record["store"]]
        replace_file(file, json.dumps(fresh).encode())
    else:
        file.unlink(missing_ok=True)


def _is_present(file: Path, record: _Record) -> bool:
    path = Path(record["path"])
    return file == _record_file(file.parent.parent, path) and _stamp(path) == record["stamp"]


def _write(file: Path, record: _Record) -> None:
    here = _read(file)
    if here and here["store"] != record["store"] and "origin" not in here:
        # The repository that was here may only have moved, and will look for its record.
        file.replace(file.with_name(f"{here['store']}.json"))
    replace_file(file, json.dumps(record).encode())


def _description(path: Path) -> Path | None:
    """Git writes this file once, when it makes the repository."""
    files = (path / ".git" / "description", path / "description")
    return next((f for f in files if os.path.isfile(f) and os.path.exists(f.with_name("HEAD"))), None)


def _identity(path: Path) -> str:
    """The same after a rename, and another in a copy. An inode number alone is soon used again."""
    from overtrace.system.linux import creation_time

    created = creation_time(path)
    return f"{path.stat().st_ino}.{created}" if created else ""


def _stamp(path: Path) -> int:
    if file := _description(path):
        return file.stat().st_mtime_ns
    if not os.path.exists(path):
        return 0
    # An inode number is used again after a deletion, so it only counts together with the folder's name.
    return path.stat().st_ino ^ int.from_bytes(object_id(os.fsencode(path.name))[:7])


def _record_file(home: Path, path: Path) -> Path:
    return home / "repositories" / f"{object_id(bytes(path)).hex()[:24]}.json"


def _records(home: Path) -> Iterator[tuple[Path, _Record]]:
    for file in sorted(home.glob("repositories/*.json")):
        try:
            if record := _read(file):
                yield file, record
        except Damaged as error:  # it concerns one repository, whose own commands report it
            log.warning("%s", error.message)


def _read(file: Path) -> _Record | None:
    try:
        record: _Record = json.loads(file.read_bytes())
        if [type(record[key]) for key in ("store", "path", "stamp", "anchor")] != [str, str, int, str]:
            raise TypeError
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, TypeError, KeyError):
        raise Damaged(
            f"{file} is damaged", "delete it, then find the store with `overtrace stores` and --adopt it"
        ) from None
    return record
