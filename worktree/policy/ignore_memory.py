"""What the last scan of a worktree knew of its ignore files."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from overtrace.store.content.objects import object_id
from overtrace.system import log
from overtrace.system.durable import replace_file
from overtrace.worktree.git.repository import Worktree


class IgnoreFile(NamedTuple):
    content: bytes
    # Identifies the version of git's index that there was when this content was first seen.
    index_version: str


class IgnoreMemory(NamedTuple):
    # By folder.
    files: Mapping[bytes, IgnoreFile]
    # Paths that count as ignored, although git has taken their rule away.
    retained: frozenset[bytes]
    # Files that a trace's git tracked and an accept wrote, though the worktree ignores them or takes them for
    # secrets. Each is captured until it is no longer the version named here, as the user may put a secret in.
    accepted: Mapping[bytes, str]
    # The keys of the checkouts, resets and stashes that a whole scan has taken into account.
    moves: frozenset[str] = frozenset()

    @classmethod
    def read(cls, store_folder: Path, worktree: Worktree) -> IgnoreMemory:
        file = _file(store_folder, worktree)
        try:
            files, retained, accepted, *moves = json.loads(file.read_bytes())
            return cls(
                {os.fsencode(folder): IgnoreFile(os.fsencode(text), index) for folder, text, index in files},
                frozenset(map(os.fsencode, retained)),
                {os.fsencode(path): version for path, version in accepted},
                frozenset(moves),
            )
        except FileNotFoundError:
            pass
        except (ValueError, TypeError):
            log.warning("%s is damaged, and is started afresh", file)
        return cls({}, frozenset(), {})

    def write(self, store_folder: Path, worktree: Worktree) -> None:
        files = [
            [os.fsdecode(folder), os.fsdecode(text), index] for folder, (text, index) in self.files.items()
        ]
        accepted = [[os.fsdecode(path), version] for path, version in self.accepted.items()]
        content = json.dumps([files, sorted(map(os.fsdecode, self.retained)), accepted, *sorted(self.moves)])
        replace_file(_file(store_folder, worktree), content.encode())


def _file(store_folder: Path, worktree: Worktree) -> Path:
    return store_folder / f"ignores.{object_id(os.fsencode(worktree.key)).hex()[:12]}.json"
