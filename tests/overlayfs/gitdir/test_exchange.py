import random
import shutil

import pytest

from overtrace.overlayfs.gitdir.exchange import exchange
from overtrace.overlayfs.gitdir.work import summary


@pytest.fixture
def trace(real, start):
    trace = start(real)
    trace.enter()
    return trace


@pytest.mark.parametrize("seed", range(3))
def test_both_sides_agree_after_any_steps(trace, seed):
    steps = [
        ["commit", "-am", "step"],
        ["commit", "--amend", "-am", "amended"],
        ["add", "."],
        ["stash"],
        ["stash", "drop"],
        ["checkout", "-B", "topic"],
        ["checkout", "-B", "topic/part"],
        ["branch", "-m", "topic/part", "topic"],
        ["branch", "-D", "topic"],
        ["checkout", "--detach"],
        ["pack-refs", "--all"],
        ["gc", "--prune=now"],
        ["update-index", "--split-index"],
    ]
    chance = random.Random(seed)
    for number in range(25):
        git = chance.choice([trace.git, trace.sandboxed])
        for step in chance.sample(steps, 2):
            (trace.view / "a.txt").write_text(f"{number} {step}")
            git(*step, check=False)
        questions = (["show-ref", "--head"], ["branch"], ["ls-files", "-s"], ["stash", "list"])
        expected = [git(*question) for question in questions]
        exchange(trace.folder)
        for side in (trace.git, trace.sandboxed):
            assert [side(*question) for question in questions] == expected
    trace.git("fsck")
    trace.sandboxed("fsck")


def test_an_index_refresh_outside_does_not_undo_staging_inside(trace):
    (trace.view / "a.txt").write_text("staged")
    trace.sandboxed("add", "a.txt")
    trace.git("update-index", "--force-write-index")
    exchange(trace.folder)
    assert trace.git("status", "--short") == "M  a.txt"


def test_a_held_lock_delays_a_file_and_loses_nothing(trace):
    trace.sandboxed("checkout", "-b", "topic")
    (trace.outside / "HEAD.lock").touch()
    exchange(trace.folder)
    assert trace.git("branch", "--show-current") == "main"
    (trace.outside / "HEAD.lock").unlink()
    exchange(trace.folder)
    assert trace.git("branch", "--show-current") == "topic"


def test_nothing_that_git_would_run_or_follow_crosses(trace, tmp_path):
    def names():
        return {path.relative_to(trace.outside) for path in trace.outside.rglob("*")}

    before, config = names(), (trace.outside / "config").read_bytes()
    for name in (
        "config",
        "config.worktree",
        "commondir",
        "hooks/pre-commit",
        "info/attributes",
        "modules/sub/config",
        "objects/info/alternates",
        "rebase-merge/git-rebase-todo",
        "sequencer/todo",
    ):
        (trace.inside / name).parent.mkdir(parents=True, exist_ok=True)
        (trace.inside / name).write_text("planted")
    (trace.inside / "refs/link").symlink_to(tmp_path)
    (trace.inside / "ORIG_HEAD").symlink_to(tmp_path / "gitconfig")
    exchange(trace.folder)
    assert names() == before
    assert (trace.outside / "config").read_bytes() == config
    assert "planted" not in (trace.outside / "objects/info/alternates").read_text()


def test_nothing_is_written_through_a_symlink_in_the_sandboxs_folder(trace, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    for name in ("refs", "logs", "objects"):
        shutil.rmtree(trace.inside / name, ignore_errors=True)
        (trace.inside / name).symlink_to(tmp_path / "elsewhere")
    trace.commit("new.txt")
    exchange(trace.folder)
    assert not list((tmp_path / "elsewhere").iterdir())
    assert summary(trace.folder).commits == 1


def test_hooks_among_the_projects_files_run_in_the_sandbox_only(real, start, git):
    git(real, "config", "--global", "core.hooksPath", "hooks")
    trace = start(real)
    trace.enter()
    (trace.view / "hooks").mkdir()
    (trace.view / "hooks/pre-commit").write_text("#!/bin/sh\ntouch ran\n")
    (trace.view / "hooks/pre-commit").chmod(0o755)
    trace.git("commit", "--allow-empty", "-m", "outside")
    assert not (trace.view / "ran").exists()
    trace.sandboxed("commit", "--allow-empty", "-m", "inside")
    assert (trace.view / "ran").exists()


def test_a_broken_git_folder_is_reported_not_raised(trace):
    (trace.inside / "HEAD").write_text("nonsense")
    assert "not a git repository" in summary(trace.folder).damage


def test_status_outside_does_not_enter_a_repository_made_inside(trace, git, tmp_path):
    git(trace.view, "init", "inner")
    git(trace.view / "inner", "commit", "--allow-empty", "-m", "inner")
    trace.sandboxed("add", "inner")
    git(trace.view / "inner", "config", "core.fsmonitor", f"touch {tmp_path}/ran")
    exchange(trace.folder)
    assert trace.git("status", "--short") == "A  inner"
    trace.git("commit", "-m", "outside")
    assert not (tmp_path / "ran").exists()
