"""Find the project that an agent was started in. Agents start hooks and servers in any folder at all."""

from __future__ import annotations

import os
from pathlib import Path

from overtrace.overlayfs import mount_table
from overtrace.worktree import registry
from overtrace.worktree.checkout import Worktree
from overtrace.worktree.home import data_folder


def project_root(folder: str) -> Path | None:
    """The top of the mount, the git checkout, or the plain folder where overtrace has been used."""
    here = Path(os.path.realpath(folder))
    if mount := mount_table.around(here):
        return mount.path
    if checkout := Worktree.around(here):
        return checkout.root
    return registry.known_folder(Path(data_folder()), here)
