"""Whatever happens to a repository, its work can be found."""

import os
import shutil

import pytest

from overtrace import api
from overtrace.ops.watch.service import watcher
from overtrace.store.errors import Refused
from overtrace.store.sqlite import database_files
from overtrace.system.process import start_time
from support.history import read, record
from support.project import Project, shell, wait_for


@pytest.fixture
def store_id(project):
    """Of a store with the open trace `work`, and with `notes.txt` in the worktree's history."""
    project.write({"a.txt": "second\n"})
    project.commit()
    project.write({"notes.txt": "never committed\n"})
    record(project, "work", {"p.txt": "precious\n"})
    api.checkpoint(project.repo)
    repo = vars(project).pop("repo")
    repo.close()
    return repo.store.folder.name


def listed(project, store_id):
    return next(each for each in project.json("stores", cwd="/")["stores"] if each["id"] == store_id)


@pytest.mark.parametrize(
    "script",
    [
        "cd repo; rm -rf .git; git init -q; git commit -q --allow-empty -m fresh",
        "git clone -q --bare repo o.git; rm -rf repo; git clone -q --depth 1 file://$PWD/o.git repo",
    ],
    ids=["initialised again", "shallow clone"],
)
def test_a_successor_is_told_and_can_adopt_the_store(project, store_id, script):
    shell(script, project.root.parent)
    advice = f"overtrace stores --adopt {store_id}"
    assert advice in project.cli("list").stderr and advice in project.cli("status", status=5).stderr
    found = listed(project, store_id)
    assert (found["path"], found["orphaned"], found["traces"]) == (str(project.root), True, ["work"])
    assert found["size"] > 0
    project.cli("stores", "--adopt", store_id[:6])
    assert read(project, "work", "p.txt") == b"precious\n"
    assert "earlier store" not in project.cli("list").stderr and not listed(project, store_id)["orphaned"]


def test_a_clone_elsewhere_is_told_only_once_the_first_has_gone(project, store_id, tmp_path):
    shell("git clone -q repo early; git clone -q repo late", tmp_path)
    assert "earlier store" not in project.cli("list", cwd=tmp_path / "early").stderr
    shutil.rmtree(project.root)
    assert store_id in project.cli("list", cwd=tmp_path / "late").stderr


def test_a_renamed_repository_takes_its_store_back_from_a_copy(project, store_id, tmp_path):
    shell("cp -a repo backup; mv repo renamed", tmp_path)
    for name in ("backup", "renamed", "backup", "renamed"):
        said = project.cli("list", cwd=tmp_path / name)
        assert "work" in said.stdout or store_id in said.stderr
    assert "work" in said.stdout and listed(project, store_id)["path"] == str(tmp_path / "renamed")


def test_with_the_repository_deleted_a_mount_exports_and_unmounts(project, store_id):
    mount = project.mount()
    (mount / "q.txt").write_text("unsaved\n")
    shutil.rmtree(project.root)
    try:
        assert "+unsaved" in project.cli("-C", mount, "export", "--patch", cwd="/").stdout
        assert "is gone" in project.cli("-C", mount, "accept", status=5, cwd="/").stderr
    finally:
        project.cli("-C", mount, "unmount", cwd="/")
    assert not os.path.ismount(mount) and not project.root.exists()


def test_a_deleted_worktree_is_restored_from_its_history(project, store_id):
    shutil.rmtree(project.root)
    assert "+precious" in project.cli("-C", project.root, "export", "work", "--patch", cwd="/").stdout
    project.cli("-C", project.root, "restore", "worktree", "--to", project.root, cwd="/")
    assert (project.root / "notes.txt").read_text() == "never committed\n"
    project.cli("accept", "work")
    assert (project.root / "p.txt").read_text() == "precious\n"


def test_a_store_with_work_is_removed_only_by_force(project, store_id):
    assert "belongs to" in project.json("stores", "--remove", store_id, status=4)["message"]
    shutil.rmtree(project.root)
    assert "work" in project.json("stores", "--remove", store_id, status=4, cwd="/")["message"]
    assert project.json("stores", "--remove", store_id, "--force", cwd="/")["stores"] == []
    project.json("stores", "--remove", store_id, status=5, cwd="/")


@pytest.mark.parametrize("script", ["rm -rf .git", "rm -rf .git; git init -q"])
@pytest.mark.parametrize("waits", [False, True])
def test_a_watcher_goes_on_without_git_and_can_be_stopped(project, store_id, script, waits):
    pid = project.json("watch", "--detach")["pid"]
    shell(script + "; echo later > later.txt", project.root)
    if waits:
        store = project.repo.store
        wait_for(lambda: store.traces.find("worktree") and watcher(project.repo).running())
        trace = store.traces.find("worktree")
        wait_for(lambda: store.trees.find(store.traces.head(store.traces.get(trace.n)).tree, b"later.txt"))
    assert project.json("watch", "--stop")["pid"] == pid
    wait_for(lambda: not start_time(pid) or b") Z " in open_stat(pid))
    assert (project.repo.store.folder.name == store_id) == ("init" not in script)


def open_stat(pid):
    return shell(f"cat /proc/{pid}/stat", "/", check=False).encode()


@pytest.mark.parametrize("damage", [": > store.db", "rm store.db*l store.db"])
def test_an_emptied_store_is_damage_and_not_a_fresh_start(project, store_id, damage):
    folder = listed(project, store_id)["folder"]
    shell(damage, folder)
    assert project.json("check", status=1)["code"] == "damaged"
    assert "emptied" in listed(project, store_id)["error"]
    assert os.path.exists(f"{folder}/store.db-wal") == damage.startswith(":")
    project.cli("stores", "--remove", store_id, "--force")
    assert project.json("check")["traces"] == 0


def test_a_store_on_a_network_filesystem_serves_one_machine(project, store_id, tmp_path, monkeypatch):
    device = tmp_path.stat().st_dev
    table = tmp_path / "mountinfo"
    monkeypatch.setattr(database_files, "_MOUNT_TABLE", table)
    line = f"30 1 {os.major(device)}:{os.minor(device)} / /home rw shared:1 - %s server:/home rw\n"
    table.write_text(line % "nfs4")
    api.Repo(project.root).close()
    monkeypatch.setattr(database_files, "_host", lambda: "another")
    with pytest.raises(Refused, match="nfs4") as refusal:
        api.Repo(project.root)
    assert "OVERTRACE_HOME" in refusal.value.hint
    table.write_text(line % "ext4")  # a renamed machine, or a container
    api.Repo(project.root).close()


def test_doctor_fails_with_fusermount_and_tries_where_mounts_are_made(home, tmp_path, monkeypatch):
    fake = tmp_path / "bin" / "fusermount3"
    fake.parent.mkdir()
    fake.write_text('#!/bin/sh\necho "mount failed: Permission denied" >&2; exit 1\n')
    fake.chmod(0o755)
    monkeypatch.setenv("PATH", f"{fake.parent}:{os.environ['PATH']}")
    (mounts := tmp_path / "overtrace" / "mounts").mkdir(parents=True)
    checks = Project(tmp_path).json("doctor", status=1)["checks"]
    (failed,) = (each for each in checks if each["status"] == "failed")
    assert failed["name"] == "fuse" and str(mounts) in failed["message"] and "doctor" not in failed["hint"]
    assert list(mounts.iterdir()) == []
