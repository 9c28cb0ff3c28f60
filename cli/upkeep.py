"""Start `gc` in the background, once a day."""

from __future__ import annotations

import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from overtrace.api.repo import Repo

INTERVAL = 86_400
# Its time is that of the last run, and it holds that run's output.
LOG = "gc.log"


def prune_if_due(repo: Repo) -> None:
    # On a full or read-only disk the command that has just succeeded must not fail for this.
    with suppress(OSError):
        _start_if_due(repo)


def _start_if_due(repo: Repo) -> None:
    log = repo.store.folder / LOG
    if not log.exists():
        log.touch()
    elif abs(time.time() - log.stat().st_mtime) > INTERVAL:
        import subprocess

        with open(log, "wb") as output:
            # -P keeps the repository's own modules out of the import path.
            started = subprocess.Popen(
                [sys.executable, "-P", "-m", "overtrace.cli", "-C", repo.worktree.root, "gc"],
                cwd=repo.home,
                env={**repo.environ, "OVERTRACE_HOME": str(repo.home)},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        started.returncode = 0  # it outlives this process, which must not warn about that
