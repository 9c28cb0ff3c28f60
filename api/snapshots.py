"""Capture a real worktree as a checkpoint of its own trace."""

from __future__ import annotations

from typing import NamedTuple

from overtrace.store.traces import WORKTREE, Trace
from overtrace.worktree.checkout import Worktree
from overtrace.worktree.rules import Rules
from overtrace.worktree.scan import Scan, scan

from .repo import Repo, worktree_trace_name


class Snapshot(NamedTuple):
    trace: Trace
    scan: Scan
    rules: Rules


def read_worktree(repo: Repo, rules: Rules) -> Scan:
    with repo.progress("Reading the worktree") as progress:
        return scan(repo.store, rules, progress=progress)


def snapshot(repo: Repo, worktree: Worktree, cause: str = "edit") -> Snapshot:
    """Scan the worktree, and add a checkpoint if it has changed."""
    traces = repo.store.traces
    name = worktree_trace_name(worktree)
    rules = Rules(worktree)
    # In turns, so that an older scan never lands on top of a newer one.
    with repo.store.lock(f"scan.{name}"), repo.store.pinned():
        found = read_worktree(repo, rules)
        trace = traces.find(name)
        if trace is None:
            trace = traces.create(name, found.tree, worktree.key, kind=WORKTREE, annotations=worktree.head())
        elif traces.head(trace).tree != found.tree:
            traces.append(trace, found.tree, cause)
    return Snapshot(traces.get(trace.n), found, rules)
