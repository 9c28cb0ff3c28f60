"""Find a worktree's `.env` files, wherever they are, without listing every folder each time."""

from __future__ import annotations

import marshal
import os
import time
from contextlib import suppress
from pathlib import Path

from overtrace.store.objects import object_id
from overtrace.worktree.durable import replace_file
from overtrace.worktree.secrets import is_env_name

# A folder that changed this recently could change again within the same tick of the clock.
_SETTLING_NANOSECONDS = 2 * 10**9

# When a folder last changed, the folders in it, and its `.env` files.
_Listing = tuple[int, list[bytes], list[bytes]]


def find_env_files(root: Path, store_folder: Path) -> list[bytes]:
    cache = store_folder / f"env-files.{object_id(bytes(root)).hex()[:12]}"
    before: dict[bytes, _Listing] = {}
    with suppress(OSError, ValueError, EOFError):
        before = marshal.loads(cache.read_bytes())
    listings: dict[bytes, _Listing] = {}
    folders = [bytes(root)]
    for folder in folders:
        try:
            status = os.lstat(folder)
            changed, listing = max(status.st_mtime_ns, status.st_ctime_ns), before.get(folder)
            listings[folder] = listing if listing and listing[0] == changed else _list(folder, changed)
        except OSError:  # it has gone, or is not ours to read
            continue
        folders += listings[folder][1]
    if listings != before:
        with suppress(OSError):
            replace_file(cache, marshal.dumps(listings))
    return [file for _, _, files in listings.values() for file in files]


def _list(folder: bytes, changed: int) -> _Listing:
    from overtrace.worktree.rules import is_dependency_name

    folders, files = [], []
    with os.scandir(folder) as entries:
        for entry in entries:
            if not entry.is_dir(follow_symlinks=False):
                files += [entry.path] if is_env_name(entry.name) else []
            elif entry.name != b".git" and not is_dependency_name(entry.name, True):
                folders.append(entry.path)
    return changed if changed < time.time_ns() - _SETTLING_NANOSECONDS else -1, folders, files
