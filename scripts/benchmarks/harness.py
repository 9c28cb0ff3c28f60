"""What every suite shares: inputs, a private store, and interleaved timing."""

import itertools
import os
import re
import shutil
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from overtrace import api
from overtrace.ops.run import residents
from overtrace.overlayfs.mount import table
from overtrace.store.sqlite.database import lock

CACHE = Path(__file__).parents[2] / "build" / "bench"
OURS = "overtrace"

Action = Callable[[], object]


def sh(script: str, cwd: Path) -> str:
    done = subprocess.run(["bash", "-ec", script], cwd=cwd, capture_output=True, errors="replace")
    if done.returncode:
        sys.exit(f"failed in {cwd}: {script}\n{done.stdout[-2000:]}{done.stderr}")
    return done.stdout


def commit_all(folder: Path) -> None:
    identity = "-c user.name=bench -c user.email=bench@example.invalid -c gc.auto=0"
    sh(f"git init -q; git add -A; git {identity} commit -qm start; git gc -q", folder)


def django() -> Path:
    """Django 5.2's source distribution, committed to git."""
    folder = CACHE / "Django-5.2"
    if not (folder / ".git").exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        sh(f"{CACHE.parents[1]}/.venv/bin/pip download -q --no-deps --no-binary django django==5.2", CACHE)
        with tarfile.open(CACHE / "Django-5.2.tar.gz") as archive:
            archive.extractall(CACHE, filter="data")
        commit_all(folder)
    return folder


def seconds(action: Action) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def peak_memory(pid: int) -> float:
    """In MB."""
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def cpu_time(pid: int) -> float:
    """In milliseconds, over all threads, also those that have ended."""
    return time.clock_gettime(~pid << 3 | 2) * 1000  # the clock that `clock_getcpuclockid` names


@dataclass
class Bench:
    source: Path
    scratch: Path
    rounds: int
    only: str
    # Unwound when the suite ends.
    cleanup: ExitStack
    # The user's own scripts, for the suite `script`.
    job: str = ""
    prepare: str = ""
    # For the suite `jobs`.
    baseline: str = ""
    drops_caches: bool = False
    _numbers: Iterator[int] = field(default_factory=itertools.count)

    def name(self, stem: str) -> str:
        return f"{stem}-{next(self._numbers)}"

    def copy(self) -> Path:
        """A fresh copy of the repository, with git's index up to date."""
        folder = self.scratch / self.name("repo")
        sh(f"cp -a '{self.source}' '{folder}'; sleep 1; git -C '{folder}' status; sync", self.scratch)
        return folder

    def wants(self, job: str) -> bool:
        return re.search(self.only, job) is not None

    def compare(
        self,
        job: str,
        actions: Mapping[str, Action],
        before: Mapping[str, Action] | None = None,
        rounds: int = 0,
    ) -> dict[str, float]:
        """Time each contender in turn, round after round. `before` runs untimed ahead of each."""
        if not self.wants(job):
            return {}
        times: dict[str, list[float]] = {name: [] for name in actions}
        for _ in range(rounds or self.rounds):
            for name, action in actions.items():
                if before and name in before:
                    before[name]()
                times[name].append(seconds(action))
        medians = {name: statistics.median(taken) for name, taken in times.items()}
        self.report(job, {name: median * 1000 for name, median in medians.items()})
        return medians

    def report(self, job: str, figures: Mapping[str, float], unit: str = "ms") -> None:
        """One row for each peer, or one with none. Smaller figures are better."""
        ours = figures[OURS]
        peers = [
            f"{name} | {_figure(theirs)} {unit} | {theirs / ours if ours else float('inf'):.2f}x"
            for name, theirs in figures.items()
            if name != OURS
        ]
        for peer in peers or ["| |"]:
            print(f"| {job} | {_figure(ours)} {unit} | {peer} |", flush=True)


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


@contextmanager
def open_bench(source: Path, rounds: int, only: str) -> Iterator[Bench]:
    scratch = Path(tempfile.mkdtemp(prefix="overtrace-bench-"))
    os.environ["OVERTRACE_HOME"] = str(scratch / "home")
    for role in ("AUTHOR", "COMMITTER"):
        os.environ |= {f"GIT_{role}_NAME": "bench", f"GIT_{role}_EMAIL": "bench@example.invalid"}
    try:
        with ExitStack() as cleanup:
            yield Bench(source, scratch, rounds, only, cleanup)
    finally:
        for home in scratch.glob("home*"):
            residents.stop(home)
        for mount in table.mounts():
            if mount.path.is_relative_to(scratch):
                with api.Repo(mount.path) as repo:
                    api.unmount(repo, force=True)
        for file in scratch.glob("home*/stores/*/sidecar.alive.lock"):
            with lock(file):  # a sidecar drafts once more when its last mount has gone
                pass
        shutil.rmtree(scratch)
