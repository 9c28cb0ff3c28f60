"""Mark a stretch of the worktree's history as one unit of work."""

from __future__ import annotations

from typing import TypedDict

from overtrace.ops.core.repo import Repo
from overtrace.ops.core.snapshots import snapshot
from overtrace.ops.watch.control import require_worktree
from overtrace.store import units
from overtrace.store.errors import NotFound
from overtrace.store.traces import Trace, check_new_name


class UnitData(TypedDict):
    trace: str
    checkpoints: int


def start(repo: Repo, name: str) -> UnitData:
    """Begin a trace that holds what happens in the worktree from now on. It ends the unit before it."""
    require_worktree(repo)
    check_new_name(name)
    return _describe(repo, units.start(repo.store, snapshot(repo, repo.worktree).trace, name))


def finish(repo: Repo) -> UnitData:
    """End the unit that is recording. It stays open until its work lands."""
    require_worktree(repo)
    worktree = snapshot(repo, repo.worktree).trace
    with repo.store.db.transaction(durable=True):
        present = units.recording(repo.store, worktree)
        units.finish(repo.store, worktree)
    if present is None or present.unit is None:
        raise NotFound("no unit of work is being recorded", "begin one with `overtrace start NAME`")
    return _describe(repo, repo.store.traces.get(present.unit))


def _describe(repo: Repo, unit: Trace) -> UnitData:
    return {"trace": unit.name, "checkpoints": repo.store.traces.head(unit).step or 0}
