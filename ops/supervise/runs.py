"""List runs, wait for them and stop them."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from overtrace.store.content.times import timestamp
from overtrace.store.errors import NotFound, OvertraceError
from overtrace.store.runs import ENDED, Run, Runs
from overtrace.system.home import data_folder

if TYPE_CHECKING:
    from overtrace.ops.core.repo import Repo
    from overtrace.overlayfs.network.ports import Port
    from overtrace.store.queries.overview import Overview
    from overtrace.store.traces import Trace

# Holds the run's id, for the command and so for its hooks.
RUN_VARIABLE = "OVERTRACE_RUN"
_POLL_SECONDS = 0.05
# Once its processes are gone, a run only has to unmount and sum up.
_STOP_SECONDS = 120


class RunInfo(TypedDict):
    run: str
    trace: str
    repository: str
    # "run" or "test".
    kind: str
    command: str
    detached: bool
    # "working", "waiting" or "ended".
    state: str
    # None until it ends, and for good if overtrace's process was killed or the machine went down.
    exit_status: int | None
    # "pass" or "fail", once a run that ran tests has ended.
    tests: str | None
    started: str
    ended: str | None
    ports: list[Port]


class RunsData(TypedDict):
    runs: list[RunInfo]


class WaitData(RunsData):
    # The first that is not 0. A run that was lost counts as 1.
    exit_status: int


class TimedOut(OvertraceError):
    code = "timeout"
    exit_status = 124


def ps(all: bool = False, environ: Mapping[str, str] = os.environ) -> RunsData:
    """The runs of every repository, oldest first, so it takes no `Repo`. `all` adds ended ones."""
    with Runs(Path(data_folder(environ))) as runs:
        found = live_runs(runs)
        if all:
            forget_pruned(runs)
            found = runs.all()
        return {"runs": [describe(runs.home, run) for run in found]}


def wait(repo: Repo, traces: Sequence[str] = (), timeout: float | None = None) -> WaitData:
    """Wait for the latest runs of these traces. By default, for the live and detached ones of all."""
    from overtrace.store.traces import OPEN

    from .rivals import named_traces

    with Runs(repo.home) as runs:
        if traces:
            found = [run for trace in named_traces(repo, traces) for run in _latest(runs, repo, trace)]
        else:
            store = repo.store.folder.name
            wanted = {run.trace for run in live_runs(runs, store)}
            open_ones = {trace.n for trace in repo.store.traces.all(state=OPEN)}
            wanted |= {run.trace for run in runs.newest(store) if run.detached} & open_ones
            found = [run for n in sorted(wanted) for run in _latest(runs, repo, repo.store.traces.get(n))]
        own = repo.environ.get(RUN_VARIABLE)  # a run that waited for itself would never end
        found = wait_for(runs, [run for run in found if run.id != own], timeout)
    statuses = (1 if run.exit_status is None else run.exit_status for run in found)
    return {
        "runs": [describe(repo.home, run) for run in found],
        "exit_status": next(filter(None, statuses), 0),
    }


def stop(repo: Repo, trace: str | Sequence[str] | None = None) -> RunsData:
    """End the runs of a trace or of several, with all that they started. The traces keep their work."""
    from .rivals import named_traces

    return stop_runs(repo, named_traces(repo, trace) if trace else [meant_trace(repo, None)])


def stop_runs(repo: Repo, traces: Iterable[Trace]) -> RunsData:
    import signal

    from . import processes

    numbers = {trace.n for trace in traces}
    with Runs(repo.home) as runs:
        found = [run for run in live_runs(runs, repo.store.folder.name) if run.trace in numbers]
        for run in found:
            # Its monitor sees this and ends its processes, also those that have yet to start.
            runs.update(run.id, stopped=True)
            if owner := processes.pid_of(run.owner):
                processes.send(owner, signal.SIGCONT)  # as after Ctrl-Z
        return {"runs": [describe(repo.home, run) for run in wait_for(runs, found, _STOP_SECONDS)]}


def meant_trace(repo: Repo, name: str | None) -> Trace:
    """Like `Repo.trace`, but among several open traces, the only one that has a live run is meant."""
    if name is None and repo.current_name() is None:
        with Runs(repo.home) as runs:
            busy = {run.trace for run in live_runs(runs, repo.store.folder.name)}
        if len(busy) == 1:
            return repo.store.traces.get(busy.pop())
    return repo.trace(name)


def live_runs(runs: Runs, store: str | None = None) -> list[Run]:
    """Those of one store, or of all. A run whose owner has died, as in a reboot, is marked as ended here."""
    found = []
    for run in runs.live():
        from . import processes  # here, since it loads only on Linux

        if processes.pid_of(run.owner):
            found.append(run)
        else:
            runs.update(run.id, state=ENDED, ended=time.time_ns())
            terminal_socket(runs.home, run.id).unlink(missing_ok=True)
    return [run for run in found if store in (None, run.store)]


def wait_for(runs: Runs, wanted: Sequence[Run], timeout: float | None = None) -> list[Run]:
    """These runs as they are when all have ended."""
    began, ids = time.monotonic(), {run.id for run in wanted}
    while left := sorted({run.name for run in live_runs(runs) if run.id in ids}):
        if timeout is not None and time.monotonic() - began >= timeout:
            raise TimedOut(f"still running after {timeout:g} s: {', '.join(left)}", "see `overtrace ps`")
        time.sleep(_POLL_SECONDS)
    return [runs.find(run.id) or run for run in wanted]


def forget_pruned(runs: Runs) -> None:
    """A trace's runs go when the trace does."""
    ended = [run for run in runs.all() if run.ended]
    if gone := [run.id for run in ended if not os.path.exists(_folder(runs.home, run.store, run.trace))]:
        runs.remove(gone)


def terminal_socket(home: Path, run: str) -> Path:
    return home / "terminals" / run


def output_file(home: Path, run: Run) -> Path:
    """In the trace's folder, so that pruning takes it too."""
    return _folder(home, run.store, run.trace) / "output" / f"{run.id}.txt"


def describe(home: Path, run: Run) -> RunInfo:
    return {
        "run": run.id,
        "trace": run.name,
        "repository": os.fsdecode(run.repository),
        "kind": run.kind,
        "command": run.command,
        "detached": bool(run.detached),
        "state": run.state,
        "exit_status": run.exit_status,
        "tests": run.tests,
        "started": timestamp(run.started),
        "ended": timestamp(run.ended) if run.ended else None,
        "ports": [] if run.ended else ports_of(home, run.store, run.trace),
    }


def ports_of(home: Path, store: str, trace: int) -> list[Port]:
    from overtrace.overlayfs.network.ports import ports

    return ports(_folder(home, store, trace))


def test_result(overview: Overview, runs: Sequence[Run]) -> str | None:
    """Tests label the state that they started from. Their result also holds for what they left."""
    left = (run.tests for run in reversed(runs) if run.tree == overview.head_tree)
    return overview.tests or next(left, None)


def _folder(home: Path, store: str, trace: int) -> Path:
    return home / f"stores/{store}/traces/{trace}"


def _latest(runs: Runs, repo: Repo, trace: Trace) -> list[Run]:
    """The newest run, and those that had not ended when it started."""
    found = runs.of_trace(repo.store.folder.name, trace.n)
    if not found:
        raise NotFound(
            f"{trace.name} has had no run", f"start one: overtrace run {trace.name} --detach -- CMD"
        )
    return [run for run in found if run is found[-1] or not run.ended or run.ended >= found[-1].started]
