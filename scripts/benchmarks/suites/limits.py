"""Huge files, folders, repositories and histories, and a soak. It needs 20 GB of disk and half an hour."""

import os
import random
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from overtrace import api

from ..harness import OURS, Action, Bench, commit_all, cpu_time, peak_memory, seconds, sh

MB = 1 << 20
SOAK_MINUTES = 10


class Mount(NamedTuple):
    bench: Bench
    repo: api.Repo
    path: Path
    pid: int

    def measure(self, job: str, action: Action | str) -> None:
        """The daemon's CPU time shows how the work grows, even on a busy machine."""
        before = cpu_time(self.pid)
        taken = seconds((lambda: sh(action, self.path)) if isinstance(action, str) else action)
        self.bench.report(job, {OURS: taken * 1000})
        self.bench.report(f"{job}: daemon's CPU", {OURS: cpu_time(self.pid) - before})

    def report_memory(self, job: str) -> None:
        self.bench.report(f"{job}: daemon's peak memory", {OURS: peak_memory(self.pid)}, "MB")


@contextmanager
def mounted(bench: Bench, root: Path) -> Iterator[Mount]:
    with api.Repo(root) as repo:
        started = api.mount(repo, "work")
        yield Mount(bench, repo, Path(started["path"]), started["pid"])
        api.unmount(repo, "work")


@contextmanager
def repository(bench: Bench, files: int = 1) -> Iterator[Path]:
    root = bench.scratch / bench.name("repo")
    for number in range(files):
        folder = root / f"{number // 2000}" / f"{number // 20}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"file-{number}.py").write_text(f"value = {number}\n")
    commit_all(root)
    yield root
    with api.Repo(root) as repo:
        store = repo.store.folder
    sh(f"rm -rf '{root}' '{store}'", bench.scratch)


def large_file(bench: Bench) -> None:
    def write() -> None:
        # No two chunks are the same, and none can be compressed.
        noise = random.randbytes(2 * MB)
        with open(mount.path / "large", "wb", buffering=0) as file:
            for number in range(5 << 10):
                file.write(noise[number : number + MB])
        api.checkpoint(mount.repo, "work")

    def append() -> None:
        with open(mount.path / "large", "a") as file:
            file.write("one more line\n")
        api.checkpoint(mount.repo, "work")

    with repository(bench) as root:
        with mounted(bench, root) as mount:
            mount.measure("5 GB file: write", write)
            mount.report_memory("5 GB file: write")
        with mounted(bench, root) as mount:
            mount.measure("5 GB file: read", "cat large > /dev/null")
            stored = partial(mount.repo.store.db.value, "SELECT sum(length(data)) FROM objects")
            size = stored()
            bench.compare("5 GB file: append a line and checkpoint", {OURS: append})
            growth = (stored() - size) / bench.rounds
            bench.report("5 GB file: store's growth for each line", {OURS: growth}, "bytes")
            mount.measure("5 GB file: accept", lambda: api.accept(mount.repo, "work"))
            sh(f"cmp large '{root}/large'", mount.path)
            mount.report_memory("5 GB file: read, append and accept")


def large_folder(bench: Bench, entries: int) -> None:
    job = f"folder of {entries:,}"
    with repository(bench) as root:
        with mounted(bench, root) as mount:
            mount.measure(f"{job}: create", f"mkdir many; cd many; seq {entries} | xargs touch; sync .")
            mount.report_memory(f"{job}: create")
        with mounted(bench, root) as mount:
            mount.measure(f"{job}: list", f"test $(ls -f many | wc -l) = {entries + 2}")
            for edit in ("first", "second"):
                mount.measure(f"{job}: {edit} edit", f"echo {edit} > many/1; overtrace checkpoint")
            mount.measure(f"{job}: remove", "rm -r many; sync .")


def large_repository(bench: Bench, files: int) -> None:
    job = f"repository of {files:,}"
    with repository(bench, files) as root, api.Repo(root) as repo:
        bench.compare(f"{job}: first mount", {OURS: lambda: api.mount(repo, "work")}, rounds=1)
        with mounted(bench, root) as mount:
            mount.measure(f"{job}: read all", "find . -name '*.py' -print0 | xargs -0 cat > /dev/null")
            mount.measure(f"{job}: edit one and checkpoint", "echo x > 0/0/file-0.py; overtrace checkpoint")
            mount.report_memory(f"{job}: after all that")


def long_history(bench: Bench, checkpoints: int) -> None:
    def rewrite() -> None:
        for number in range(checkpoints):
            (mount.path / "counter").write_text(f"{number}\n")
        api.checkpoint(mount.repo, "work")

    job = f"trace of {checkpoints:,}"
    with repository(bench) as root, mounted(bench, root) as mount:
        mount.measure(f"{job}: write", rewrite)
        mount.report_memory(f"{job}: write")
        steps = mount.repo.store.traces.head(mount.repo.trace("work")).step
        assert steps and steps >= checkpoints, steps
        for command in ("log work", "status work", "restore work@base --in-place", "check"):
            bench.compare(f"{job}: {command}", {OURS: lambda c=command: sh(f"overtrace {c}", root)}, rounds=1)


def soak(bench: Bench) -> None:
    archive = bench.scratch / "soak.tar"
    sh(f"git archive -o '{archive}' HEAD $(git ls-tree --name-only HEAD | grep -x docs)", bench.source)
    unpack = f"mkdir $n; tar -xf '{archive}' -C $n; tar -df '{archive}' -C $n; rm -r $n"
    with repository(bench) as root, mounted(bench, root) as mount:
        for minute in range(1, SOAK_MINUTES + 1):
            end, samples = time.monotonic() + 60, []
            while time.monotonic() < end:
                # One copy is captured and one is ignored, each under a name that is new.
                names = f"{bench.name('copy')} {bench.name('ignored')}"
                sh(f"echo 'ignored-*' > .gitignore; for n in {names}; do {unpack}; done", mount.path)
                pages = int(Path(f"/proc/{mount.pid}/statm").read_text().split()[1])
                samples.append(pages * os.sysconf("SC_PAGESIZE") / MB)
            job = f"soak: daemon's memory in minute {minute} ({len(samples)} rounds)"
            bench.report(job, {OURS: statistics.median(samples)}, "MB")


def run(bench: Bench) -> None:
    if bench.wants("5 GB file"):
        large_file(bench)
    # Each at two sizes, to show how the time grows.
    for name, job, size in (
        ("folder", large_folder, 200_000),
        ("repository", large_repository, 100_000),
        ("trace", long_history, 100_000),
    ):
        if bench.wants(name):
            job(bench, size // 4)
            job(bench, size)
    if bench.wants("soak"):
        soak(bench)
