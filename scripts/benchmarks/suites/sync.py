"""Sending and receiving over loopback, beside git. The crowd needs `scripts/setup test`."""

import os
import random
import shutil
import subprocess
from functools import partial
from pathlib import Path

from benchmarks.harness import OURS, Bench, commit_all, peak_memory, seconds, sh
from benchmarks.suites.history import large_repository
from overtrace import api
from support.remotes import serving
from support.s3 import S3_KEYS, s3_server

FILES, CHECKPOINTS, CLIENTS = 2000, 250, 50


def run(bench: Bench) -> None:
    os.environ["OVERTRACE_SIDECAR"] = "0"
    start = _repository(bench)
    author = _work(bench, start)
    if bench.wants("send 250 checkpoints"):
        _send(bench, author)
    if bench.wants("new clone to a mount"):
        _receive(bench, "new clone to a mount", start, author, is_scanned=False)
    if bench.wants("scanned clone to a mount, 100,000 files"):
        large = large_repository(bench)
        _receive(
            bench, "scanned clone to a mount, 100,000 files", large, _work(bench, large), is_scanned=True
        )
    if bench.wants("50 clients"):
        _crowd(bench, start)


def _repository(bench: Bench) -> Path:
    root = bench.scratch / bench.name("start")
    for path in sh("git ls-files '*.py'", bench.source).splitlines()[:FILES]:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(bench.source / path, root / path)
    commit_all(root)
    return root


def _clone(bench: Bench, start: Path) -> Path:
    root = bench.scratch / bench.name("clone")
    sh(f"git clone -q {start} {root}", bench.scratch)
    return root


def _work(bench: Bench, start: Path) -> Path:
    """A clone with the same edits twice: as the trace `work`, and as commits of the branch `work`."""
    root = _clone(bench, start)
    chance = random.Random(1)
    paths = chance.sample(sh("git ls-files", root).splitlines(), 50)
    commits = []
    with api.Repo(root) as repo:
        mount = Path(api.mount(repo, "work")["path"])
        for number in range(CHECKPOINTS):
            path = chance.choice(paths)
            text = (mount / path).read_bytes() + b"edit = %d\n" % number
            with open(mount / path, "ab") as file:
                file.write(text.splitlines(keepends=True)[-1])
            api.checkpoint(repo, "work")
            head = f"commit refs/heads/work\ncommitter b <b@example.invalid> {number} +0000\ndata 0\n"
            parent = "" if number else "from HEAD\n"
            commits.append(f"{head}{parent}M 644 inline {path}\ndata {len(text)}\n".encode() + text)
        api.unmount(repo, "work")
    # Loose objects, as `git commit` leaves them.
    importing = ["git", "-c", "fastimport.unpackLimit=100000", "fast-import", "--quiet"]
    subprocess.run(importing, cwd=root, input=b"".join(commits), check=True)
    return root


def _point(root: Path, url: object, **options: object) -> None:
    with api.Repo(root) as repo:
        for each in api.list_remotes(repo)["remotes"]:
            api.remove_remote(repo, each["name"], force=True)
        api.add_remote(repo, "origin", str(url), background=False, worktree=True, **options)


def _send(bench: Bench, author: Path) -> None:
    storage = bench.scratch / "storage"
    os.environ["OVERTRACE_TOKEN"] = api.create_token(str(storage), ["*"])["token"]
    sync = partial(sh, "overtrace sync", author)
    push = partial(sh, "git push -q ../bare work", author)
    new_bare = partial(sh, "rm -rf bare; git init -q --bare bare", bench.scratch)
    with serving(storage, bench.scratch / "server.log") as server:
        for where, url in (("to a folder", storage), ("through the server", server.url)):
            bench.compare(
                f"send 250 checkpoints {where}",
                {OURS: sync, "git push": push},
                {OURS: lambda url=url: _point(author, url, repository=bench.name("r")), "git push": new_bare},
            )
        before = len(server.requests())
        bench.compare("send 250 checkpoints, then nothing", {OURS: sync, "git push": push})
        requests = (len(server.requests()) - before) / bench.rounds
        bench.report("send 250 checkpoints, then nothing", {OURS: requests}, "requests")


def _receive(bench: Bench, job: str, start: Path, author: Path, is_scanned: bool) -> None:
    remote, bare = (bench.scratch / bench.name(name) for name in ("remote", "bare"))
    _point(author, remote)
    sh(f"overtrace sync; git init -q --bare {bare}; git push -q {bare} work", author)
    clones: list[Path] = []

    def new_clone(is_ours: bool) -> None:
        clones.append(_clone(bench, start))
        if is_ours:
            _point(clones[-1], remote)
            sh("sleep 0.1; overtrace checkpoint" if is_scanned else "", clones[-1])
        os.sync()

    use = "cat $(git -C {0} diff --name-only work~1 work) > /dev/null"
    changed = use.format(author)
    ours = f"overtrace sync; cd $(overtrace mount work); {changed}"
    theirs = f"git fetch -q {bare} work:work; git worktree add -q $PWD.work work; cd $PWD.work; {changed}"
    peer = "git fetch + worktree add"
    bench.compare(
        job,
        {OURS: lambda: sh(ours, clones[-1]), peer: lambda: sh(theirs, clones[-1])},
        {OURS: partial(new_clone, True), peer: partial(new_clone, False)},
        rounds=min(bench.rounds, 2) if is_scanned else 0,
    )


def _crowd(bench: Bench, start: Path) -> None:
    """Every client sends its base and a trace of its own at the same moment, and then receives all."""
    data = bench.scratch / "seaweed"
    data.mkdir()
    os.environ.update(S3_KEYS)
    url = f"s3://traces/crowd?endpoint={bench.cleanup.enter_context(s3_server(data))}"
    os.environ["OVERTRACE_TOKEN"] = api.create_token(url)["token"]
    servers = [bench.cleanup.enter_context(serving(url, data / f"{name}.log")) for name in "ab"]
    clones = [_clone(bench, start) for _ in range(CLIENTS)]
    for number, root in enumerate(clones):
        (root / "own.txt").write_text(f"{number}\n")
        sh(f"overtrace fork worktree work{number}", root)
        _point(root, servers[number % 2].url)
    failures = []

    def all_sync() -> None:
        syncs = [
            subprocess.Popen(["overtrace", "sync"], cwd=root, stdout=subprocess.DEVNULL) for root in clones
        ]
        failures.extend(each for each in syncs if each.wait())

    for job in ("50 clients send at once", "50 clients receive at once"):
        bench.report(job, {OURS: seconds(all_sync)}, "s")
    lost = 0
    for root in clones:
        with api.Repo(root) as repo:
            lost += CLIENTS - len(repo.store.traces.where("name GLOB 'work[0-9]*'"))
    lost += sum(sh(f"overtrace show work{n}:own.txt", clones[0]) != f"{n}\n" for n in range(CLIENTS))
    bench.report("50 clients: failed syncs", {OURS: len(failures)}, "")
    bench.report("50 clients: traces or files lost", {OURS: lost}, "")
    bench.report("50 clients: a server's peak memory", {OURS: max(peak_memory(s.pid) for s in servers)}, "MB")
