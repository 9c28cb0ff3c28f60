"""Carry git's data between the trusted git folder and the sandbox's.

The sandbox can write anything in its folder, so no git outside ever opens it. Only regular files with the
names below cross over, and no symlink is followed on the way. They cross as hard links, which makes "the
same on both sides" a matter of comparing inode numbers.
"""

from __future__ import annotations

import os
import re
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from overtrace.store.content.objects import object_id
from overtrace.system.log import ignoring
from overtrace.system.nofollow import locked, opened, parent_of

from . import hooks
from .checkout import Checkout
from .pool import FAN_OUT, LOOSE, PACKED, index_last

# A stopped rebase, `am` or cherry-pick. These hold commands to run, so they never leave the sandbox.
OPERATIONS = ("rebase-merge", "rebase-apply", "sequencer")
STOPPED_MERGE = ("MERGE_HEAD", "MERGE_MSG", "MERGE_MODE", "CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD")

_STATE = re.compile(
    r"(?:HEAD|index|sharedindex\.[0-9a-f]+|packed-refs|shallow|info/sparse-checkout|MERGE_MSG|MERGE_MODE"
    r"|(?:ORIG|MERGE|CHERRY_PICK|REVERT|REBASE)_HEAD|(?:refs|logs)/.+(?<!\.lock))"
)
_OBJECT = re.compile(
    rf"objects/(?:{FAN_OUT.pattern}/{LOOSE.pattern}|pack/{PACKED.pattern})|lfs/objects/../../{LOOSE.pattern}"
)
# A repository that the sandbox makes among the trace's files has settings of the sandbox's choosing.
_STAY_OUT_OF_SUBMODULES = """\
[diff]
\tignoreSubmodules = dirty
\tsubmodule = short
[status]
\tsubmoduleSummary = false
[submodule]
\trecurse = false
"""
_WATCHED = re.compile(r"/logs(?:/refs)?|/refs(?!/remotes\Z)(?:/.*)?|/modules(?:/.*)?")
_WORKTREE = re.compile(rb"(?m)^\tworktree = .*\n")
_LARGEST_CONFIG = 1 << 20
# Far deeper than any branch name.
_DEEPEST = 40

# Each file's inode number and modification time.
Listing = dict[str, list[int]]


def sandbox_folders(folder: Path) -> list[tuple[Path, Path, Path]]:
    """Get ready for a run. For each checkout: the sandbox's git folder, where it shows, and its pool."""
    found = []
    hooks.forbid_outside(folder)
    checkouts = Checkout.all(folder)
    for checkout in (each for each in checkouts if not each.module):
        with locked(checkout.folder):
            # A command may have emptied the sandbox's folder.
            is_whole = all(
                os.path.lexists(checkout.inside / name) for name in ("config", "objects/info/alternates")
            )
            if not is_whole or not (checkout.folder / "exchanged.json").exists():
                _set_up(checkout)
            exchange_locked(checkout)
        found.append((checkout.inside, checkout.outside, Path(checkout.start().pool)))
    for checkout in (each for each in checkouts if each.module):  # these show as a part of the others
        with locked(checkout.folder):
            pair_module(checkout)
            exchange_locked(checkout)
    return found


def exchange(folder: Path) -> None:
    """Make both sides agree. Where both changed one file since last time, the sandbox's version stays."""
    for checkout in Checkout.all(folder):
        with locked(checkout.folder):
            exchange_locked(checkout)


def exchange_locked(checkout: Checkout, all_objects: bool = False) -> None:
    """The caller holds the lock. Without `all_objects`, objects cross only with a ref or the index."""
    with checkout.sides() as sides:
        if len(sides) == 2 and (checkout.folder / "exchanged.json").exists():
            outside, inside = sides
            _exchange(checkout, outside, inside)
            if all_objects:
                _carry_objects(outside, inside, _staging(checkout), link=False)


def pair_module(checkout: Checkout) -> None:
    """Start the exchange for a `Checkout.module`, if a sandbox has a git folder for the one around it."""
    with ignoring(FileNotFoundError, NotADirectoryError), checkout.open_inside(create=True) as inside:
        is_new = not has_file(inside, "config")
        if is_new:
            for name in ("objects", "refs"):
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=inside)
            copy = shutil.copy(checkout.folder / "sandbox.config", _staging(checkout))
            os.rename(copy, "config", dst_dir_fd=inside)
        if is_new or not (checkout.folder / "exchanged.json").exists():
            _start_exchange(checkout, [])


def unset_worktree(checkout: Checkout) -> None:
    """Git names a submodule's files by a relative path, which is right in only one of the trace's places."""
    with checkout.sides() as sides:
        for side in sides:
            with ignoring(OSError):  # git is changing its settings, and the next recording follows
                file = _take(side, "config", _staging(checkout) / "config")
                found = file.lstat()
                text = file.read_bytes() if found.st_size <= _LARGEST_CONFIG else b""
                if _WORKTREE.search(text):
                    file.with_name("new").write_bytes(_WORKTREE.sub(b"", text))
                    _put(side, "config", file.with_name("new"), _signature(found))


def has_file(side: int, path: str) -> bool:
    with (
        suppress(FileNotFoundError, NotADirectoryError),
        parent_of(side, path, create=False) as (above, name),
    ):
        return bool(os.lstat(name, dir_fd=above))
    return False


def fingerprint(checkout: Checkout) -> str:
    """Changes whenever HEAD, a ref, a stash or the index in the trusted folder may have."""
    with opened(checkout.outside) as outside:
        return object_id(repr(sorted(_state(outside).items())).encode())[:12].hex()


def ref_folders(git_dir: Path) -> Iterator[Path]:
    """Where git renames a file whenever it changes what `fingerprint` covers, or clones a submodule."""
    waiting = [(git_dir, "")]
    while waiting:
        folder, place = waiting.pop()
        yield folder
        with ignoring(OSError), opened(folder) as descriptor:  # git has just removed it
            names = [entry.name for entry in os.scandir(descriptor) if entry.is_dir(follow_symlinks=False)]
            if not (place.startswith("/modules/") and has_file(descriptor, "HEAD")):
                inner = ((folder / name, f"{place}/{name}") for name in names)
                waiting += [each for each in inner if _WATCHED.fullmatch(each[1])]


def _set_up(checkout: Checkout) -> None:
    """No sandbox has seen the new folder, so plain paths are safe here."""
    shutil.rmtree(checkout.inside, ignore_errors=True)
    (checkout.inside / "refs").mkdir(parents=True)
    hooks.hand_over(checkout)
    shutil.copy(checkout.folder / "sandbox.config", checkout.inside / "config")
    handed = [name for name in OPERATIONS if (checkout.outside / name).is_dir()]
    for name in ("info", "objects/info", *handed):
        shutil.copytree(checkout.outside / name, checkout.inside / name)
    _start_exchange(checkout, handed)


def _start_exchange(checkout: Checkout, operations: list[str]) -> None:
    with open(checkout.outside / "config", "a") as config:
        config.write(_STAY_OUT_OF_SUBMODULES)
    checkout.save("exchanged.json", {"files": {}, "operations": operations})


def _exchange(checkout: Checkout, outside: int, inside: int) -> None:
    last = checkout.load("exchanged.json")
    ours, theirs = _state(outside), _state(inside)
    agreed: Listing = {}
    inward, outward = [], []
    for path in {*ours, *theirs}:
        out, in_, before = ours.get(path), theirs.get(path), last["files"].get(path)
        if out and in_ and out[0] == in_[0]:
            agreed[path] = out
            continue
        if before:
            agreed[path] = before
        # A removal gives way to a change, and HEAD is never removed.
        sandbox_wins = (in_ != before or (path == "HEAD" and not out)) and bool(in_)
        if sandbox_wins or (not in_ and out == before and path != "HEAD"):
            outward.append(path)
        else:
            inward.append(path)
    # Objects go inward as copies: git outside may have linked them from the real repository.
    _carry(outward, (inside, theirs), (outside, ours), checkout, agreed, link_objects=True)
    _carry(inward, (outside, ours), (inside, theirs), checkout, agreed, link_objects=False)
    operations = [name for name in last["operations"] if _still_stopped(name, inside, outside)]
    if (agreed, operations) != (last["files"], last["operations"]):
        checkout.save("exchanged.json", {"files": agreed, "operations": operations})


def _still_stopped(name: str, *sides: int) -> bool:
    """An operation that was under way at the start ends for both sides when one of them ends it."""
    if all(os.access(name, os.F_OK, dir_fd=side) for side in sides):
        return True
    for side in sides:
        shutil.rmtree(name, ignore_errors=True, dir_fd=side)
    return False


def _carry(
    paths: list[str],
    source: tuple[int, Listing],
    target: tuple[int, Listing],
    checkout: Checkout,
    agreed: Listing,
    *,
    link_objects: bool,
) -> None:
    """Whatever fails here (git holds a lock, or has moved on) stays pending until the next exchange."""
    if not paths:
        return
    staging = _staging(checkout)
    # Refs are taken before objects and put in place after them, so none points at a missing object.
    taken = {}
    for number, path in enumerate(paths):
        if path in source[1]:
            with ignoring(OSError):
                taken[path] = _take(source[0], path, staging / str(number))
    _carry_objects(source[0], target[0], staging, link=link_objects)
    # Packed refs arrive before the loose ones that they replace go, and those go before `a/b` replaces `a`.
    for path in sorted(paths, key=lambda path: ("/" in path, path in source[1])):
        with ignoring(OSError):
            if path in taken:
                signature = _signature(taken[path].lstat())
                _put(target[0], path, taken[path], target[1].get(path))
                agreed[path] = signature
            elif path not in source[1]:
                _put(target[0], path, None, target[1].get(path))
                del agreed[path]
    shutil.rmtree(staging)


def _staging(checkout: Checkout) -> Path:
    staging = checkout.folder / "crossing"
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir()
    return staging


def _carry_objects(source: int, target: int, staging: Path, *, link: bool) -> None:
    for path in sorted(_objects(source).keys() - _objects(target).keys(), key=index_last):
        with ignoring(OSError):
            file = _take(source, path, staging / "object")
            if not link:
                file = shutil.copyfile(file, staging / "copy")
            with parent_of(target, path, create=True) as (parent, name):
                os.rename(file, name, dst_dir_fd=parent)


def _take(side: int, path: str, link: Path) -> Path:
    link.unlink(missing_ok=True)
    with parent_of(side, path, create=False) as (parent, name):
        os.link(name, link, src_dir_fd=parent, follow_symlinks=False)
    if not stat.S_ISREG(link.lstat().st_mode):
        raise OSError(f"{path} is no longer a file")
    return link


def _put(side: int, path: str, file: Path | None, expected: list[int] | None) -> None:
    """Replace or remove a file under git's own lock, if it is still the one that was listed."""
    with parent_of(side, path, create=True) as (parent, name):
        os.mknod(f"{name}.lock", 0o600, dir_fd=parent)
        try:
            with suppress(FileNotFoundError):
                found = os.lstat(name, dir_fd=parent)
                if stat.S_ISDIR(found.st_mode):
                    _remove_empty(parent, name)
                elif stat.S_ISREG(found.st_mode) and _signature(found) != expected:
                    raise OSError(f"{path} has changed")
            if file:
                os.rename(file, name, dst_dir_fd=parent)
            else:
                os.unlink(name, dir_fd=parent)
        finally:
            os.unlink(f"{name}.lock", dir_fd=parent)


def _remove_empty(parent: int, name: str) -> None:
    if next(_walk(parent, name, ""), None):
        raise OSError(f"{name} holds other refs")
    shutil.rmtree(name, dir_fd=parent)


def _state(side: int) -> Listing:
    files = [
        *_walk(side, ".", "", depth=0),
        *(file for name in ("info", "refs", "logs") for file in _walk(side, name, f"{name}/")),
    ]
    return {path: signature for path, signature in files if _STATE.fullmatch(path)}


def _objects(side: int) -> Listing:
    files = (file for name in ("objects", "lfs") for file in _walk(side, name, f"{name}/"))
    return {path: signature for path, signature in files if _OBJECT.fullmatch(path)}


def _walk(parent: int, name: str, prefix: str, depth: int = _DEEPEST) -> Iterator[tuple[str, list[int]]]:
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError), opened(name, parent) as folder:
        for entry in list(os.scandir(folder)):
            with suppress(FileNotFoundError):
                if entry.is_file(follow_symlinks=False):
                    yield prefix + entry.name, _signature(entry.stat(follow_symlinks=False))
                elif depth and entry.is_dir(follow_symlinks=False):
                    yield from _walk(folder, entry.name, f"{prefix}{entry.name}/", depth - 1)


def _signature(found: os.stat_result) -> list[int]:
    return [found.st_ino, found.st_mtime_ns]
