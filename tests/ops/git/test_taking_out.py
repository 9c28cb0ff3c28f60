"""A trace's git in a restored folder, and after a redaction."""

import time

import pytest

from overtrace import api
from overtrace.store.errors import Usage
from support.project import contents, shell

WORK = """
git switch -qc topic; echo one > one; git add one; git commit -qm one; git tag -am v1 v1
echo stashed > a.txt; git stash -q; echo staged > b.txt; git add b.txt; echo more >> b.txt
"""
LOOK = "git status -sb; git log --format='%H %s %D'; git stash list; git show :b.txt; git fsck --no-dangling"


def inside(project, script, trace="work"):
    return project.cli("run", trace, "--", "sh", "-ec", script).stdout


def test_a_restored_trace_is_a_checkout(project, tmp_path):
    project.git("config", "core.hooksPath", "hooks")
    inside(project, WORK)
    before = contents(project.root / ".git")
    assert api.restore(project.repo, "work", to=str(tmp_path / "new"))["without_git"] == []
    assert shell(LOOK, tmp_path / "new") == inside(project, LOOK)
    assert shell("git config core.hooksPath", tmp_path / "new", check=False) == ""
    assert contents(project.root / ".git") == before


def test_redaction_rewrites_the_commits_and_wipes_the_objects(project):
    project.git("lfs", "install", "--local", "--skip-repo")
    leak = """git lfs track '*.bin'; mkdir leak; echo plain-words > leak/a; echo plain-large > leak/b.bin
    echo kept > kept.bin; git add -A; git commit -qm leak; echo plain-words 2 > leak/a"""
    inside(project, f"{leak}\n{WORK}\necho plain-words 3 > leak/a; git add leak")
    api.fork(project.repo, "work", "copy")
    assert api.redact(project.repo, ["leak"])["in_git_of"] == ["work", "copy"]
    api.fork(project.repo, "work", "later")
    for trace in ("work", "copy", "later"):
        script = (
            "git fsck --no-dangling; git status -s; git log -2 --format=%s v1; git stash show --name-only"
        )
        assert inside(project, script, trace) == "MM b.txt\none\nleak\na.txt\n"
        assert "plain-" not in inside(project, "git cat-file --batch --batch-all-objects | strings", trace)
    assert shell("grep -rl plain-large traces/*/git", project.repo.store.folder, check=False) == ""
    data = api.branch(project.repo, "work", message="rest")
    assert (data["commits"], data["lfs_objects"]) == (3, 1)
    assert project.git("log", "--format=%s", data["branch"], "--", "leak") == ""


def test_revert_and_apply_take_a_commit_for_its_change(project):
    inside(
        project,
        "mkdir d; echo 1 > d/one; echo 1 > a.txt; echo wip > b.txt; git add d a.txt; git commit -qm one",
    )
    made = next(each for each in api.log(project.repo, "work")["checkpoints"] if each["commit"])
    inside(project, "echo 2 > two; git add two")
    with pytest.raises(Usage, match="only git's state"):
        api.revert(project.repo, "work")
    assert {"a.txt", "d/one"} == set(api.revert(project.repo, made["id"])["paths"]) - {"d"}
    assert [each["path"] for each in api.status(project.repo, "work")["changes"]] == ["b.txt", "two"]
    api.apply(project.repo, made["id"], onto="worktree")
    assert project.git("status", "-s") == " M a.txt\n?? d/\n"


def test_a_branch_that_was_cut_short_gets_the_same_last_commit(project, monkeypatch):
    from overtrace.ops.git.last_commit import Committer

    inside(project, "echo wip > wip")
    with monkeypatch.context() as patch:
        patch.setattr(Committer, "advance", lambda *_: None)
        first = api.branch(project.repo, "work", message="rest")["commit"]
    time.sleep(1)  # a new commit would have another time
    data = api.branch(project.repo, "work", message="rest")
    assert (data["commit"], data["outcome"]) == (first, "unchanged")
    assert inside(project, "git status -s; git rev-parse HEAD") == f"{first}\n"
