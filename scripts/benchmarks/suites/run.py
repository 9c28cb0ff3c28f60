"""What `run` and `test` add to a command, and what a call from inside a sandbox costs."""

import statistics
import sys

from benchmarks.harness import OURS, Bench, sh

# Times one command, again and again, where it stands.
_TIMER = """
import subprocess, sys, time
for _ in range(int(sys.argv[1])):
    start = time.perf_counter()
    subprocess.run(sys.argv[2:], stdout=subprocess.DEVNULL, check=True)
    print(time.perf_counter() - start)
"""


def run(bench: Bench) -> None:
    folder = bench.copy()
    sh("overtrace run warm -- true", folder)
    bench.compare(
        "`run -- true` in a new trace",
        {
            OURS: lambda: sh("overtrace run -- true", folder),
            "git worktree add": lambda: sh(f"git worktree add --detach ../{bench.name('linked')}", folder),
        },
    )
    bench.compare(
        "`run -- true` in an unmounted trace", {OURS: lambda: sh("overtrace run warm -- true", folder)}
    )
    sh("overtrace mount warm", folder)
    for job, script in (
        ("`run -- true` in a mounted trace", "overtrace run warm -- true"),
        ("`test -- true` in a mounted trace", "overtrace test warm -- true"),
        ("`test -- true` in the worktree", "overtrace test worktree -- true"),
    ):
        bench.compare(job, {OURS: lambda script=script: sh(script, folder)})

    def timed(place: str, command: str) -> float:
        times = sh(f"{place} {sys.executable} -c '{_TIMER}' {bench.rounds * 3} {command}", folder)
        return statistics.median(map(float, times.split())) * 1000

    for command in ("status warm", "checkpoint warm"):
        if bench.wants(job := f"`{command.split()[0]}` from inside a sandbox"):
            figures = {
                OURS: timed("overtrace run warm --", f"overtrace {command}"),
                "the same from outside": timed("", f"overtrace {command}"),
                "a bare interpreter": timed("", f"{sys.executable} -c pass"),
            }
            bench.report(job, figures)
