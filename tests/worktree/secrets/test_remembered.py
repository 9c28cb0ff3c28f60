"""Secrets stay known when their file has changed, and a trace's own are known to its mount."""

import random

import pytest

from overtrace import api
from overtrace.worktree.secrets.remembered import FILE, Remembered
from support.project import shell, wait_for

VALUE = "plum-Tiger-swims7"


def test_a_secret_is_found_anywhere_without_being_stored(tmp_path):
    chance = random.Random(1)
    secrets = [chance.randbytes(length) for length in (6, 15, 16, 512)]
    Remembered(tmp_path).add(secrets)
    with open(tmp_path / FILE, "ab") as file:
        file.write(b"\n61 1")  # as a kill leaves it
    assert not any(each in (tmp_path / FILE).read_bytes() for each in secrets)
    for secret in secrets:
        for at in (0, 65534, 65535, 65536):
            assert list(Remembered(tmp_path).find(bytes(at) + secret)) == [(at, at + len(secret))]
        assert list(Remembered(tmp_path).find(secret[:-1])) == []


@pytest.mark.parametrize("recorder", ["mount", "watch", "fork"])
def test_a_value_that_has_left_its_file_still_stops_a_sync(project, tmp_path, recorder):
    if recorder == "watch":
        project.cli("watch", "--detach")
    folder = project.mount() if recorder == "mount" else project.root
    project.write({".env": f"PASS={VALUE}\n"})
    (folder / "notes.txt").write_text(f"try {VALUE}")
    if recorder == "fork":
        api.fork(project.repo, "worktree", "work")
    wait_for((project.repo.store.folder / FILE).exists)
    project.write({".env": "PASS=another-One-9\n"})
    project.cli("remote", "add", "origin", tmp_path / "remote", "--manual", "--worktree")
    assert "secret from a hidden file" in project.cli("sync", status=4).stderr


def test_a_mount_keeps_the_traces_own_secrets_out_of_command_lines_and_messages(project, tmp_path):
    mount = project.mount()
    (tmp_path / "script").write_text(f"""echo PASS={VALUE} > .env; sh -c 'echo x > a.txt; sync a.txt' {VALUE}
        sync .env; rm .env; git commit -qam 'use {VALUE}'""")
    shell(f"sh {tmp_path}/script", mount)
    commit, edit = api.log(project.repo, "work")["checkpoints"][:2]
    assert commit["message"] == "use [redacted]" and edit["process"]["command"].endswith("'[redacted]'")
