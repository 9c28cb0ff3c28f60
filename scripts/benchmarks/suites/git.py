"""Starting from a ref, making a branch, and recording git's state, against git itself."""

import itertools
import sys
from functools import partial
from pathlib import Path

from overtrace import api

from ..harness import OURS, Bench, cpu_time, sh

COMMITS = 10
# The share of the files in which the ref differs from the worktree.
EVERY = 20
EDITS = 100


def run(bench: Bench) -> None:
    ours, numbers = bench.copy(), itertools.count()
    names = sh("git ls-files '*.py'", ours).splitlines() or sh("git ls-files", ours).splitlines()
    sh("git checkout -qb stable", ours)
    for name in names[::EVERY]:
        with open(ours / name, "a") as file:
            file.write("# stable\n")
    sh("git commit -qam stable; git checkout -q -; sleep 1; git status", ours)
    repo = bench.cleanup.enter_context(api.Repo(ours))
    api.checkpoint(repo, "worktree")
    overtrace = f"'{Path(sys.executable).with_name('overtrace')}'"

    def add_worktree() -> None:
        sh(f"git worktree add -q --detach '{bench.scratch / bench.name('worktree')}' stable", ours)

    starts = {
        "mount --from": lambda: sh(f"{overtrace} mount {bench.name('from')} --from stable", ours),
        "fork a ref": lambda: sh(f"{overtrace} fork stable {bench.name('fork')}", ours),
    }
    for job, action in starts.items():
        bench.compare(job, {OURS: action, "git worktree add": add_worktree})

    mount, clone = Path(api.mount(repo, "work")["path"]), bench.scratch / bench.name("clone")
    from_ref = Path(api.mount(repo, "ported", from_ref="stable")["path"])
    sh(f"git clone -q . '{clone}'", ours)

    def commit(folder: Path) -> None:
        for name in names[:COMMITS]:
            sh(f"echo '# {next(numbers)}' >> '{name}'; git commit -qam edit", folder)
        api.status(repo, "ported" if folder == from_ref else "work")

    for trace, folder, how in (("work", mount, ""), ("ported", from_ref, ", after --from")):
        bench.compare(
            f"branch with {COMMITS} commits{how}",
            {
                OURS: partial(sh, f"{overtrace} branch {trace} --name {trace}", ours),
                "git fetch": partial(sh, f"git fetch -q '{clone}' HEAD:fetched", ours),
            },
            before={OURS: partial(commit, folder), "git fetch": partial(commit, clone)},
        )
    bench.compare(
        f"make {COMMITS} commits", {OURS: partial(commit, mount), "plain folder": partial(commit, clone)}
    )

    if bench.wants(job := "the daemon's processor time for a checkpoint in which git did nothing"):
        plain = bench.copy()
        sh("rm -rf .git", plain)
        figures = {}
        for name, each in {OURS: repo, "without git": bench.cleanup.enter_context(api.Repo(plain))}.items():
            data = api.mount(each, "work")
            sh("sleep 5", ours)  # until it has warmed the kernel's caches
            before = cpu_time(data["pid"])
            for number in range(EDITS):
                Path(data["path"], names[0]).write_text(f"# {number}\n")
                api.checkpoint(each, "work")
            figures[name] = (cpu_time(data["pid"]) - before) / EDITS
        bench.report(job, figures)
