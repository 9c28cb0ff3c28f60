"""`ps` and `list` among many traces, how long attempts take to start, and a flood of output."""

import time
from pathlib import Path

from benchmarks.harness import OURS, Bench, sh
from overtrace import api
from overtrace.store.runs import Runs

_TRACES = 500


def run(bench: Bench) -> None:
    jobs = {f"`{command}` at {_TRACES} traces": command for command in ("ps", "list", "list --json")}
    if any(map(bench.wants, jobs)):
        many, one = _with_traces(bench, _TRACES), _with_traces(bench, 1)
        for job, command in jobs.items():
            bench.compare(
                job,
                {
                    OURS: lambda command=command: _overtrace(command, many),
                    "at one trace": lambda command=command: _overtrace(command, one),
                },
            )
    if bench.wants(job := "eight attempts start"):
        folder, names = bench.copy(), []

        def start(number: int) -> None:
            names.append(bench.name("try"))
            sh(f"overtrace run {names[-1]} --attempts {number} --detach -- sleep 600", folder)

        def stop() -> None:
            while names:
                sh(f"overtrace stop {names.pop()}", folder)

        bench.cleanup.callback(stop)
        actions = {OURS: lambda: start(8), "one attempt": lambda: start(1)}
        bench.compare(job, actions, before=dict.fromkeys(actions, stop))
    if bench.wants(job := "a detached run prints 100 MB"):
        _flood(bench, job)


def _flood(bench: Bench, job: str) -> None:
    folder, line = bench.copy(), f"yes {'word ' * 20} | head -c 100000000"
    tmux = f"tmux -S {bench.scratch}/tmux -f /dev/null"
    bench.compare(
        job,
        {
            OURS: lambda: sh(
                f"overtrace run flood --detach -- sh -c '{line}' && overtrace wait flood", folder
            ),
            "plain tmux": lambda: sh(f"{tmux} new -d '{line}; {tmux} wait -S done' \\; wait done", folder),
        },
        rounds=1,
    )


def _overtrace(command: str, folder: Path) -> None:
    sh(f"OVERTRACE_HOME={folder.parent}/home-{folder.name} overtrace {command}", folder)


def _with_traces(bench: Bench, number: int) -> Path:
    """Each trace has an ended run, a file of its own, and an edit to a file that all share."""
    folder = bench.copy()
    _overtrace("run first -- sh -c 'echo edit > shared.txt'", folder)
    environ = {"OVERTRACE_HOME": f"{folder.parent}/home-{folder.name}", "OVERTRACE_SIDECAR": "0"}
    with api.Repo(folder, environ) as repo, Runs(repo.home) as runs:
        [model] = runs.all()
        for n in range(1, number):
            name = api.fork(repo, "first", f"trace-{n}")["trace"]
            api.write_file(repo, trace=name, path=f"{name}.txt", content=f"{n}\n")
            runs.add(model._replace(id=name, name=name, trace=repo.trace(name).n, started=time.time_ns()))
    _overtrace("list", folder)
    return folder
