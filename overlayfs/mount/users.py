"""The processes that keep a mount in use."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import TypedDict

from overtrace.system.log import ignoring

from .table import Mounted


class User(TypedDict):
    pid: int
    name: str


def users(mount: Mounted) -> list[User]:
    """It never looks at the files themselves, which would hang on a stuck mount."""
    found: list[User] = []
    for process in Path("/proc").glob("[0-9]*"):
        with ignoring(OSError):  # it has ended, or is another user's
            if _uses(process, mount):
                name = (process / "comm").read_text(errors="replace").strip()
                found.append({"pid": int(process.name), "name": name})
    return found


def _uses(process: Path, mount: Mounted) -> bool:
    # A sandbox has the mount at a path of its own.
    table = (process / "mountinfo").read_bytes()
    places = re.findall(rb"(?m)^\d+ \d+ 0:%d / (\S+)" % mount.minor, table)
    roots = (bytes(mount.path) + b"/", *(place + b"/" for place in places))
    for link in (process / "cwd", process / "exe", *(process / "fd").iterdir()):
        with ignoring(OSError):
            if (os.readlink(bytes(link)) + b"/").startswith(roots):
                return True
    return b" 00:%02x " % mount.minor in (process / "maps").read_bytes()
