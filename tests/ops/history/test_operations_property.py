"""Whatever operations came before, the log's account of what landed is what the worktree gained."""

import random
from contextlib import suppress

import pytest

from overtrace import api
from overtrace.store.errors import Conflict, NotFound, Refused
from support.editing import work
from support.project import contents

NAMES = ["p", "q", "r"]


@pytest.mark.parametrize("seed", range(4))
def test_what_was_accepted_is_what_the_worktree_gained(project, seed):
    chance, repo = random.Random(seed), project.repo
    start = contents(project.root)
    work(project, "echo 0 > p")
    for step in range(25):
        name = chance.choice(NAMES)
        done = [each for each in api.operations(repo)["operations"] if not each["undone_by"]]
        action = chance.choice(["edit", "edit", "part", "part", "whole", "drop", "pull", "undo", "undo"])
        with suppress(Conflict, NotFound, Refused):
            if action == "edit":
                work(project, chance.choice([f"echo {step} >> {name}", f"sed -i {step + 1}s/$/x/ a.txt"]))
            elif action in ("part", "whole"):
                api.accept(repo, "work", [name] * (action == "part"), drop_uncommitted=True)
            elif action == "drop":
                api.discard(repo, "work", [name])
            elif action == "pull":
                project.write({"users": str(step)})
                api.pull(repo, "work")
            elif done:
                api.undo(repo, operation=chance.choice(done)["id"])
        now = contents(project.root)
        gained = {path for path in now.keys() | start.keys() if now.get(path) != start.get(path)} - {"users"}
        assert {each["path"] for each in api.status(repo, "work")["accepted_changes"]} == gained, step
    patch = "".join(file["patch"] for file in api.diff(repo, "work", accepted=True)["files"])
    (project.root.parent / "patch").write_text(patch)
    project.git("apply", "--reverse", "--allow-empty", "../patch")
    assert {path: held for path, held in contents(project.root).items() if path != "users"} == start
