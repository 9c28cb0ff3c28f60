"""`run`, `doctor` and the tour on machines that lack something, and for a user who is not root."""

import json
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from overtrace import api
from support.project import OVERTRACE
from support.sandboxed import PROJECT, as_ordinary_user, inside

# Each limit holds only in a namespace of the test's own.
MACHINES = {
    "no FUSE": (["bwrap", "--dev-bind", "/", "/", "--dev", "/dev"], "fuse", "/dev/fuse"),
    "no bubblewrap": (["env", "PATH={programs}"], "sandbox", "apt install bubblewrap"),
    "no pasta": (["env", "PATH={programs}:{programs}/more"], "network", "--host-net"),
    "no user namespaces": (
        ["unshare", "-Ur", "sh", "-ec", 'echo 0 > /proc/sys/user/max_user_namespaces; exec "$@"', "sh"],
        "sandbox",
        "sysctl user.max_user_namespaces",
    ),
}


@pytest.mark.parametrize("machine", MACHINES)
def test_run_refuses_with_the_remedy_and_doctor_agrees(machine, project, tmp_path):
    wrapper, check, remedy = MACHINES[machine]
    programs = tmp_path / "programs"
    programs.mkdir()
    for name in ("git", "fusermount3"):
        (programs / name).symlink_to(shutil.which(name))
    (programs / "more").mkdir()
    for name in ("bwrap", "nsenter"):
        (programs / "more" / name).symlink_to(shutil.which(name))

    def overtrace(*words):
        command = [*(word.format(programs=programs) for word in wrapper), OVERTRACE, *words]
        return subprocess.run(command, cwd=project.root, capture_output=True, text=True)

    done = overtrace("run", "--", "/bin/echo", "ran")
    assert (done.returncode, done.stdout) == (1, "")
    assert [line.split(":")[0] for line in done.stderr.splitlines()] == ["error", "hint"]
    assert remedy in done.stderr
    assert api.list_traces(project.repo)["traces"] == []
    checks = json.loads(overtrace("doctor", "--json").stdout)["error"]["checks"]
    assert any(each["name"] == check and remedy in each["message"] + each["hint"] for each in checks)
    if machine == "no pasta":
        for option in ("--host-net", "--no-net"):
            assert overtrace("run", option, "--", "/bin/echo", "ran").stdout == "ran\n"
    if machine == "no bubblewrap":
        assert overtrace("run", "--no-sandbox", "--", "/bin/echo", "ran").stdout == "ran\n"


def test_doctor_passes_here_and_leaves_nothing(home, tmp_path):
    data = api.doctor()
    assert data["healthy"], data
    assert {"git", "store", "fuse", "sandbox", "caches"} <= {check["name"] for check in data["checks"]}
    assert list(tmp_path.rglob("*")) == [home, home / ".gitconfig"]


def test_doctor_names_a_store_that_cannot_be_made(home):
    checks = api.doctor({"OVERTRACE_HOME": str(home / ".gitconfig/store")})["checks"]
    assert [check["name"] for check in checks if check["status"] == "failed"] == ["store"]


@pytest.mark.slow
def test_the_tour_for_an_ordinary_user(tmp_path):
    done = as_ordinary_user(f"test $(id -u) != 0; {shlex.quote(str(PROJECT / 'scripts/tour'))}", tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "tests=pass (1 passed)" in done.stdout and "not-for-agents" not in done.stdout
    assert 'CURRENCY = "CHF"\n\n\ndef total(prices):\n    return sum(prices)\n' in done.stdout
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_git_caches_and_the_guards_for_an_ordinary_user(tmp_path):
    script = """
        git config --global user.name Test; git config --global user.email test@example.invalid
        mkdir -p .cache/pip repo; echo cached > .cache/pip/file; echo private > .netrc
        cd repo; git init -q; echo a > a.txt; echo A=1 > .env; git add a.txt; git commit -qm start
        overtrace doctor >&2
        overtrace run work -- sh -ec '
            test ! -e .env; test ! -e ~/.netrc; cp ~/.cache/pip/file a.txt; echo new > ~/.cache/pip/file
            git commit -qam work; mkdir -m 0 ~/closed /tmp/closed; ! overtrace accept'
        overtrace accept work >&2
        cat a.txt ~/.cache/pip/file; git rev-list --count HEAD
    """
    done = as_ordinary_user(script, tmp_path)
    assert (done.returncode, done.stdout.split()) == (0, ["cached", "cached", "1"]), done.stderr


def test_a_home_folder_that_is_the_root_is_private_and_writable(project, monkeypatch):
    project.git("config", "user.name", "Test")
    project.git("config", "user.email", "test@example.invalid")
    monkeypatch.setenv("HOME", "/")
    inside(project, "mkdir ~/.sandboxed; echo kept > ~/.sandboxed/state; git commit -q --allow-empty -m x")
    assert inside(project, "cat ~/.sandboxed/state; test ! -w /etc/passwd") == "kept"
    assert not Path("/.sandboxed").exists()
