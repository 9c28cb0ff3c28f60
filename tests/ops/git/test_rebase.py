"""Conflicts as git users solve them: `pull --refs`, and a rebase inside the trace."""

import pytest

from overtrace import api
from support.project import contents, shell


def changed(project):
    return [each["path"] for each in api.status(project.repo, "work")["changes"]]


@pytest.fixture
def diverged(project):
    """The worktree was dirty when the trace began, and both have since committed to b.txt on main."""
    project.write({"a.txt": "uncommitted\n", "notes": "untracked\n"})
    project.cli("run", "work", "--", "sh", "-c", "echo trace > b.txt; git commit -qm trace b.txt")
    project.write({"b.txt": "main\n", "new/file": "new\n", "dir/sub/two.txt": None})
    project.git("add", "b.txt", "new", "dir")
    project.git("commit", "-qm", "main")
    return project


RESOLVE = "! git rebase main; echo both > b.txt && git add b.txt && GIT_EDITOR=true git rebase --continue"


def test_the_steps_that_a_conflict_names_lead_to_an_accept(diverged):
    hint = diverged.json("accept", status=3)["hint"]
    assert "overtrace pull --refs work" in hint and "git rebase main" in hint
    before = contents(diverged.root / ".git")
    data = diverged.json("pull", "--refs")
    assert (data["paths"], data["refs"], data["switched_to"]) == ([], ["refs/heads/main"], "work")
    diverged.cli("run", "work", "--", "sh", "-c", RESOLVE)
    assert changed(diverged) == ["b.txt"]
    api.accept(diverged.repo)
    assert diverged.git("status", "--porcelain") == " M a.txt\n M b.txt\n?? notes\n"
    assert (diverged.root / "b.txt").read_text() == "both\n"
    assert contents(diverged.root / ".git", ["index"]) == {k: v for k, v in before.items() if k != "index"}


def test_a_branch_that_was_made_before_follows_the_rebase(diverged):
    api.branch(diverged.repo, message="rest")
    api.pull_refs(diverged.repo)
    shell(RESOLVE, diverged.mount())
    assert changed(diverged) == ["b.txt"]
    data = api.branch(diverged.repo)
    assert (data["branch"], data["outcome"], data["commits"]) == ("work", "replaced", 2)
    assert diverged.git("log", "-3", "--format=%s", "work").split() == ["rest", "trace", "main"]


@pytest.mark.parametrize("how", ["abort", "restore"])
def test_going_back_takes_the_base_back(diverged, how):
    point = api.pull_refs(diverged.repo)["id"]
    view, patch = diverged.mount(), api.export_patch(diverged.repo)
    if how == "abort":
        shell("git rebase main", view, check=False)
        changed(diverged)
        shell("git rebase --abort", view)
    else:
        shell(RESOLVE, view)
        api.restore(diverged.repo, point, in_place=True)
    assert api.export_patch(diverged.repo) == patch


def test_taking_back_the_users_commit_is_a_change(project):
    project.write({"b.txt": "second\n"})
    project.commit()
    shell("git reset -q --hard HEAD~1", project.mount())
    assert changed(project) == ["b.txt"]
