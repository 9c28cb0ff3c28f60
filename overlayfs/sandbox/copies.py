"""Files that the sandbox gets a copy of, because tools replace them by renaming, which a bind refuses.

The copies lie in folders that a sandbox has written, so no symlink is followed on the way to one.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import secrets
import stat
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from overtrace.system.log import ignoring
from overtrace.system.nofollow import parent_of

from .logins import without_logins

# Far above any settings file, and a bound on what a sandbox can make us read.
_LARGEST = 64 << 20


class Way(Enum):
    IN = "the trace may change its copy, until the user changes the original"
    SCRUBBED = "the same, without logins"
    LOGIN = "a change on either side reaches the other at once, since a renewed token voids the old one"
    BY_KEY = "a JSON object, of which only some keys go back"


@dataclass(frozen=True)
class Copy:
    path: Path
    way: Way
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
    if original is not None and copy.way is Way.SCRUBBED:
        original = without_logins(original, copy.path)
    if original is None and not agreed and copy.way in (Way.IN, Way.SCRUBBED):
        return
    private = _read(folder, relative)
    ours, theirs = _parts(copy, original), _parts(copy, private)
    if ours is None:
        return  # Its owner is halfway through writing it.
    theirs = theirs or {}
    new_ours, new_theirs = dict(ours), dict(theirs)
    for key in (*ours, *(key for key in {**theirs, **agreed} if key not in ours)):
        may_leave = copy.way is Way.LOGIN or key in copy.keys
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
            table.setdefault(key, []).extend(value) if isinstance(value, list) else table.setdefault(
                key, value
            )
    except (OSError, ValueError, AttributeError, RecursionError):  # the agent will say so itself
        return None
    return json.dumps(settings, indent=2).encode()


def remove(folder: Path, relative: str) -> None:
    _write(folder, relative, None, 0)


def _parts(copy: Copy, data: bytes | None) -> dict[str, bytes] | None:
    """None for a file that should be JSON and is not."""
    if data is None:
        return {}
    # Gemini's login is encrypted.
    if copy.way in (Way.IN, Way.SCRUBBED) or (copy.way is Way.LOGIN and re.fullmatch(rb"[\w:+/=]+\n?", data)):
        return {"": data}
    try:
        fields = json.loads(data)
    except (ValueError, RecursionError):
        return None
    if copy.way is Way.LOGIN:
        return {"": data}
    return (
        {key: json.dumps(value).encode() for key, value in fields.items()}
        if isinstance(fields, dict)
        else None
    )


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
    if copy.way is Way.BY_KEY:
        return json.dumps({key: json.loads(part) for key, part in parts.items()}, indent=2).encode()
    return parts.get("")


def _digest(part: bytes | None) -> str | None:
    return None if part is None else hashlib.sha256(part).hexdigest()


def _read(folder: Path, relative: str) -> bytes | None:
    with (
        ignoring(OSError),
        parent_of(folder, relative, create=False) as (parent, name),
        open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent), "rb") as file,
    ):
        found = os.fstat(file.fileno())
        if stat.S_ISREG(found.st_mode) and found.st_size <= _LARGEST:
            return file.read(_LARGEST)
    return None


def _write(folder: Path, relative: str, data: bytes | None, mode: int, is_durable: bool = False) -> None:
    with parent_of(folder, relative, create=True) as (parent, name):
        if data is None:
            with suppress(FileNotFoundError):
                os.unlink(name, dir_fd=parent)
            return
        temporary = f".overtrace-{secrets.token_hex(8)}"
        with open(
            os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=parent), "wb"
        ) as file:
            file.write(data)
            file.flush()
            if is_durable:
                os.fsync(file.fileno())
        os.rename(temporary, name, src_dir_fd=parent, dst_dir_fd=parent)
