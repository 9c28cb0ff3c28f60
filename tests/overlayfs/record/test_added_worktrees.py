"""A git worktree that is added inside a trace is listed and kept, and does not land as files."""

import pytest

from overtrace import api
from support.project import shell
from support.sandboxed import inside


@pytest.mark.parametrize(
    ("path", "before"),
    [(".claude/worktrees/fix", "true"), ("fix", "true"), ("dir/fix", "mkdir dir/fix; overtrace checkpoint")],
)
def test_only_a_merge_lands_its_work(project, path, before):
    inside(
        project,
        f"""{before}; git worktree add -q -b fix {path}
        echo top > top; git add top; git commit -qm top; cd {path}
        echo committed > one; git add one; git commit -qm one; echo uncommitted > two""",
    )
    data = api.accept(project.repo, "work")
    assert [change["path"] for change in data["changes"]] == ["top"]
    assert data["uncaptured_reasons"] == {f"{path}/": "worktree"}
    assert any("git merge" in notice for notice in data["notices"])
    assert not (project.root / path).exists() and not (project.root / ".claude").exists()
    assert inside(project, f"git merge -q --no-edit fix; cat {path}/two") == "uncommitted"
    assert api.accept(project.repo, "work")["paths"] == ["one"]


def test_staging_or_moving_it_in_a_mount_changes_nothing(project):
    mount = project.mount()
    shell(
        "git worktree add -q fix; git add -A; git worktree move fix moved; git init -q own; echo > own/a",
        mount,
    )
    status = api.status(project.repo, "work")
    assert [change["path"] for change in status["changes"]] == ["own/a"]
    assert status["uncaptured_reasons"]["moved/"] == "worktree"


def test_the_folders_above_it_are_captured_once_they_hold_something_else(project):
    script = "git worktree add -q .claude/worktrees/fix; overtrace checkpoint; echo a > .claude/notes.md"
    inside(project, script)
    status = api.status(project.repo, "work")
    assert [change["path"] for change in status["changes"]] == [".claude/notes.md"]
    assert status["uncaptured"] == [".claude/worktrees/fix/"]
