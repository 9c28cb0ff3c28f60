"""Set traces side by side, to choose one."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TypedDict

from overtrace.ops.core import live
from overtrace.ops.core.repo import Repo
from overtrace.ops.core.snapshots import snapshot
from overtrace.ops.core.transitions import require_overlay
from overtrace.store.diff.files import file_changes
from overtrace.store.merge.lines import Labels
from overtrace.store.merge.local_base import base_here
from overtrace.store.merge.trees import merge_trees
from overtrace.store.queries.overview import line_counts, overviews
from overtrace.store.runs import RUN, Runs

from .rivals import named_traces, rivals_of
from .runs import RunInfo, describe, live_runs, test_result


class RivalData(TypedDict):
    name: str
    state: str
    head: str
    # "pass" or "fail". None if its present files have not been tested.
    tests: str | None
    files: int
    added: int
    removed: int
    # Of its newest run. None while that runs, or if there was none.
    exit_status: int | None
    run: RunInfo | None
    # The paths at which accepting it now would conflict with the worktree.
    conflicts: list[str]


class CompareData(TypedDict):
    traces: list[RivalData]


def compare(repo: Repo, traces: Sequence[str] = ()) -> CompareData:
    """By default, every open trace. One attempt that is named alone brings its rivals."""
    store = repo.store
    chosen = named_traces(repo, traces)
    if len(chosen) == 1:
        chosen = sorted([*chosen, *rivals_of(repo, chosen[0])])
    for trace in chosen:
        require_overlay(trace, "compare")
    chosen = chosen or store.traces.open_overlays()
    chosen = [live.flush(repo, trace) for trace in chosen]
    worktrees = {
        key: snapshot(repo, repo.worktree_of(trace)).trace
        for key, trace in {each.worktree: each for each in chosen}.items()
    }
    rows: list[RivalData] = []
    with store.pinned(), Runs(repo.home) as runs:
        live_runs(runs)
        found = {each.trace.n: each for each in overviews(store)}
        for overview in (found[trace.n] for trace in chosen):
            trace, history = overview.trace, runs.of_trace(store.folder.name, overview.trace.n)
            run = next((run for run in reversed(history) if run.kind == RUN), None)
            changes = file_changes(store, overview.base_tree, overview.head_tree)
            added, removed = line_counts(store, changes)
            ours = store.traces.head(worktrees[trace.worktree]).tree
            labels = Labels("the worktree", trace.name)
            merged = merge_trees(store, base_here(store, trace).tree, ours, overview.head_tree, labels)
            rows.append(
                {
                    "name": trace.name,
                    "state": trace.state,
                    "head": overview.head_id,
                    "tests": test_result(overview, history),
                    "files": len(changes),
                    "added": added,
                    "removed": removed,
                    "exit_status": run.exit_status if run else None,
                    "run": describe(repo.home, run) if run else None,
                    "conflicts": sorted({os.fsdecode(clash.path) for clash in merged.conflicts}),
                }
            )
    return {"traces": rows}
