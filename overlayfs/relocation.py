"""Point a virtual environment at the mount that shows it.

Its launchers, `activate` scripts and editable installs name the worktree. Unchanged, they would import the
real sources, and `pip uninstall` would remove real packages.
"""

from __future__ import annotations

import re
from pathlib import Path

# Launchers are a few lines. An editable install of a large project lists each of its packages.
_LARGEST = 1 << 20
_FILES = re.compile(
    rb"""(?sx) .*/ (?: (?<=/bin/)[^/]+ | (?<=/\.bin/)[^/]+ | pyvenv\.cfg | direct_url\.json
    | [^/]+\.(?:pth|egg-link) | _[^/]*editable[^/]*\.py )"""
)


class Relocation:
    def __init__(self, worktree: Path, mount: Path) -> None:
        # The whole path, and not a part of a longer one.
        self._worktree = re.compile(rb"(?:(?<![\w./-])|(?<=://))%b(?![\w.-])" % re.escape(bytes(worktree)))
        self._mount = bytes(mount)

    def applies(self, path: bytes, size: int) -> bool:
        return size <= _LARGEST and _FILES.fullmatch(path) is not None

    def apply(self, content: bytes) -> bytes:
        return content if b"\0" in content else self._worktree.sub(lambda _: self._mount, content)
