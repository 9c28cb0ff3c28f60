"""Reading, writing and checkpoints in a mount, beside a plain folder, fuse-overlayfs, git and jj."""

import os
import shutil
import statistics
import time
from functools import partial
from pathlib import Path

from overtrace import api

from ..harness import OURS, Bench, cpu_time, peak_memory, seconds, sh
from ..views import PEER, Views

READS = {
    "find": "find . -path ./.git -prune -o -type f -size +1k -print",
    "rg": "rg -c 'no such text' . || true",
    "git status": "git status --porcelain",
}
EDITS = 200


def run(bench: Bench) -> None:
    views = Views(bench)
    reads(bench, views)
    writes(bench, views)
    checkpoints(bench, views)
    starting(bench, views)


def reads(bench: Bench, views: Views) -> None:
    for job, script in READS.items():
        # Ours is unmounted, or its warming would still be running in the peer's turn.
        fresh = {OURS: views.mount_ours, PEER: lambda: (views.unmount_ours(), views.mount_peer())}
        views.compare(f"`{job}`, first run", script, (OURS, PEER), fresh)
        after_a_pause(bench, views, job)
    views.mount_ours()
    time.sleep(3)  # until the warming has ended
    for job, script in READS.items():
        if bench.wants(f"`{job}`, warm"):
            for path in [*views.paths.values()] * 2:
                sh(script, path)
            views.compare(f"`{job}`, warm", script)
    if bench.wants(job := "Read every file, dependencies too, warm"):
        script = "find . -path ./.git -prune -o -type f -print0 | xargs -0 cat | wc -c"
        for path in views.paths.values():
            sh(script, path)
        views.compare(job, script)
    if bench.wants("Daemon"):
        for script in READS.values():
            sh(script, views.paths[OURS])
        bench.report("Daemon's peak memory after those reads", {OURS: peak_memory(views.pid)}, "MB")
        time.sleep(3)
        before = cpu_time(views.pid)
        time.sleep(5)
        bench.report("Daemon's CPU time in 5 idle seconds", {OURS: cpu_time(views.pid) - before})


def after_a_pause(bench: Bench, views: Views, job: str) -> None:
    name = f"Mount, pause 2 s, `{job}`; the pause is not counted"
    if not bench.wants(name):
        return
    times: dict[str, list[float]] = {OURS: [], PEER: []}
    for _ in range(bench.rounds):
        for each, mount in ((OURS, views.mount_ours), (PEER, views.mount_peer)):
            views.unmount_ours()
            views.unmount_peer()
            mounting = seconds(mount)
            time.sleep(2)
            times[each].append(mounting + seconds(partial(sh, READS[job], views.paths[each])))
    bench.report(name, {each: statistics.median(taken) * 1000 for each, taken in times.items()})


def writes(bench: Bench, views: Views) -> None:
    archive = bench.scratch / "files.tar"
    sh(f"git ls-files -z | head -zn 1000 | tar --null -T - -cf {archive}", views.plain)
    flush = {OURS: lambda: api.checkpoint(views.repo, views.trace)}
    unpack = f"mkdir unpacked; tar -C unpacked --no-same-owner -xf {archive}; rm -r unpacked"
    views.compare("Unpack and delete 1,000 files", unpack, before=flush)
    views.compare(f"{EDITS} atomic saves", partial(save_atomically, edited_file(views.plain)), before=flush)


def edited_file(root: Path) -> str:
    """A text file of about 25 KB, or the nearest that the repository has."""
    files = [name for name in sh("git grep -Ilz ''", root).split("\0") if name]
    return min(files, key=lambda name: abs((root / name).stat().st_size - 25_000))


def save_atomically(name: str, root: Path) -> None:
    path = root / name
    content = path.read_bytes()[:25_000]
    for _ in range(EDITS):
        path.with_suffix(".tmp").write_bytes(b"# %d\n%b" % (time.time_ns(), content))
        os.replace(path.with_suffix(".tmp"), path)


def checkpoints(bench: Bench, views: Views) -> None:
    job = f"{EDITS} edits, each its own checkpoint, until all are stored"
    if not bench.wants(job):
        return
    name = edited_file(views.plain)
    content = (views.plain / name).read_bytes()

    def edit(root: Path, command: str = "") -> None:
        for _ in range(EDITS):
            (root / name).write_bytes(b"# %d\n%b" % (time.time_ns(), content))
            if command:
                sh(command, root)

    def ours() -> None:
        traces = views.repo.store.traces
        before = traces.head(views.repo.trace(views.trace)).step
        edit(views.paths[OURS])
        api.checkpoint(views.repo, views.trace)
        assert traces.head(views.repo.trace(views.trace)).step - before >= EDITS

    api.checkpoint(views.repo, views.trace)
    shadow = bench.copy()
    git = f"git --git-dir={shadow}.shadow --work-tree=. -c gc.auto=0"
    sh(f"git init -q --bare {shadow}.shadow; {git} add -A; {git} commit -qm start", shadow)
    actions = {OURS: ours, "shadow git": partial(edit, shadow, f"{git} add -A; {git} commit -qm edit")}
    if shutil.which("jj"):
        jj = bench.copy()
        sh("jj git init --colocate; jj util snapshot", jj)
        actions["jj"] = partial(edit, jj, "jj util snapshot")
    bench.compare(job, actions, rounds=min(bench.rounds, 3))


def starting(bench: Bench, views: Views) -> None:
    names: list[str] = []

    def ours() -> None:
        names.append(bench.name("further"))
        sh(f"overtrace mount {names[-1]}", views.lower)

    def worktree() -> None:
        sh(f"git worktree add -q --detach {bench.scratch / bench.name('worktree')}", views.plain)

    def clear() -> None:
        while names:
            api.unmount(views.repo, names.pop())
        sh(f"rm -rf {bench.scratch}/worktree-*; sync", views.plain)

    job = "Starting a further trace"
    if bench.compare(
        job, {OURS: ours, "git worktree add": worktree}, {OURS: clear, "git worktree add": clear}
    ):
        before = disk_use(views)
        ours()
        bench.report(f"{job}: disk, besides git's index", {OURS: disk_use(views) - before}, "KB")


def disk_use(views: Views) -> float:
    store = views.repo.store
    pages = store.db.value("PRAGMA page_count") - store.db.value("PRAGMA freelist_count")
    files = sh("du -sk --exclude=index --exclude='store.db*' .", store.folder)
    return pages * store.db.value("PRAGMA page_size") / 1024 + int(files.split()[0])
