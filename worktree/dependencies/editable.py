"""Find an environment outside the worktree whose editable installs name the worktree.

A sandbox shows the trace at the worktree's path, so those work there. In a mount, they would import the
worktree's sources without a word.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from overtrace.worktree.policy.rules import read_start

_LINKS = ("*.pth", "*.egg-link", "_*editable*.py")
_LARGEST_LINK = 1 << 20


class Editable(NamedTuple):
    environment: Path
    # The folders that imports search, from the worktree's root.
    sources: list[Path]

    def python_path(self, place: Path) -> str:
        """The value of `PYTHONPATH` that makes the same imports find the sources at `place`."""
        return os.pathsep.join(str(place / source) for source in self.sources)


def outside_editable(root: Path, environ: Mapping[str, str]) -> Editable | None:
    for environment in _environments(environ):
        if environment.is_relative_to(root):
            continue
        sites = environment.glob("lib/python*/site-packages")
        files = [file for site in sites for pattern in _LINKS for file in site.glob(pattern)]
        if sources := {source for file in files for source in _named_in(file, root)}:
            return Editable(environment, sorted(sources))
    return None


def _environments(environ: Mapping[str, str]) -> Iterator[Path]:
    """Those that are active, then the one that `pip install --user` writes."""
    for name in ("VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT", "CONDA_PREFIX"):
        if os.path.isabs(environ.get(name, "")):
            yield Path(environ[name])
    folders = filter(os.path.isabs, environ.get("PATH", "").split(os.pathsep))
    if first := next((folder for folder in folders if os.path.exists(f"{folder}/python3")), None):
        yield Path(first).parent
    if "HOME" in environ:
        yield Path(environ["HOME"], ".local")


def _named_in(file: Path, root: Path) -> Iterator[Path]:
    pattern = rb"(?m)(?:^|['\"])(%b(?:/[^'\"\r\n]*)?)(?=['\"\r\n]|\Z)" % re.escape(bytes(root))
    for found in re.findall(pattern, read_start(bytes(file), _LARGEST_LINK)):
        path = Path(os.fsdecode(found))
        # A finder maps each package to its own folder, and the other kinds name the folder above.
        is_package = file.suffix == ".py" and path != root
        yield (path.parent if is_package else path).relative_to(root)
