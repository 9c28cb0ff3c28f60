"""Run a command in a trace."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypedDict, Unpack

from overtrace.agents.runner_output import is_test_command, shell_line
from overtrace.ops.core.repo import Repo
from overtrace.ops.review.status import StatusData, describe_status
from overtrace.overlayfs.network.policy import Report, combined
from overtrace.store.errors import OvertraceError, Usage
from overtrace.store.traces import OPEN, OVERLAY

from .confinement import Confinement
from .options import check_command, jobs_for
from .tests import Streams, label_job, label_shell_line

if TYPE_CHECKING:
    from overtrace.ops.review.accept import AcceptData
    from overtrace.ops.supervise.recording import Recording
    from overtrace.overlayfs.sandbox import Outcome

    from .job import Job


class RunOptions(Confinement, total=False):
    # A git ref to start a new trace from, in place of the worktree.
    from_ref: str | None
    # A shell line that tests the work once the command has ended.
    test: str | None
    # Accept the work if the command exits 0 and the test passes. If that fails, the trace stays open.
    accept: bool


class StartData(TypedDict):
    trace: str
    # The run's id.
    run: str
    is_new: bool
    # For a new trace, an open one whose name may have been meant.
    similar: str | None
    sandboxed: bool
    # The worktree's paths that the command cannot see, and the secret variables that it does not get.
    hidden: list[str]
    unreadable: list[str]
    dropped: list[str]
    # Those that differ between `from_ref` and the worktree, whose packages the trace has.
    lock_files: list[str]


class RunData(StartData, StatusData, Report):
    exit_status: int
    # "pass" or "fail", if the command was a test runner or there was a `test`.
    tests: str | None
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
    streams: Streams = (1, 2),
    on_start: Callable[[StartData], None] = lambda _: None,
    on_network: Callable[[Report], None] = lambda _: None,
    **options: Unpack[RunOptions],
) -> RunData:
    """Run a command to its end in this trace, or in a new one. `streams` are open files for its output.

    `on_network` is called from another thread, with all so far, at each new preview or network problem.
    """
    check_run(command, options)
    from overtrace.ops.supervise.recording import Recording

    with Recording(repo, command) as recording:
        return run_recorded(recording, trace, options, streams, on_start, on_network)


def check_run(command: Sequence[str], options: RunOptions) -> None:
    from overtrace.overlayfs.mount import fusermount

    check_command("run", command)
    if (line := options.get("test")) is not None and not line.strip():
        raise Usage("--test needs a command", "for example: --test 'pytest -q'")
    fusermount.check()  # what comes next loads only on Linux


def run_recorded(
    recording: Recording,
    trace: str | None,
    options: RunOptions,
    streams: Streams,
    on_start: Callable[[StartData], None],
    on_network: Callable[[Report], None] = lambda _: None,
) -> RunData:
    repo, traces = recording.repo, recording.repo.store.traces
    jobs = jobs_for(repo, recording.command, options)
    jobs.on_network, jobs.screen = on_network, recording.screen
    is_new = trace is None or repo.find_trace(trace) is None
    similar = _similar_name(repo, trace) if trace and is_new else None
    with jobs.ready(trace, options.get("from_ref")) as job:
        name, before = job.trace.name, traces.head(job.trace).step or 0
        recording.begin(job.trace)
        start: StartData = {
            "trace": name,
            "run": recording.id,
            "is_new": is_new,
            "similar": similar,
            "sandboxed": jobs.options is not None,
            "hidden": job.mount["hidden"],
            "unreadable": job.mount["unreadable"],
            "dropped": list(job.dropped),
            "lock_files": job.mount["lock_files"],
        }
        on_start(start)
        outcome = _launch(recording, job, streams)
        recording.exit_status = outcome.status
        report = outcome.report
        if (line := options.get("test")) and (tested := _test(recording, name, line, options, streams)):
            report = combined(report, tested)
        recording.before_unmount()
        result = describe_status(repo, repo.trace(name), [], checks_packages=False)
    from overtrace.overlayfs.gitdir.work import summary

    git = summary(repo.store.trace_folder(job.trace))
    data: RunData = {
        **start,
        **result,
        **report,
        "exit_status": outcome.status,
        "tests": recording.tests,
        "checkpoints": (traces.head(traces.get(job.trace.n)).step or 0) - before,
        "commits": git.commits,
        "stashes": git.stashes,
        "caches_were_empty": outcome.caches_were_empty,
        "accepted": None,
    }
    # A program may well exit 0 when it is told to stop, with its work half done.
    has_succeeded = (
        outcome.status == 0 and not recording.is_cut_short and (not line or recording.tests == "pass")
    )
    if options.get("accept") and has_succeeded:
        from overtrace.ops.review.accept import accept as accept_trace

        try:
            data["accepted"] = accept_trace(repo, name)
        except OvertraceError as error:
            error.message = f"the command succeeded, but {name} was not accepted: {error.message}"
            error.details |= {"trace": name, "exit_status": 0}
            raise
        data["state"] = traces.get(job.trace.n).state
    return data


def why_not_accepted(data: RunData) -> str:
    if status := data["exit_status"]:
        return f"Not accepted, because the command exited with {status}."
    failure = "the tests failed" if data["tests"] == "fail" else "it, or its test, did not run to its end"
    return f"Not accepted, because {failure}."


def _launch(recording: Recording, job: Job, streams: Streams) -> Outcome:
    """A known test runner labels its state, as under `test`."""
    command = recording.command
    if not is_test_command(list(map(os.fspath, command))):
        return job.launch(streams=streams, on_spawn=recording.on_spawn)
    if line := shell_line(command):
        return label_shell_line(recording, job, line, streams)
    return label_job(recording, job, command, (), streams).outcome


def _test(
    recording: Recording, name: str, line: str, choices: Confinement, streams: Streams
) -> Report | None:
    recording.tests = None
    if recording.is_cut_short or recording.exit_status == 130:
        return None
    # With no input, a runner does not stay to watch for changes.
    command = ["sh", "-c", f"exec </dev/null; {line}"]
    with jobs_for(recording.repo, command, choices).ready(name) as job:
        return label_job(recording, job, line, (), streams).outcome.report


def _similar_name(repo: Repo, name: str) -> str | None:
    """Names that differ only in their numbers, as fix-1 and fix-2 do, are meant to."""
    others = [each.name for each in repo.store.traces.all() if (each.state, each.kind) == (OPEN, OVERLAY)]
    if not others:
        return None
    from difflib import get_close_matches

    stem = re.sub(r"[-_.]?\d+", "", name.lower())
    known = {other.lower(): other for other in others if re.sub(r"[-_.]?\d+", "", other.lower()) != stem}
    return next((known[match] for match in get_close_matches(name.lower(), known, 1, 0.75)), None)
