"""Whole jobs, from `overtrace run` in a new trace to its exit, on three real projects.

fuse-overlayfs is timed in a new mount, with mounting and unmounting. Every contender gets the same untimed
pause first, as between a user's commands, so that no background work runs into the next one's time.
"""

import shlex
import statistics
import time
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ..harness import CACHE, OURS, Bench, sh
from ..projects import PROJECTS, Project, install
from ..views import PEER, PLAIN

_PAUSE_SECONDS = 4
_SANDBOX_RUNTIME = "@anthropic-ai/sandbox-runtime"


class Job(NamedTuple):
    name: str
    kind: str
    script: str
    # Takes the plain folder back to where it was.
    reset: str = "true"


def jobs(project: Project) -> list[Job]:
    return [
        Job("`true`", "", "true"),
        Job("`git status` and `rg`", "reading", "git status; rg -c import ."),
        Job("Import pandas", "reading", ".venv/bin/python -c 'import pandas'"),
        Job("A short pytest run", "reading", f".venv/bin/python -m pytest -q {project.short_test_run}"),
        Job("A Vite build", "reading", "cd web; node_modules/.bin/vite build", "rm -rf web/dist"),
        Job("`npm ci`", "writing", "cd web; npm ci --prefer-offline --no-audit --no-fund"),
        Job(
            "Copy pandas into `build/`",
            "writing",
            "mkdir build; cp -r .venv/lib/*/site-packages/pandas build",
            "rm -rf build",
        ),
        Job(
            "`sed -i` on up to 800 source files",
            "writing",
            "git ls-files '*.py' | head -800 | xargs -d '\\n' sed -i '1i # edited'",
            "git checkout -q .",
        ),
    ]


def run(bench: Bench) -> None:
    for project in PROJECTS:
        if wanted := [job for job in jobs(project) if bench.wants(f"{project.name}: {job.name}")]:
            _time_project(bench, project, wanted)


def _time_project(bench: Bench, project: Project, wanted: list[Job]) -> None:
    (bench.scratch / "plain").mkdir(exist_ok=True)
    # Both overlays lie over `lower`, which no timed job changes.
    lower, plain = install(project, bench.scratch), install(project, bench.scratch / "plain")
    for job in wanted:
        for folder in (lower, plain):  # as in a checkout that is in use, caches such as `__pycache__` exist
            sh(f"({job.script}); {job.reset}" if job.kind == "reading" else "true", folder)
    leads = defaultdict(list)
    for job in wanted:
        ours = f"run -- sh -ec {shlex.quote(job.script)}" if job.kind else "run -- true"
        actions = {
            OURS: partial(sh, f"overtrace {ours}", lower),
            PLAIN: partial(sh, job.script, plain),
            PEER: partial(_in_overlay, bench, lower, job.script),
        }
        if not job.kind:
            actions |= _ways_to_start(bench, plain)
        actions[OURS]()  # the repository was used in the last few minutes
        before = {name: partial(_pause, job.reset if name == PLAIN else "true", plain) for name in actions}
        medians = bench.compare(f"{project.name}: {job.name}", actions, before)
        leads[job.kind].append(medians[PEER] / medians[OURS])
        sh(job.reset, plain)
        if bench.baseline:
            _after_reboot(bench, f"{project.name}: {job.name}, after a reboot", ours, lower)
    for kind, ratios in leads.items():
        if kind:
            mean = statistics.geometric_mean(ratios)
            print(f"| {project.name}: {kind} jobs, geometric mean | | {PEER} | | {mean:.2f}x |", flush=True)


def _pause(reset: str, folder: Path) -> None:
    sh(f"{reset}; sync", folder)
    time.sleep(_PAUSE_SECONDS)


def _in_overlay(bench: Bench, lower: Path, script: str) -> None:
    folder = bench.scratch / bench.name("peer")
    sh(
        f"""mkdir -p {folder}/{{upper,work,view}}; cd {folder}
        fuse-overlayfs -o lowerdir={lower},upperdir=upper,workdir=work view
        trap 'fusermount3 -uz {folder}/view' EXIT
        (cd view; {script})""",
        lower,
    )


def _ways_to_start(bench: Bench, plain: Path) -> dict:
    runtime = CACHE / "sandbox-runtime"
    if not (runtime / "node_modules/.bin/srt").exists():
        sh(f"npm install --prefix {runtime} --no-audit --no-fund {_SANDBOX_RUNTIME}", CACHE)
    return {
        "git worktree add": lambda: sh(f"git worktree add --detach ../{bench.name('linked')}", plain),
        _SANDBOX_RUNTIME: partial(sh, f"{runtime}/node_modules/.bin/srt true", plain),
    }


def _after_reboot(bench: Bench, title: str, ours: str, lower: Path) -> None:
    """Nothing is resident, and with --drop-caches nothing is cached. The store exists from earlier use."""
    programs = {
        OURS: f"OVERTRACE_HOME={bench.scratch}/home-cold OVERTRACE_RESIDENT=0 overtrace",
        "baseline": f"OVERTRACE_HOME={bench.scratch}/home-baseline {bench.baseline}",
    }
    actions = {name: partial(sh, f"{program} {ours}", lower) for name, program in programs.items()}
    for action in actions.values():
        action()

    def reboot() -> None:
        _pause("true", lower)
        if bench.drops_caches:
            Path("/proc/sys/vm/drop_caches").write_text("3")

    bench.compare(title, actions, dict.fromkeys(actions, reboot))
