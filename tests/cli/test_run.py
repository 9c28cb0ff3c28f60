"""`run`: what it reports, and how it treats its options."""

import json
import os
import signal
import subprocess

import pytest

from overtrace import api
from overtrace.overlayfs.mount import table
from overtrace.store.errors import NotFound, Refused, Usage
from support.project import OVERTRACE, contents, wait_for, write
from support.sandboxed import attempt, inside


def mounts(project):
    return [mount for mount in table.mounts() if mount.store == project.repo.store.folder.name]


def start_waiting(project, script="touch started; read line"):
    """A run that lasts until it is sent a line."""
    command = [OVERTRACE, "run", "work", "--", "sh", "-c", f"echo up; {script}"]
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    process = subprocess.Popen(command, cwd=project.root, **pipes)
    assert process.stdout.readline() == b"up\n"
    return process


def test_a_run_says_what_is_hidden_what_changed_and_what_to_do_next(project, monkeypatch):
    project.write({".gitignore": ".env\n*.log\n", ".env": "SECRET=1"})
    monkeypatch.setenv("DEPLOY_TOKEN", "hunter2")
    script = "cat; pwd; echo more >> one.txt; rm ../b.txt; touch out.log; exit 7"
    done = project.cli(
        "run", "fix", "--", "sh", "-c", script, status=7, cwd=project.root / "dir", input="in\n"
    )
    assert done.stdout == f"in\n{project.root}/dir\n"
    for words in (
        ".env",
        "DEPLOY_TOKEN",
        "fix: 1 deleted, 1 modified",
        "dir/out.log",
        "overtrace accept fix",
    ):
        assert words in done.stderr
    assert not mounts(project)


def test_with_json_stdout_is_one_object_and_each_run_has_a_new_trace(project):
    first, second = (project.cli("run", "--json", "--", "echo", "--json", "-C") for _ in range(2))
    assert first.stderr == "--json -C\n"
    assert json.loads(first.stdout)["data"]["trace"] != json.loads(second.stdout)["data"]["trace"]


def test_the_worktree_and_its_git_folder_are_the_same_after_a_run_and_a_discard(project):
    project.write(
        {".gitignore": "node_modules\n.env\n", ".env": "A=1", "node_modules/x/i.js": "x", "b.txt": "dirty"}
    )
    before = contents(project.root, skip=())
    inside(
        project,
        """
        sed -i s/1/one/ a.txt; mv dir moved; echo y >> node_modules/x/i.js; echo B=2 > .env; chmod +x b.txt
        git add -A; git commit -qm work; git tag v1; git checkout -qb other; git config user.name Other
        echo z > b.txt; git stash -q; git rebase -q --root --force-rebase; git gc -q --prune=now
        git clean -qfdx; overtrace checkpoint -m done
        """,
    )
    api.discard(project.repo, "work")
    assert contents(project.root, skip=()) == before


def test_accept_lands_only_the_work_of_a_command_that_succeeded(project):
    done = project.cli("run", "work", "--accept", "--", "sh", "-c", "echo new > b.txt; false", status=1)
    assert "Not accepted" in done.stderr and (project.root / "b.txt").read_text() == "b\n"
    done = project.cli("run", "work", "--accept", "--", "echo", "out")
    assert done.stdout == "out\n" and "Accepted 1 change" in done.stderr
    assert (project.root / "b.txt").read_text() == "new\n"


def test_a_conflict_leaves_the_trace_open_and_says_so(project):
    inside(project, "echo theirs > b.txt")
    project.write({"b.txt": "mine\n"})
    error = project.json("run", "work", "--accept", "--", "true", status=3)
    assert (error["trace"], error["paths"]) == ("work", ["b.txt"])
    assert (project.root / "b.txt").read_text() == "mine\n"
    assert inside(project, "cat b.txt") == "theirs"


def test_runs_share_a_trace_and_the_last_unmounts_it(project):
    with start_waiting(project, "read line; cat shared") as first:
        inside(project, "echo seen > shared")
        assert mounts(project)
        assert first.communicate(b"\n")[0] == b"seen\n"
    assert not mounts(project)


def test_a_mount_that_the_user_started_stays_and_a_run_from_it_keeps_its_folder(project):
    mount = project.mount()
    assert project.cli("run", "work", "--", "pwd", cwd=mount / "dir").stdout == f"{project.root}/dir\n"
    assert (mount / "a.txt").exists()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_ending_the_run_ends_the_command_and_keeps_its_work(project, number):
    with start_waiting(project, "echo kept > b.txt; echo written; exec sleep 1000") as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.stdout.read() == b""
    assert inside(project, "cat b.txt") == "kept"
    wait_for(lambda: not mounts(project))


@pytest.mark.parametrize(
    ("command", "trace", "options", "error"),
    [
        ([], "work", {}, Usage),
        ([""], "work", {}, Usage),
        ("true", "a/b", {}, Usage),
        ("true", "work", {"agent": "clod"}, Usage),
        ("true", "work", {"env": ["A=1"]}, Usage),
        ("true", "work", {"network": False, "sandbox": False}, Usage),
        ("true", "work", {"readable": ["../missing"]}, NotFound),
        ("true", "work", {"writable": [".git"]}, Refused),
        ("true", "work", {"readable": ["../overtrace"]}, Refused),
    ],
)
def test_bad_options_make_no_trace(project, command, trace, options, error):
    with pytest.raises(error):
        attempt(project, command, trace, **options)
    assert api.list_traces(project.repo)["traces"] == []


def test_a_command_does_not_run_elsewhere_when_its_folder_is_hidden(project):
    project.write({".gitignore": "private/\n", "private/notes": ""})
    error = project.json("run", "work", "--", "rm", "a.txt", status=5, cwd=project.root / "private")
    assert "no folder private" in error["message"]


def test_flags_and_the_users_settings_add_paths_and_variables_and_the_projects_do_not(
    project, home, monkeypatch
):
    write(home, {f"{name}/file": name for name in ("flag", "user", "project", "out")})
    settings = '\ufeff[sandbox]\r\nreadable = ["~/user", "~/absent"]\r\nenv = ["USER_TOKEN"]\r\n'
    write(home, {".config/overtrace/config.toml": settings})
    project.write({".overtrace.toml": '[sandbox]\nreadable = ["~/project"]\nenv = ["PROJECT_TOKEN"]\n'})
    assert "only your own" in project.json("run", "--", "true", status=2)["hint"]
    project.write({".overtrace.toml": None})
    for name in ("FLAG", "USER", "PROJECT"):
        monkeypatch.setenv(f"{name}_TOKEN", name)
    flags = ("--readable", "../home/flag", "--writable", home / "out", "--env", "FLAG_TOKEN", "--no-net")
    script = (
        "ls ~; echo $FLAG_TOKEN $USER_TOKEN $PROJECT_TOKEN; touch ~/out/new; grep -c eth /proc/net/dev; :"
    )
    done = project.cli("run", *flags, "--", "sh", "-c", script)
    assert done.stdout.split() == ["flag", "out", "user", "FLAG", "USER", "0"]
    assert (home / "out/new").exists()


def test_with_no_sandbox_the_command_and_its_environment_are_in_the_mount(project, monkeypatch):
    project.write({"bin/tool": '#!/bin/sh\necho edited > "$(dirname "$0")/../b.txt"; pwd'})
    (project.root / "bin/tool").chmod(0o755)
    monkeypatch.setenv("PATH", f"{project.root}/bin:{os.environ['PATH']}")
    data = attempt(project, "tool", sandbox=False)
    assert data["output"] != str(project.root) and [change["path"] for change in data["changes"]] == ["b.txt"]
    assert (project.root / "b.txt").read_text() == "b\n"
