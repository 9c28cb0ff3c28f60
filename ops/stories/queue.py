"""Hand work to the sidecar, and start it if it is not running. A caller never waits for it.

A job is a small file. Queuing the same job twice replaces the first, and a job outlives a killed sidecar.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from overtrace.ops.core.repo import Repo
from overtrace.store.errors import OvertraceError
from overtrace.store.store import FORMAT, Store
from overtrace.store.traces import Trace
from overtrace.system.log import ignoring
from overtrace.system.process import Service, start_time


def attend(repo: Repo, pid: int, trace: Trace | None = None) -> None:
    """Have the sidecar watch for landings for as long as a daemon or a watcher lives."""
    _queue(repo, f"attend.{pid}", pid=pid, started=start_time(pid), trace=trace.n if trace else None)


def draft(repo: Repo, trace: Trace) -> None:
    """For a worktree's own trace, that drafts the unit that it is recording, or else the checkout."""
    _queue(repo, f"draft.{trace.n}", job="draft", trace=trace.n)


def story_committed(repo: Repo) -> dict[str, Any]:
    """What the git hook calls: land the new commit if it is on the main branch, and else draft its branch."""
    if repo.is_mount:
        draft(repo, repo.trace())
        return {}
    head = repo.worktree.head()
    if "git.branch" in head:  # otherwise a rebase is under way, and stories will follow it
        _queue(repo, f"commit.{head['git.commit']}", job="commit", commit=head["git.commit"])
    return {}


def ask_model(repo: Repo, ids: Iterable[str]) -> None:
    from overtrace.story.llm.policy import chosen_program

    with ignoring(OvertraceError):  # other commands report a broken settings file
        for id in ids if chosen_program(repo.store.folder) or repo.settings.table("story").names else ():
            _queue(repo, f"model.{id}", job="model", id=id)


def jobs_folder(store: Store) -> Path:
    """One for each format: the sidecar of an older version may still run, and would take jobs and fail."""
    return store.folder / f"story-jobs-{FORMAT}"


def sidecar(store: Store) -> Service:
    return Service(store.folder, "sidecar")


def _queue(repo: Repo, name: str, **job: object) -> None:
    # The mount or the accept has succeeded, and must not fail for the sake of its story.
    with ignoring(OSError, OvertraceError):
        if repo.environ.get("OVERTRACE_SIDECAR") == "0":
            return
        folder = jobs_folder(repo.store)
        folder.mkdir(exist_ok=True)
        # Not `replace_file`: its flushes would slow each mount and accept.
        unfinished = folder / f".{name}.{os.urandom(4).hex()}"
        unfinished.write_text(json.dumps({**job, "root": str(repo.worktree.root)}))
        unfinished.replace(folder / name)
        environ = {**repo.child_environ, "OVERTRACE_TRACE": ""}
        sidecar(repo.store).ensure(
            "overtrace.daemons.stories", [repo.worktree.root], environ, is_urgent=False
        )
