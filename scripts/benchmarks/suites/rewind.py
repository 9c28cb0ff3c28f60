"""Rewinding, accepting and restoring, against a shadow git repository and `git worktree add`."""

import itertools
import sys
from functools import partial
from pathlib import Path

from overtrace import api

from ..harness import OURS, Bench, sh

FILES = 10
SHADOW = "shadow git repository"


def run(bench: Bench) -> None:
    ours, theirs = bench.copy(), bench.copy()
    names = sh("git ls-files", ours).splitlines()
    chosen = [name for name in names if name.endswith(".py")] or names
    chosen = chosen[:: max(1, len(chosen) // FILES)][:FILES]
    numbers = itertools.count()

    def edit(folder: Path) -> None:
        for name in chosen:
            with open(folder / name, "a") as file:
                file.write(f"# edit {next(numbers)}\n")

    # Checkpoint tools keep such a repository outside the project. It saves the present state, then resets.
    git = f"git --git-dir='{bench.scratch / bench.name('shadow')}' --work-tree=. -c gc.auto=0"
    sh(f"{git} init -q; {git} add -A; {git} commit -qm start", theirs)
    shadow_rewind = f"{git} add -A; {git} commit -qm save; {git} reset -q --hard HEAD~1"

    repo = bench.cleanup.enter_context(api.Repo(ours))
    mount = Path(api.mount(repo, "work")["path"])
    api.checkpoint(repo, "worktree")
    overtrace = f"'{Path(sys.executable).with_name('overtrace')}'"
    jobs = {
        f"rewind a mount by {FILES} files": f"{overtrace} restore work@base --in-place",
        f"accept {FILES} files": f"{overtrace} accept work",
    }
    for job, command in jobs.items():
        bench.compare(
            job,
            {OURS: partial(sh, command, ours), SHADOW: partial(sh, shadow_rewind, theirs)},
            before={OURS: partial(edit, mount), SHADOW: partial(edit, theirs)},
        )

    def fresh() -> Path:
        return bench.scratch / bench.name("restored")

    bench.compare(
        "restore into a new folder",
        {
            OURS: lambda: sh(f"{overtrace} restore work --to '{fresh()}'", ours),
            "git worktree add": lambda: sh(f"git worktree add -q --detach '{fresh()}'", theirs),
        },
    )
