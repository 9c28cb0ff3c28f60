"""What must hold of a database's files before SQLite opens them, and a look at one without upgrading it.

Beside each database lies `NAME.db.host`. That it exists shows that the database was once complete, so an
empty file is damage and not a fresh start. It names the machine that made it, because SQLite's log is
coordinated through shared memory, which two machines do not share.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import apsw

from overtrace.store.errors import Damaged, Refused

_MOUNT_TABLE = Path("/proc/self/mountinfo")
_SHARED = (
    r"nfs4?|cifs|smb3|afs|ceph|lustre|gpfs|beegfs|9p|virtiofs|fuse\.(?:sshfs|glusterfs|ceph-fuse|rclone)"
)
_MARK = ".host"


def check_files(path: Path) -> None:
    """Raises if it has been emptied, or belongs to another machine. SQLite would drop an empty one's log."""
    if not was_made(path):
        return
    if not path.exists() or not path.stat().st_size:
        raise emptied(path)
    owner = _mark(path).read_text(errors="replace").strip()
    if owner and owner != _host() and (kind := shared_filesystem(path)):
        raise Refused(
            f"{path} is on {kind} and belongs to the machine {owner}; two machines would damage it",
            "set OVERTRACE_HOME to a folder on a local disk, and share work with `overtrace sync`; "
            f"or, if {owner} no longer uses it, delete {_mark(path)}",
        )


def was_made(path: Path) -> bool:
    return _mark(path).exists()


def mark_as_made(path: Path) -> None:
    """Call it once the schema is on the disk."""
    # Of two machines, the first wins. On a full disk, the next process to open the database tries again.
    with suppress(OSError), open(_mark(path), "x") as stream:
        stream.write(_host())


def emptied(path: Path) -> Damaged:
    return Damaged(f"{path} has been emptied or deleted", repair_hint(path))


def repair_hint(path: Path) -> str:
    if path.name != "store.db":
        return "run `overtrace check --repair`"
    return (
        f"restore it from a backup; or copy {path.parent} somewhere safe, and start afresh with "
        f"`overtrace stores --remove {path.parent.name} --force`"
    )


def shared_filesystem(path: Path) -> str | None:
    """The type of the filesystem that holds this path, if other machines can mount it too."""
    device = path.stat().st_dev
    try:
        table = _MOUNT_TABLE.read_text(errors="replace")
    except FileNotFoundError:  # not Linux
        return None
    found = re.search(rf"(?m)^\d+ \d+ {os.major(device)}:{os.minor(device)} .* - ({_SHARED}) ", table)
    return found[1] if found else None


def databases_in(folder: Path) -> list[Path]:
    """With those that should be there and are not."""
    marked = (mark.with_suffix("") for mark in folder.glob(f"*.db{_MARK}"))
    return sorted({*folder.glob("*.db"), *marked})


@contextmanager
def read_only(path: Path) -> Iterator[apsw.Connection]:
    """A connection that neither creates nor migrates. Raises `Damaged` for whatever SQLite cannot read."""
    check_files(path)
    try:
        # Reading may mean recovering the log, which needs write access.
        with closing(apsw.Connection(os.fspath(path), apsw.SQLITE_OPEN_READWRITE)) as connection:
            connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
            connection.set_busy_timeout(10_000)
            if was_made(path) and not connection.pragma("user_version"):
                raise emptied(path)
            yield connection
    except (apsw.Error, UnicodeDecodeError) as error:
        raise Damaged(f"{path} is damaged: {error}", repair_hint(path)) from error


def set_aside(path: Path) -> Path:
    """Move a damaged database out of the way, with its log, and return its new path."""
    folder = path.with_name(f"damaged-{os.urandom(3).hex()}")
    folder.mkdir(mode=0o700)
    _mark(path).unlink(missing_ok=True)
    for ending in ("-shm", "-wal", ""):
        with suppress(FileNotFoundError):
            os.rename(f"{path}{ending}", folder / f"{path.name}{ending}")
    return folder / path.name


def _mark(path: Path) -> Path:
    return path.with_name(path.name + _MARK)


def _host() -> str:
    if hasattr(os, "uname"):
        return os.uname().nodename
    from platform import node

    return node()
