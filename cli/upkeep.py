"""What a command starts in the background as it ends: a daily `gc`."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from overtrace.system import process
from overtrace.system.log import ignoring

if TYPE_CHECKING:
    from overtrace.ops.core.repo import Repo

INTERVAL = 86_400
# Its time is that of the last run, and it holds that run's output.
LOG = "gc.log"


def prune_if_due(repo: Repo) -> None:
    # On a full or read-only disk the command that has just succeeded must not fail for this.
    with ignoring(OSError):
        _start_if_due(repo)


def _start_if_due(repo: Repo) -> None:
    log = repo.store.folder / LOG
    if not repo.worktree.root.is_dir():  # without git, nothing tells what has landed
        return
    if not log.exists():
        log.touch()
    elif abs(time.time() - log.stat().st_mtime) > INTERVAL:
        log.replace(log.with_name(f"{LOG}.1"))
        environ = {**repo.environ, "OVERTRACE_HOME": str(repo.home)}
        process.start("overtrace.cli", ["-C", repo.worktree.root, "gc"], environ, log)
