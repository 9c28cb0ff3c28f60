"""Mountpoints for mounts that can be hidden: a spare, which has no name yet, and one that will be idle.

They lie outside overtrace's data folder, so that a spare never keeps that from being deleted. A trace that
takes one over gets a symlink at its usual path. Beside the mountpoint, another symlink says where that is,
and without it the mount is hidden.

What clears out /tmp must not walk into a trace and delete its files. So the folder that holds a mountpoint
cannot be listed, and root, whom that does not stop, uses /run.
"""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Mapping
from pathlib import Path

from overtrace.store.errors import OvertraceError
from overtrace.system.log import ignoring

_FOLDER = "overtrace-spares-"
_MOUNTPOINT = ".trace"
# An empty mountpoint of this age is what a crash has left.
_ABANDONED_SECONDS = 3600
_UNLISTABLE = 0o300


def folder(environ: Mapping[str, str]) -> Path:
    """It is made now, since a sandbox can mask only what exists as it starts."""
    choices = environ.get("XDG_RUNTIME_DIR", ""), "/run"
    base = next((each for each in choices if each.startswith("/") and os.access(each, os.W_OK)), "/tmp")
    holder = Path(os.path.realpath(base), f"{_FOLDER}{os.geteuid()}")
    with ignoring(OSError):  # it exists, or else `new_mountpoint` fails
        holder.mkdir(mode=0o700)
    return holder


def new_mountpoint(environ: Mapping[str, str]) -> Path:
    holder = folder(environ)
    status = holder.lstat()
    if (status.st_mode, status.st_uid) != (stat.S_IFDIR | 0o700, os.geteuid()):
        raise OvertraceError(f"{holder} is not a private folder of yours", "remove it")
    # By its name, since a look at a stuck mount would hang.
    for name in filter(str.isdigit, os.listdir(holder)):
        if time.time_ns() - int(name) > _ABANDONED_SECONDS * 10**9:
            remove_mountpoint(holder / name / _MOUNTPOINT)
    # In a folder of its own, where links to the worktree's siblings can go.
    (path := holder / str(time.time_ns()) / _MOUNTPOINT).mkdir(parents=True)
    path.parent.chmod(_UNLISTABLE)
    return path


def remove_mountpoint(path: Path) -> None:
    """With its links, unless something is mounted there."""
    with ignoring(OSError):
        path.rmdir()
        hide(path)
        path.parent.chmod(0o700)
        for link in path.parent.iterdir():
            link.unlink()
        path.parent.rmdir()


def is_spares(path: Path) -> bool:
    return path.name == _MOUNTPOINT and path.parent.parent.name.startswith(_FOLDER)


def shown_at(path: Path) -> Path | None:
    """The path by which users know a mountpoint. None if it is hidden."""
    if not is_spares(path):
        return path
    try:
        return _marker(path).readlink()
    except OSError:
        return None


def show(path: Path, link: Path) -> None:
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(path)
    _marker(path).symlink_to(link)


def hide(path: Path) -> None:
    if is_spares(path) and (link := shown_at(path)):
        with ignoring(OSError):  # someone has removed it, or put something else there
            if link.readlink() == path:
                link.unlink()
        _marker(path).unlink(missing_ok=True)


def _marker(path: Path) -> Path:
    return path.with_name(".shown")
