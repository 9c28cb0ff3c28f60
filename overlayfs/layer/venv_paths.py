"""Point a virtual environment or a configured build folder at the mount that shows it.

Its launchers, `activate` scripts and editable installs name the worktree. Unchanged, they would import the
real sources, and `pip uninstall` would remove real packages. CMake's and ninja's files name it too, and would
build the real sources into the real folder.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

# Launchers are a few lines. An editable install of a large project lists each of its packages.
_LARGEST = 1 << 20
_FILES = re.compile(
    rb"""(?sx) .*/ (?: (?<=/bin/)[^/]+ | (?<=/\.bin/)[^/]+ | pyvenv\.cfg | direct_url\.json
    | [^/]+\.(?:pth|egg-link) | _[^/]*editable[^/]*\.py )"""
)
_LARGEST_BUILD_FILE = 64 << 20
_BUILD_FILES = re.compile(
    rb"""(?sx) .*/ (?: CMakeCache\.txt | Makefile2? | link\.txt | config\.status | compile_commands\.json
    | [^/]+\.(?:cmake|make|ninja|internal|rsp|o\.d) )"""
)


class Relocation:
    def __init__(self, earlier: Iterable[Path], place: Path) -> None:
        """Where a file names one of the `earlier` folders, it is to name `place`."""
        longest_first = sorted(map(bytes, {*earlier, place}), key=len, reverse=True)
        # The whole path, and not a part of a longer one.
        self._earlier = re.compile(
            rb"(?:(?<![\w./-])|(?<=://)|(?<=\s-[BILS]))(?:%b)(?![\w.-])"
            % b"|".join(map(re.escape, longest_first))
        )
        self._place = bytes(place)

    def applies(self, path: bytes, size: int) -> bool:
        if size <= _LARGEST and _FILES.fullmatch(path):
            return True
        return size <= _LARGEST_BUILD_FILE and _BUILD_FILES.fullmatch(path) is not None

    def apply(self, content: bytes) -> bytes:
        return content if b"\0" in content else self._earlier.sub(lambda _: self._place, content)
