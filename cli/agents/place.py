"""Find the project that an agent was started in. Agents start hooks and servers in any folder at all."""

from __future__ import annotations

import os
from pathlib import Path

from overtrace.overlayfs.mount import table
from overtrace.system.home import data_folder
from overtrace.worktree import registry
from overtrace.worktree.git.repository import Worktree


def project_root(folder: str) -> Path | None:
    """The top of the mount, the git checkout, or the plain folder where overtrace has been used."""
    here = Path(os.path.realpath(folder))
    if mount := table.around(here):
        return mount.path
    if checkout := Worktree.around(here):
        return checkout.root
    return registry.known_folder(Path(data_folder()), here)
