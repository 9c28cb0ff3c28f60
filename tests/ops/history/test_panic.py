"""Going back after a mistake: revert, times, deletions in the log, and the way to destroyed files."""

import os
import shlex
import subprocess
import time

import pytest

from overtrace import api
from overtrace.store.errors import Conflict
from support.editing import numbered, text, work
from support.project import contents, shell, wait_for


def test_revert_takes_out_one_step(project):
    work(project, "sed -i 2s/.*/first/ a.txt")
    wrong = work(project, "sed -i 15s/.*/wrong/ a.txt; rm b.txt")
    work(project, "sed -i 30s/.*/last/ a.txt")
    assert project.json("revert", wrong)["paths"] == ["a.txt", "b.txt"]
    assert (text(project, "a.txt"), text(project, "b.txt")) == (numbered(l2="first", l30="last"), "b\n")
    assert api.undo(project.repo)["undone"] == "revert"
    work(project, "sed -i 15s/.*/built-on/ a.txt")
    with pytest.raises(Conflict):
        api.revert(project.repo, wrong)
    api.revert(project.repo, wrong, markers=True)
    assert [each["path"] for each in api.status(project.repo, "work")["conflicts"]] == ["a.txt"]
    project.cli("revert", "work@base", status=2)
    project.write({"new": "new\n"})
    api.pull(project.repo, "work")
    assert "undo --operation" in project.json("revert", "work", status=2)["hint"]


def test_revert_in_the_worktree(project):
    api.checkpoint(project.repo)
    project.write({"b.txt": None})
    wrong = api.checkpoint(project.repo)["id"]
    project.write({"later": "later\n"})
    assert api.revert(project.repo, wrong)["paths"] == ["b.txt"]
    assert project.git("status", "--short") == "?? later\n"


def test_a_revision_names_a_time(project):
    first = work(project, "echo first > b.txt")
    time.sleep(0.002)
    last = work(project, "echo last > b.txt")
    then = api.show(project.repo, first)["time"]
    assert project.cli("show", f"work@{{{then}}}:b.txt").stdout == "first\n"
    assert project.json("show", f"work@{{{then}}}")["id"] == first
    assert [api.show(project.repo, f"work@{{now}}{back}")["id"] for back in ("", "~1")] == [last, first]
    assert "begins at" in project.json("show", "work@{2 days ago}", status=5)["message"]
    assert "not a time" in project.json("show", "work@{ten minuts ago}", status=2)["message"]


def test_the_log_shows_deletions_and_line_counts(project):
    work(project, "rm b.txt; mv dir/one.txt moved.txt; sed -i '2s/.*/x\\ny/' a.txt; printf '\\0' > image")
    assert "a.txt, dir/one.txt, image and 1 more  deleted b.txt  +2 -2" in project.cli("log").stdout
    newest, base = project.json("log", "--stat")["checkpoints"]
    assert (newest["deleted"], newest["added"], newest["removed"], base["added"]) == (["b.txt"], 2, 2, 0)


def test_a_command_that_pauses_in_a_mount_is_one_checkpoint(project, tmp_path):
    mount, archive = project.mount(), tmp_path / "dir.tar"
    project.write({"new/one": "1" * 20_000, "new/two": "2"})
    shell(f"tar -cf {archive} new/one new/two", project.root)
    with subprocess.Popen(["tar", "-xf", "-"], cwd=mount, stdin=subprocess.PIPE) as tar:
        tar.stdin.write(archive.read_bytes()[:10240])
        tar.stdin.flush()
        wait_for((mount / "new/one").exists)
        time.sleep(0.3)
        tar.stdin.write(archive.read_bytes()[10240:])
    assert [each["paths"] for each in api.log(project.repo, "work")["checkpoints"] if each["paths"]] == [
        ["new/one", "new/two"]
    ]


@pytest.fixture
def watched(project):
    work(project, "echo > x", "dropped")
    api.discard(project.repo, "dropped")
    project.write({"b.txt": "staged\n"})
    project.git("add", "b.txt")
    project.write(
        {"b.txt": "staged\nand more\n", "a.txt": numbered(l2="mine"), "notes/it's new.txt": "mine\n"}
    )
    project.cli("watch", "--detach")
    return project


@pytest.mark.parametrize(
    "mistake",
    [
        "git reset -q --hard",
        "git checkout -- .",
        "git clean -fdxq",
        "git stash -uq",
        "rm -r dir notes",
        ": > a.txt",
    ],
)
def test_undo_and_log_name_the_restore_that_brings_destroyed_files_back(watched, mistake):
    before = contents(watched.root)
    shell(mistake, watched.root)
    api.checkpoint(watched.repo)
    watched.write({"later": "stays\n"})
    hint = watched.json("undo", status=4)["hint"]
    assert watched.repo.trace("dropped").state == "discarded"
    assert hint in watched.cli("log").stderr
    watched.cli(*shlex.split(hint.partition("back: overtrace ")[2].partition("  (")[0]))
    after = contents(watched.root)
    assert after.pop("later") and after == before
    assert api.log(watched.repo)["recovery"] is None


def test_a_command_that_pauses_is_still_one_checkpoint(watched, tmp_path):
    names = tmp_path / "names"
    os.mkfifo(names)
    history = watched.repo.trace("worktree")
    # It waits for names, and removes those files. The watcher cannot tell that the first change is ours.
    command = ["tar", "-cf", tmp_path / "out.tar", "--remove-files", "-T", names]
    with subprocess.Popen(command, cwd=watched.root), open(names, "w", buffering=1) as pipe:
        (watched.root / "b.txt").unlink()
        time.sleep(0.3)
        pipe.write("a.txt\n")
    traces = watched.repo.store.traces
    wait_for(lambda: traces.get(history.n).head != history.head)
    assert api.log(watched.repo, "worktree")["checkpoints"][0]["paths"] == ["a.txt", "b.txt"]


def test_edits_commits_and_checkouts_destroy_nothing(watched):
    for script in (
        "sed -i s/mine/better/ a.txt",
        "mv b.txt c.txt",
        "git add -A; git commit -qm x; git checkout -qb old @~",
    ):
        shell(script, watched.root)
        assert api.log(watched.repo)["recovery"] is None
    assert api.undo(watched.repo)["trace"] == "dropped"
