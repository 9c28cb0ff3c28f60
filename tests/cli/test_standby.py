"""A command gives the same result through the standby process as by itself."""

import os
import subprocess
from pathlib import Path

import pytest

from overtrace import api
from support.project import OVERTRACE, shell, wait_for


def sockets(project):
    return [file for file in project.repo.home.glob("watchers/commands-*") if file.is_socket()]


def loaded_the_store(project, prefix=""):
    return "apsw" in shell(f"PYTHONPROFILEIMPORTTIME=1 {prefix} overtrace status 2>&1", project.root)


@pytest.fixture
def mount(project):
    path = project.mount()
    (path / "dir/one.txt").write_text("changed\n")
    project.cli("status")
    wait_for(lambda: not loaded_the_store(project))
    return path


@pytest.mark.parametrize(
    "line",
    [
        "status",
        "diff -- one.txt",
        "log --json",
        "log",
        "show work:one.txt",
        "log nothing",
        "ls --help",
        "ls -x",
    ],
)
def test_output_and_status_are_the_same(mount, line):
    def run(*prefix):
        environment = {**os.environ, "TZ": "Asia/Tokyo"}
        done = subprocess.run(
            [*prefix, OVERTRACE, *line.split()], cwd=mount / "dir", env=environment, capture_output=True
        )
        return done.returncode, done.stdout, done.stderr

    assert run() == run("setpriv", "--no-new-privs")


def test_a_confined_process_runs_its_own_commands(project, mount):
    assert loaded_the_store(project, "setpriv --no-new-privs")


def test_it_keeps_no_mount_busy_and_ends_with_the_last(project, mount):
    project.cli("checkpoint", cwd=mount)
    api.unmount(project.repo, "work")
    wait_for(lambda: not sockets(project))
    assert loaded_the_store(project)


def test_a_command_ends_with_its_caller(project, mount):
    (mount / "large").write_bytes(b"line\n" * 200_000)
    with subprocess.Popen([OVERTRACE, "diff"], cwd=mount, stdout=subprocess.PIPE) as caller:
        assert caller.stdout.read(4) == b"diff"
        caller.kill()
        wait_for(lambda: not any(os.path.realpath(cwd) == str(mount) for cwd in Path("/proc").glob("*/cwd")))
