"""Files that the sandbox gets a copy of, because tools replace them by renaming, which a bind refuses.

The copies lie in folders that a sandbox has written, so no symlink is followed on the way to one.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any

from overtrace.system.log import ignoring
from overtrace.system.nofollow import locked, parent_of, read_file, write_file

from .logins import without_logins

# Far above any settings file, and a bound on what a sandbox can make us read.
_LARGEST = 64 << 20
# As Gemini's login is.
_ENCRYPTED = re.compile(rb"[\w:+/=]+\n?")


class Sync(Enum):
    """How a copy is kept in step with its original."""

    IN = "the trace may change its copy, until the user changes the original"
    SCRUBBED = "the same, without logins"
    LOGIN = "a change on either side reaches the other at once, since a renewed token voids the old one"
    BY_KEY = "a JSON object, of which only some keys go back"


@dataclass(frozen=True)
class Copy:
    path: Path
    sync: Sync
    keys: tuple[str, ...] = ()
    # What to copy in place of the file's own bytes.
    content: bytes | None = None


def reconcile(copy: Copy, folder: Path, relative: str, agreed: dict[str, str]) -> None:
    """Bring the original and its copy at `folder/relative` into line. The original wins a tie.

    `agreed` holds a digest of each part as of the last call, and is updated.
    """
    original, mode = copy.content, 0o600
    if original is None:
        with ignoring(OSError):
            original, mode = copy.path.read_bytes(), stat.S_IMODE(copy.path.stat().st_mode)
    if original is not None and copy.sync is Sync.SCRUBBED:
        original = without_logins(original, copy.path)
    if original is None and not agreed and copy.sync in (Sync.IN, Sync.SCRUBBED):
        return
    private = read_file(folder, relative, _LARGEST)
    ours, theirs = _parts(copy, original), _parts(copy, private)
    if ours is None:
        return  # Its owner is halfway through writing it.
    theirs = theirs or {}
    new_ours, new_theirs = dict(ours), dict(theirs)
    for key in (*ours, *(key for key in {**theirs, **agreed} if key not in ours)):
        may_leave = copy.sync is Sync.LOGIN or key in copy.keys
        if _digest(ours.get(key)) != agreed.get(key) or (private is None and key in ours):
            new_theirs.pop(key, None)
            new_theirs.update({key: ours[key]} if key in ours else {})
        elif may_leave and theirs.get(key) and _commands(theirs[key]) <= _commands(ours.get(key, b"")):
            new_ours[key] = theirs[key]
    if new_theirs != theirs:
        _write(folder, relative, _joined(copy, new_theirs), mode)
    if new_ours != ours:
        target = Path(os.path.realpath(copy.path))
        target.parent.mkdir(0o700, parents=True, exist_ok=True)
        _write(target.parent, target.name, _joined(copy, new_ours), mode, is_durable=True)
    agreed.clear()
    agreed.update({key: digest for key, part in new_ours.items() if (digest := _digest(part))})


def with_settings(file: Path, values: Mapping[str, bool | list[str]]) -> bytes | None:
    """A JSON file with these dotted keys set, or their lists extended. None if it has another shape."""
    try:
        settings = json.loads(file.read_bytes()) if file.exists() else {}
        for dotted_key, value in values.items():
            *names, key = dotted_key.split(".")
            table = settings
            for name in names:
                table = table.setdefault(name, {})
            if isinstance(value, list):
                table.setdefault(key, []).extend(value)
            else:
                table.setdefault(key, value)
    except (OSError, ValueError, AttributeError, RecursionError):  # the agent will say so itself
        return None
    return json.dumps(settings, indent=2).encode()


@contextmanager
def sync_state(folder: Path, name: str) -> Iterator[dict[str, Any]]:
    """A JSON object in one of our own folders, which stays locked. It is saved if it has changed."""
    with locked(folder):
        state = {}
        with ignoring(FileNotFoundError, ValueError):  # it is not synced, so a power cut can tear it
            state = json.loads((folder / name).read_bytes())
        before = json.dumps(state)
        yield state
        if (after := json.dumps(state)) != before:
            write_file(folder, name, after.encode())


def remove(folder: Path, relative: str) -> None:
    with suppress(FileNotFoundError), parent_of(folder, relative, create=False) as (parent, name):
        os.unlink(name, dir_fd=parent)


def _parts(copy: Copy, data: bytes | None) -> dict[str, bytes] | None:
    """None for a file that should be JSON and is not."""
    if data is None:
        return {}
    if copy.sync in (Sync.IN, Sync.SCRUBBED) or (copy.sync is Sync.LOGIN and _ENCRYPTED.fullmatch(data)):
        return {"": data}
    try:
        fields = json.loads(data)
    except (ValueError, RecursionError):
        return None
    if copy.sync is Sync.LOGIN:
        return {"": data}
    if not isinstance(fields, dict):
        return None
    return {key: json.dumps(value).encode() for key, value in fields.items()}


def _commands(login: bytes) -> set[str]:
    """pi runs a key that starts with `!`, and OpenCode loads settings from a `wellknown` login's address."""
    try:
        parsed = json.loads(login)
        text = json.dumps(parsed)
    except (ValueError, RecursionError):
        return set()
    logins = parsed.items() if isinstance(parsed, dict) else ()
    remote = {
        address for address, each in logins if isinstance(each, dict) and each.get("type") == "wellknown"
    }
    return remote | set(re.findall(r'"!(?:[^"\\]|\\.)*"', text))


def _joined(copy: Copy, parts: dict[str, bytes]) -> bytes | None:
    if copy.sync is Sync.BY_KEY:
        return json.dumps({key: json.loads(part) for key, part in parts.items()}, indent=2).encode()
    return parts.get("")


def _digest(part: bytes | None) -> str | None:
    return None if part is None else hashlib.sha256(part).hexdigest()


def _write(folder: Path, relative: str, data: bytes | None, mode: int, is_durable: bool = False) -> None:
    if data is None:
        remove(folder, relative)
    else:
        write_file(folder, relative, data, mode, is_durable)
