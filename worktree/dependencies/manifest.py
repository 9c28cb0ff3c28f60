"""The list of what a baseline keeps: a line of lost paths, then a line for each folder.

A folder's line is its path, a tab and its entries, both as JSON. A mount parses only those that it opens.
"""

from __future__ import annotations

import json
import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from overtrace.store.content.trees import join
from overtrace.system import log
from overtrace.system.durable import replace_file
from overtrace.worktree.policy.names import Role


class Dependency(NamedTuple):
    """One entry of a worktree's folder, as it was when it was listed."""

    name: bytes
    role: Role
    mode: int
    size: int
    mtime: int
    ctime: int
    inode: int
    # A symlink's target, or an agent's settings without their secrets.
    content: bytes | None = None

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def has_bytes_on_disk(self) -> bool:
        return self.content is None and not self.is_folder


class Listing(NamedTuple):
    entries: list[Dependency]
    # Whether the folder is inside a package, so that it holds nothing but these.
    is_complete: bool


class Manifest:
    def __init__(self, content: bytes) -> None:
        lines = content.splitlines()[1:]
        self._lines = {key: rest for key, _, rest in (line.partition(b"\t") for line in lines)}

    @classmethod
    def read(cls, file: Path) -> Manifest | None:
        try:
            return cls(file.read_bytes())
        except FileNotFoundError:
            return None

    @staticmethod
    def read_lost(file: Path) -> list[bytes]:
        """What changed between the baseline's time and the listing."""
        try:
            with open(file, "rb") as stream:
                return list(map(os.fsencode, json.loads(stream.readline())))
        except FileNotFoundError:
            return []
        except ValueError as error:
            log.warning("%s is damaged: %s", file, error)
            return []

    @classmethod
    def write(cls, file: Path, folders: Mapping[bytes, Listing], lost: Sequence[bytes]) -> None:
        lines = [json.dumps(list(map(os.fsdecode, lost))).encode()]
        for folder, (entries, is_complete) in folders.items():
            rows = [
                (os.fsdecode(name), role.value, *numbers, None if content is None else os.fsdecode(content))
                for name, role, *numbers, content in entries
            ]
            lines.append(
                _key(folder) + b"\t" + json.dumps([is_complete, rows], separators=(",", ":")).encode()
            )
        replace_file(file, b"\n".join(lines))

    def listing(self, folder: bytes) -> Listing | None:
        line = self._lines.get(_key(folder))
        return _parse(line) if line else None

    def files(self) -> Iterator[tuple[bytes, Dependency]]:
        """Each file whose bytes must be kept, with its path. Shallow ones come first."""
        for key, line in self._lines.items():
            folder = os.fsencode(json.loads(key))
            yield from ((join(folder, e.name), e) for e in _parse(line).entries if e.has_bytes_on_disk)


def _key(folder: bytes) -> bytes:
    return json.dumps(os.fsdecode(folder)).encode()


def _parse(line: bytes) -> Listing:
    is_complete, rows = json.loads(line)
    entries = []
    for name, role, mode, size, mtime, ctime, inode, text in rows:
        content = None if text is None else os.fsencode(text)
        entries.append(Dependency(os.fsencode(name), Role(role), mode, size, mtime, ctime, inode, content))
    return Listing(entries, is_complete)
