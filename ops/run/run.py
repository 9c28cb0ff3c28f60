"""Run a command in a trace."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypedDict, Unpack

from overtrace.ops.core.repo import Repo
from overtrace.ops.review.accept import AcceptData
from overtrace.ops.review.accept import accept as accept_trace
from overtrace.ops.review.status import StatusData, status
from overtrace.store.errors import OvertraceError

from .options import Confinement, check_command, jobs_for


class StartData(TypedDict):
    trace: str
    sandboxed: bool
    # The worktree's paths that the command cannot see, and the secret variables that it does not get.
    hidden: list[str]
    unreadable: list[str]
    dropped: list[str]


class RunData(StartData, StatusData):
    exit_status: int
    # How many this trace gained meanwhile.
    checkpoints: int
    # What the trace holds in its private git folder.
    commits: int
    stashes: int
    caches_were_empty: bool
    accepted: AcceptData | None


def run(
    repo: Repo,
    command: Sequence[str],
    trace: str | None = None,
    *,
    accept: bool = False,
    streams: tuple[int, int] = (1, 2),
    on_start: Callable[[StartData], None] = lambda _: None,
    **choices: Unpack[Confinement],
) -> RunData:
    """Run a command to its end in this trace, or in a new one. `streams` are the open files for its output.

    With `accept`, a command that exits 0 has its work accepted. If that fails, the trace stays open.
    """
    check_command("run", command)
    jobs, traces = jobs_for(repo, command, choices), repo.store.traces
    with jobs.ready(trace) as job:
        name, before = job.trace.name, traces.head(job.trace).step or 0
        start: StartData = {
            "trace": name,
            "sandboxed": jobs.options is not None,
            "hidden": job.mount["hidden"],
            "unreadable": job.mount["unreadable"],
            "dropped": list(job.dropped),
        }
        on_start(start)
        outcome = job.launch(streams=streams)
        result = status(repo, name)
    from overtrace.overlayfs import gitdir

    git = gitdir.summary(repo.store.trace_folder(job.trace))
    data: RunData = {
        **start,
        **result,
        "exit_status": outcome.status,
        "checkpoints": (traces.head(traces.get(job.trace.n)).step or 0) - before,
        "commits": git.commits,
        "stashes": git.stashes,
        "caches_were_empty": outcome.caches_were_empty,
        "accepted": None,
    }
    if accept and outcome.status == 0:
        try:
            data["accepted"] = accept_trace(repo, name)
        except OvertraceError as error:
            error.message = f"the command succeeded, but {name} was not accepted: {error.message}"
            error.details |= {"trace": name, "exit_status": 0}
            raise
        data["state"] = traces.get(job.trace.n).state
    return data
