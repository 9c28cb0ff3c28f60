"""Forking, the store's growth, and reading a long history."""

import random
from functools import partial
from pathlib import Path

from benchmarks.harness import OURS, Bench, commit_all, sh
from overtrace import api
from overtrace.store.content.trees import FILE
from overtrace.system.disk import folder_size

EDITS = 1000


def run(bench: Bench) -> None:
    if bench.wants("fork"):
        _fork(bench, "fork", bench.copy())
    if bench.wants("fork at 100,000 files"):
        _fork(bench, "fork at 100,000 files", large_repository(bench))
    for job, files in (
        ("growth: 1,000 edits of 20 files", 20),
        ("growth: 1,000 edits of 1,000 files", EDITS),
    ):
        if bench.wants(job):
            _growth(bench, job, files)
    if bench.wants("long history"):
        _long_history(bench)


def _fork(bench: Bench, job: str, folder: Path) -> None:
    repo = bench.cleanup.enter_context(api.Repo(folder))
    Path(api.mount(repo, "source")["path"], "new.txt").write_text("new\n")
    add = "git worktree add -q --detach ../{}"
    bench.compare(
        job,
        {
            OURS: lambda: sh(f"overtrace fork source {bench.name('fork')}", folder),
            "git worktree add": lambda: sh(add.format(bench.name("linked")), folder),
        },
    )
    bench.compare(f"{job}, from Python", {OURS: lambda: api.fork(repo, "source", bench.name("fork"))})


def large_repository(bench: Bench) -> Path:
    root = bench.scratch / bench.name("large")
    for n in range(100_000):
        file = root / str(n // 2500) / str(n // 50) / f"{n}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"value = {n}\n")
    commit_all(root)
    return root


def _growth(bench: Bench, job: str, files: int) -> None:
    """Each edit is a checkpoint in a mount, and a commit in a shadow repository. Sizes count bytes."""
    folder = bench.copy()
    repo = bench.cleanup.enter_context(api.Repo(folder))
    mount = Path(api.mount(repo, "work")["path"])
    shadow = bench.scratch / bench.name("shadow")
    git = f"git --git-dir={shadow} --work-tree=. -c gc.auto=0 -c core.logAllRefUpdates=false"
    sh(f"git init -q --bare {shadow}; {git} add -A; {git} commit -qm start; {git} gc -q", folder)
    ours, theirs = _settled_size(repo), folder_size(shadow / "objects")
    chance = random.Random(1)
    paths = [p.relative_to(folder) for p in sorted(folder.rglob("*.py")) if p.stat().st_size > 1000]
    chosen = chance.sample(paths, min(files, len(paths)))
    for n in range(EDITS):
        path = chosen[n % len(chosen)]
        lines = (folder / path).read_bytes().split(b"\n")
        lines[chance.randrange(len(lines))] += b"  # edit %d" % n
        for root in (folder, mount):
            (root / path).write_bytes(b"\n".join(lines))
        api.checkpoint(repo, "work")
        sh(f"{git} commit -qm edit -- '{path}'", folder)
    api.unmount(repo, "work")
    sizes = {OURS: _settled_size(repo) - ours, "shadow git": folder_size(shadow / "objects") - theirs}
    sh(f"{git} gc -q --prune=now", folder)
    sizes["shadow git after `git gc`"] = folder_size(shadow / "objects") - theirs
    bench.report(job, {name: size / 1000 for name, size in sizes.items()}, "kB")


def _settled_size(repo: api.Repo) -> int:
    """Without the write-ahead log, whose size is capped and does not follow the history."""
    repo.store.db.empty_log()
    return repo.store.size()


def _long_history(bench: Bench) -> None:
    folders = {}
    for name, length in ((OURS, 100_000), ("at 100 checkpoints", 100)):
        folders[name] = bench.copy()
        with api.Repo(folders[name]) as repo:
            _lengthen(repo, length)
    for command in ("log", "diff"):
        bench.compare(
            f"long history: `{command}` at 100,000 checkpoints",
            {name: partial(sh, f"overtrace {command} work", folder) for name, folder in folders.items()},
        )


def _lengthen(repo: api.Repo, length: int) -> None:
    store = repo.store
    tree = bytes.fromhex(api.show(repo, "worktree")["tree"])
    trace = store.traces.create("work", tree)
    for start in range(0, length, 100):
        with store.pinned(), store.db.transaction():
            for n in range(start, start + 100):
                tree = store.trees.edit(tree, {b"file%d.txt" % (n % 10): store.files.put(b"%d\n" % n, FILE)})
                store.traces.append(trace, tree, "edit")
