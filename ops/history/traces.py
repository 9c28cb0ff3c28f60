"""List traces."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, TypedDict

from overtrace.ops.core import live
from overtrace.ops.core.repo import Repo
from overtrace.ops.core.sandboxed import sandboxed
from overtrace.ops.git.landing import close_landed
from overtrace.ops.supervise.runs import RunInfo, describe, live_runs, ports_of, test_result
from overtrace.overlayfs.mount import table
from overtrace.store.content.times import timestamp
from overtrace.store.queries.overview import Overview, overviews
from overtrace.store.queries.usage import history_sizes
from overtrace.store.runs import Run, Runs
from overtrace.store.traces import OPEN, OVERLAY, REMOTE_WORKTREE, THROWAWAY, WORKTREE

from .trace_summaries import Summaries

if TYPE_CHECKING:
    from overtrace.overlayfs.network.ports import Port

# Naming every pair would take time and space that grow with the square of the number of traces.
MOST_OVERLAPS = 20


class TraceData(TypedDict):
    name: str
    state: str
    kind: str
    # Where it is mounted.
    path: str | None
    head: str
    created: str
    updated: str
    checkpoints: int
    # Files and lines, as `diff --stat` counts them. Lines are None if they were not counted.
    changed: int
    added: int | None
    removed: int | None
    # "pass" or "fail". None if its present files have not been tested.
    tests: str | None
    # Those that are live, or else the last one.
    runs: list[RunInfo]
    ports: list[Port]
    # Bytes: its files with their earlier versions, its layer, and its private git, home and cache folders.
    size: int
    # The part of that in file versions that it has since replaced or deleted.
    history_size: int
    holds: list[str]
    forked_from: str | None
    # How many other open traces change some of the same files, and for the oldest few of them, those files.
    overlapping: int
    overlaps: dict[str, list[str]]


class ListData(TypedDict):
    traces: list[TraceData]
    database_size: int


@sandboxed("all")
def list_traces(repo: Repo, all: bool = False) -> ListData:
    """Open and mounted traces, oldest first. `all` adds closed ones and each worktree's own history."""
    store = repo.store
    mounted = {mount.trace for mount in table.mounts() if mount.store == store.folder.name}
    close_landed(repo)
    everything = overviews(store)
    paths = {}
    is_moved = False
    for each in everything:
        trace = each.trace
        if trace.n in mounted and _is_visible(repo, each) and (path := live.mount_path(repo, trace)):
            paths[trace.n] = str(path)
            is_moved |= live.flush(repo, trace) != trace
    if is_moved:
        everything = overviews(store)
    shown = [
        each
        for each in everything
        if _is_visible(repo, each) and (all or each.trace.n in paths or _is_open(each))
    ]
    stored = history_sizes(store, {each.trace.n for each in shown if not each.is_copy})
    summaries, runs = Summaries(store), _runs(repo)
    listed: list[TraceData] = []
    touching = []
    for each in shown:
        trace, place = each.trace, paths.get(each.trace.n)
        change, own = summaries.change(each), runs.get(trace.n, [])
        history = max(0, stored.get(trace.n, 0) - change.content_size)
        data: TraceData = {
            "name": trace.name,
            "state": trace.state,
            "kind": trace.kind,
            "path": place,
            "head": each.head_id,
            "created": timestamp(trace.created),
            "updated": timestamp(max(each.head_time, trace.closed or 0)),
            "checkpoints": each.checkpoints,
            "changed": change.files,
            "added": change.added,
            "removed": change.removed,
            "tests": test_result(each, own),
            "runs": [describe(repo.home, run) for run in own],
            "ports": ports_of(repo.home, store.folder.name, trace.n) if place else [],
            "size": change.content_size + history + summaries.private_size(each, trace.n in mounted),
            "history_size": history,
            "holds": each.holders,
            "forked_from": each.forked_from,
            "overlapping": 0,
            "overlaps": {},
        }
        listed.append(data)
        if trace.state == OPEN and trace.kind == OVERLAY and change.paths:
            touching.append((data, change.paths))
    _find_overlaps(touching)
    summaries.save(everything)
    return {"traces": listed, "database_size": store.size()}


def _is_visible(repo: Repo, overview: Overview) -> bool:
    return repo.confined_to in (None, overview.trace.n) and overview.trace.kind != THROWAWAY


def _is_open(overview: Overview) -> bool:
    return overview.trace.state == OPEN and overview.trace.kind not in (WORKTREE, REMOTE_WORKTREE)


def _runs(repo: Repo) -> dict[int, list[Run]]:
    store, found = repo.store.folder.name, defaultdict(list)
    with Runs(repo.home) as runs:
        for run in live_runs(runs, store):
            found[run.trace].append(run)
        return {run.trace: [run] for run in runs.newest(store)} | found


def _find_overlaps(traces: list[tuple[TraceData, tuple[str, ...]]]) -> None:
    """A set of traces is an integer, with a bit for each."""
    alike: dict[tuple[str, ...], int] = defaultdict(int)
    for index, (_, paths) in enumerate(traces):
        alike[paths] |= 1 << index
    touching: dict[str, int] = defaultdict(int)
    for paths, members in alike.items():
        for path in paths:
            touching[path] |= members
    found: dict[tuple[str, ...], tuple[int, dict[str, list[str]]]] = {}
    for paths in alike:
        others = 0
        for path in paths:
            others |= touching[path]
        shared = [path for path in paths if touching[path].bit_count() > 1]
        number = others.bit_count() - 1
        named: dict[str, list[str]] = {}
        while others and len(named) <= MOST_OVERLAPS:
            oldest = others & -others
            others ^= oldest
            named[traces[oldest.bit_length() - 1][0]["name"]] = [
                path for path in shared if touching[path] & oldest
            ]
        found[paths] = number, named
    for data, paths in traces:
        data["overlapping"], named = found[paths]
        data["overlaps"] = named = dict(named)
        if named.pop(data["name"], None) is None and len(named) > MOST_OVERLAPS:
            named.popitem()
