"""Work out the steps that turn a worktree from one tree into another, and refuse what would lose a file."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Mapping
from typing import NamedTuple

from overtrace.store.content.trees import EMPTY, Entry, is_within, join, parents
from overtrace.store.diff.trees import Change, changes
from overtrace.store.errors import Refused
from overtrace.store.store import Store
from overtrace.worktree.git.repository import Worktree

from .unpack import PRIVILEGES, check_name, holds

# What a step does to its path. `SWAP` adds, replaces or removes a file or a symlink.
SWAP, MKDIR, RMDIR, CHMOD = "swap", "mkdir", "rmdir", "chmod"


class Step(NamedTuple):
    action: str
    path: bytes
    old: Entry | None
    new: Entry | None
    # Where a swap keeps its temporary files: the nearest folder above it that no step changes.
    home: bytes = b""


class Plan(NamedTuple):
    # What the worktree will hold. It keeps the folders that `left_behind` needs.
    tree: bytes
    steps: list[Step]
    # Hidden and ignored paths in folders that would otherwise have gone.
    left_behind: list[bytes]


def plan_write(store: Store, worktree: Worktree, old: bytes, new: bytes) -> Plan:
    """`old` is the worktree as it was just scanned. Call it inside `Store.pinned`."""
    disk = Disk(worktree)
    found = list(changes(store.trees, old, new))
    _check_paths(worktree, found)
    left_behind = [path for change in found for path in _extra_paths(store, disk, change)]
    occupied = {folder for path in left_behind for folder in parents(path)}
    # On a filesystem that ignores case, a name that is about to go answers for its other spellings.
    leaving = {change.path.lower() for change in found if change.old}
    adjusted: dict[bytes, Entry | None] = {}
    needed = []
    blocked = []
    for path, before, after in found:
        if before and _is_folder(before) and not _is_folder(after) and path in occupied:
            blocked += [stray for stray in left_behind if is_within(stray, path)] if after else []
            adjusted[path] = before._replace(id=EMPTY)
            continue
        if after and not after.is_folder and (gained := after.mode & PRIVILEGES & ~(before or _NONE).mode):
            after = adjusted[path] = after._replace(mode=after.mode & ~gained)
        if after and not before and path.lower() not in leaving and (status := disk.status(path)):
            is_there = stat.S_ISDIR(status.st_mode) if after.is_folder else holds(disk.at(path), after)
            blocked += [] if is_there else [path]
        elif before != after:
            needed.append(Change(path, before, after))
    if blocked:
        raise Refused(
            "files that no checkpoint holds are in the way, so nothing was written",
            "they are hidden, ignored, unreadable or brand new; move them aside and try again",
            paths=sorted(map(os.fsdecode, blocked)),
        )
    return Plan(store.trees.edit(new, adjusted) if adjusted else new, _steps(needed), sorted(left_behind))


def with_held(store: Store, worktree: Worktree, tree: bytes, files: Mapping[bytes, Entry]) -> bytes:
    """`tree` plus those of `files` that a scan leaves out, but that the disk holds exactly."""
    disk = Disk(worktree)
    absent = (path for path in files if store.trees.find(tree, path) is None)
    held = {path: files[path] for path in absent if disk.status(path) and holds(disk.at(path), files[path])}
    return store.trees.edit(tree, held) if held else tree


class Disk:
    """Paths of a worktree, reached through real folders only."""

    def __init__(self, worktree: Worktree) -> None:
        self._root = bytes(worktree.root)

    def at(self, path: bytes) -> bytes:
        return self._root + b"/" + path

    def is_reachable(self, path: bytes) -> bool:
        """Whether everything above the path is a folder, and not a symlink to one."""
        folder = path.rpartition(b"/")[0]
        found = map(self._lstat, reversed([folder, *parents(folder)]))
        return all(status and stat.S_ISDIR(status.st_mode) for status in found)

    def status(self, path: bytes) -> os.stat_result | None:
        return self._lstat(path) if self.is_reachable(path) else None

    def _lstat(self, path: bytes) -> os.stat_result | None:
        try:
            return os.lstat(self.at(path))
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENAMETOOLONG, errno.EINVAL, errno.EILSEQ):
                return None  # a name that the filesystem cannot hold is absent too
            raise


_NONE = Entry(0, 0, b"")


def _is_folder(entry: Entry | None) -> bool:
    return entry is not None and entry.is_folder


def _check_paths(worktree: Worktree, found: list[Change]) -> None:
    # A `.git` file can point at a folder of any name, even one inside the worktree.
    git_folders = [
        os.fsencode(folder.relative_to(worktree.root).as_posix()).lower()
        for folder in (worktree.git_dir, worktree.common_dir)
        if folder and folder.is_relative_to(worktree.root)
    ]
    for change in found:
        folder = b""
        for name in change.path.split(b"/"):
            check_name(folder, name)
            folder = join(folder, name)
        if any(is_within(change.path.lower(), inside) for inside in git_folders):
            path = os.fsdecode(change.path)
            raise Refused(f"{path} lies in git's own folder", "name the other paths after --", paths=[path])


def _extra_paths(store: Store, disk: Disk, change: Change) -> list[bytes]:
    """What a folder that is to go holds beyond its tree."""
    path, before, after = change
    if before is None or not before.is_folder or _is_folder(after):
        return []
    status = disk.status(path)
    names = os.listdir(disk.at(path)) if status and stat.S_ISDIR(status.st_mode) else []
    known = store.trees.get(before.id)
    return [join(path, name) for name in names if name not in known]


def _steps(found: list[Change]) -> list[Step]:
    """Folders are opened up first and closed last. In between, everything goes before anything comes."""
    opening, going, coming, closing = (list[Step]() for _ in range(4))
    for path, old, new in found:
        if old and new and old.is_folder == new.is_folder and (old.is_folder or _same_content(old, new)):
            is_open = new.is_folder and _opened(new) == new
            (opening if is_open else closing).append(Step(CHMOD, path, old, new))
        elif old and new and not old.is_folder and not new.is_folder:
            coming.append(Step(SWAP, path, old, new))
        else:
            if old and old.is_folder:
                opening += [Step(CHMOD, path, old, _opened(old))] if _opened(old) != old else []
                going.append(Step(RMDIR, path, _opened(old), None))
            elif old:
                going.append(Step(SWAP, path, old, None))
            if new and new.is_folder:
                coming.append(Step(MKDIR, path, None, _opened(new)))
                closing += [Step(CHMOD, path, _opened(new), new)] if _opened(new) != new else []
            elif new:
                coming.append(Step(SWAP, path, None, new))
    steps = [*opening, *reversed(going), *coming, *reversed(closing)]
    changing = {step.path for step in steps}
    return [step._replace(home=next(f for f in parents(step.path) if f not in changing)) for step in steps]


def _opened(folder: Entry) -> Entry:
    return folder._replace(mode=folder.mode | stat.S_IRWXU)


def _same_content(old: Entry, new: Entry) -> bool:
    return not old.is_symlink and not new.is_symlink and (old.size, old.id) == (new.size, new.id)
