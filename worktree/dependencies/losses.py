"""Which of a trace's packages changed in the worktree, and could not be kept."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from overtrace.store.content.trees import parents

from .baseline import LOST_FILE
from .manifest import Manifest
from .pool import Pool

# Tools rewrite these inside packages as they run, and make them again when they are missing.
_CACHES = frozenset(b"__pycache__ .cache .vite .vite-temp .tmp .lock".split())
# Of the files beyond these, only those that a mount has missed are known, and only they have mattered.
_MOST_CHECKED = 5000
_PACKAGE = rb"(?s).*?(?:(?:node_modules|site-packages)/(?:\.pnpm/)?(?:@[^/]+/)?[^/]+(?=/)|\Z)"


def noted_losses(pool: Pool, manifest: str, trace_folder: Path) -> list[bytes]:
    """What changed before it could be listed, and what a mount has missed since."""
    file = trace_folder / LOST_FILE
    missed = file.read_bytes().split(b"\0")[:-1] if file.exists() else []
    return Manifest.read_lost(pool.manifest_file(manifest)) + missed


def find_losses(pool: Pool, manifest: str, root: Path) -> Iterator[bytes]:
    found = Manifest.read(pool.manifest_file(manifest))
    for path, entry in islice(found.files(), _MOST_CHECKED) if found else ():
        if not pool.find(entry, bytes(root) + b"/" + path):
            yield path


def package_names(paths: list[bytes]) -> list[str]:
    """Each file's package, or the file itself where it is in none."""
    wanted = (path for path in paths if _CACHES.isdisjoint(path.split(b"/")))
    packages = {found[0] for path in wanted if (found := re.match(_PACKAGE, path))}
    return sorted(os.fsdecode(path) for path in packages if packages.isdisjoint(parents(path)))
