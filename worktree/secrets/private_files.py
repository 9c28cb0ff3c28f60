"""Find the files that hold a worktree's secrets, without listing every folder each time."""

from __future__ import annotations

import marshal
import os
import re
import time
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from overtrace.store.content.objects import object_id
from overtrace.store.content.trees import join
from overtrace.system.disk import status_of
from overtrace.system.durable import replace_file
from overtrace.system.log import ignoring
from overtrace.worktree.git.repository import Worktree

from .patterns import is_env_name, is_secret_path

if TYPE_CHECKING:
    from overtrace.worktree.policy.rules import Rules

# A folder that changed this recently could change again within the same tick of the clock.
_RACY_NANOSECONDS = 2 * 10**9
_SETTINGS = (
    rb"(?i).*\.(?:cfg|ini|conf|config|properties|toml|ya?ml)"
    rb"|.*(?:local|config|settings|auth|env|secret|credential|token|key|mcp).*"
    rb"\.(?:jsonc?|php|py|rb|[jt]s|sh|xml)"
)

# When a folder or an ignore file above it last changed, whether it has one, its folders, its private files.
_Listing = tuple[int, bool, list[bytes], list[bytes]]


def find_private_files(worktree: Worktree, store_folder: Path) -> list[bytes]:
    """Every `.env` file, and the secret-named files and settings files that are in no checkpoint."""
    cache = store_folder / f"private-files.{object_id(bytes(worktree.root)).hex()[:12]}"
    before: dict[bytes, _Listing] = {}
    with ignoring(OSError, ValueError, EOFError):
        before = marshal.loads(cache.read_bytes())
    lister, root = _Lister(worktree, store_folder), bytes(worktree.root) + b"/"
    listings: dict[bytes, _Listing] = {}
    folders = [(b"", _changed(bytes(worktree.common_dir or worktree.root) + b"/info/exclude"))]
    for folder, ignores in folders:
        listing = before.get(folder)
        if not listing or listing[1]:
            ignores = max(ignores, _changed(root + join(folder, b".gitignore")))
        changed = max(ignores, _changed(root + folder))
        with ignoring(OSError):  # it has gone, or is not ours to read
            listings[folder] = listing if listing and listing[0] == changed else lister.read(folder, changed)
            folders += [(each, ignores) for each in listings[folder][2]]
    if listings != before:
        with ignoring(OSError):
            replace_file(cache, marshal.dumps(listings))
    return [root + file for *_, files in listings.values() for file in files]


def may_hold_private_files(folder_name: bytes) -> bool:
    from overtrace.worktree.policy.names import is_dependency_name

    return folder_name != b".git" and not is_dependency_name(folder_name, True)


def _changed(path: bytes) -> int:
    status = status_of(path)
    return max(status.st_mtime_ns, status.st_ctime_ns) if status else 0


class _Lister:
    def __init__(self, worktree: Worktree, store_folder: Path) -> None:
        self.worktree = worktree
        self.store_folder = store_folder

    @cached_property
    def rules(self) -> Rules:
        from overtrace.worktree.policy.rules import Rules

        return Rules(self.worktree, self.store_folder)

    def read(self, folder: bytes, changed: int) -> _Listing:
        from overtrace.worktree.policy.rules import Kind

        folders, files, has_ignores = [], [], False
        with os.scandir(self.rules.absolute(folder)) as entries:
            for entry in entries:
                name, path = entry.name, join(folder, entry.name)
                has_ignores |= name == b".gitignore"
                if entry.is_dir(follow_symlinks=False):
                    folders += [path] if may_hold_private_files(name) else []
                elif is_env_name(name) or (
                    (is_secret_path(path) or re.fullmatch(_SETTINGS, name))
                    and self.rules.classify(path, False) is not Kind.CAPTURED
                ):
                    files.append(path)
        is_old = changed < time.time_ns() - _RACY_NANOSECONDS
        return changed if is_old else -1, has_ignores, folders, files
