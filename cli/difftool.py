"""Show a change in the diff tool that the user has set up for git."""

from __future__ import annotations

import subprocess
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from overtrace import api
from overtrace.store.errors import OvertraceError
from overtrace.worktree.git.command import git_environment

if TYPE_CHECKING:
    from overtrace.ops.core.repo import Repo
    from overtrace.ops.review.status import DiffData


def open_tool(repo: Repo, data: DiffData) -> None:
    """The tool gets copies of the changed files, so what it saves changes nothing."""
    files = [file for file in data["files"] if file["type"] != "folder"]
    sides = {
        "old": (data["old"], [file["old_path"] or file["path"] for file in files if file["old_mode"]]),
        "new": (data["new"], [file["path"] for file in files if file["new_mode"]]),
    }
    git_dir = [f"--git-dir={repo.worktree.git_dir}"] if repo.worktree.git_dir else []
    with tempfile.TemporaryDirectory(prefix="overtrace-diff-") as scratch:
        for side, (revision, paths) in sides.items():
            folder = Path(scratch, side)
            folder.mkdir()
            if paths:
                api.restore(repo, revision, str(folder), paths=[str(repo.worktree.root / p) for p in paths])
        command = ["git", *git_dir, "difftool", "--no-prompt", "--no-index", *sides]
        # As with `diff`, 1 means that the sides differ.
        if subprocess.run(command, cwd=scratch, env=git_environment()).returncode not in (0, 1):
            raise OvertraceError("the diff tool failed", "choose one with `git config diff.tool NAME`")
