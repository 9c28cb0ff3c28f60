"""Run one command in several traces at once, and compare the results."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Unpack

from overtrace.ops.core import live
from overtrace.ops.core.repo import Repo
from overtrace.ops.history.fork import fork
from overtrace.ops.run.new_trace import find_mountable, leave_scan, prepare, unused_name
from overtrace.ops.run.options import jobs_for
from overtrace.ops.run.run import RunOptions, StartData, check_run
from overtrace.overlayfs.mount import client
from overtrace.store.errors import Refused, Usage
from overtrace.store.runs import Runs
from overtrace.store.traces import check_new_name

from . import processes, tmux
from .compare import CompareData, compare
from .detach import order_for, start_all
from .notify import Notifier
from .runs import stop_runs, wait_for

MOST_ATTEMPTS = 64


class AttemptsData(CompareData):
    # The attempts that passed the test, or that exited 0 if there was none. Empty if they are detached.
    passed: list[str]


def run_attempts(
    repo: Repo,
    command: Sequence[str],
    trace: str | None = None,
    *,
    attempts: int,
    detach: bool = False,
    on_start: Callable[[list[StartData]], None] = lambda _: None,
    **options: Unpack[RunOptions],
) -> AttemptsData:
    """Run a command in TRACE-1 to TRACE-N, each on a terminal of its own, and wait for them all.

    They start from `from_ref`, or `trace` if it exists, or the worktree. With `detach`, this returns once
    they have started. Without it, they end if this process does.
    """
    check_run(command, options)
    if not 1 <= attempts <= MOST_ATTEMPTS:
        raise Usage(f"--attempts must be from 1 to {MOST_ATTEMPTS}", "for example: --attempts 3")
    if options.get("accept"):
        raise Usage(
            "--accept cannot choose among attempts", "afterwards: overtrace accept TRACE --discard-rivals"
        )
    # Whatever would refuse a run does so before any trace is made.
    tmux.find(repo.environ)
    jobs_for(repo, command, options)
    Notifier(repo)
    stem = unused_name(repo) if trace is None else trace
    names, lock_files = _make_traces(repo, stem, attempts, options.pop("from_ref", None))
    orders = [order_for(repo, command, name, options) for name in names]
    batch, parent = os.urandom(8).hex(), None if detach else processes.identity(os.getpid())
    for number, order in enumerate(orders, 1):
        order["environ"]["OVERTRACE_ATTEMPT"] = str(number)
        order["batch"], order["parent"] = batch, parent
    try:
        on_start([{**start, "is_new": True, "lock_files": lock_files} for start in start_all(repo, orders)])
        with Runs(repo.home) as runs:
            ended = [] if detach else wait_for(runs, runs.of_batch(repo.store.folder.name, batch))
    except BaseException:
        stop_runs(repo, map(repo.trace, names))
        raise
    passed = {
        run.name for run in ended if (run.tests == "pass" if options.get("test") else run.exit_status == 0)
    }
    return {**compare(repo, names), "passed": [name for name in names if name in passed]}


def _make_traces(repo: Repo, stem: str, number: int, from_ref: str | None) -> tuple[list[str], list[str]]:
    """Their names, and the lock files in which `from_ref` differs from the worktree."""
    names = [f"{stem}-{n}" for n in range(1, number + 1)]
    for name in (stem, names[-1]):
        check_new_name(name)
    with client.mounting_lock(repo.store, names[0]):
        if taken := [name for name in names if repo.find_trace(name)]:
            raise Refused(f"a trace named {taken[0]} exists", "choose another name for the attempts")
        source = None if from_ref is not None else find_mountable(repo, stem)
        lock_files: list[str] = []
        scan = None
        if source is None:
            source, scan, lock_files = prepare(repo, names[0], from_ref)
        # By its id, so that all have one base even while the source is being written.
        point = live.flush(repo, source)
        for name in names:
            if name != source.name:
                fork(repo, repo.store.traces.head(point).id, name)
        if scan:
            for name in names:
                leave_scan(repo, repo.trace(name), scan)
    return names, lock_files
