"""Starting and ending mounts, and what stands in their way."""

import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from overtrace import api
from overtrace.ops.run.mount import mounted
from overtrace.overlayfs.mount import table
from support.project import shell, wait_for
from support.recorded import newest


def mounts(project):
    return [each for each in table.mounts() if each.store == project.repo.store.folder.name]


def test_mount_prints_the_path_and_commands_work_from_inside(project, tmp_path):
    place = tmp_path / "my mount, here"
    assert project.cli("mount", "work", "--at", place).stdout == f"{place}\n"
    assert project.json("mount", "work")["path"] == str(place)
    assert project.json("checkpoint", cwd=place / "dir")["trace"] == "work"
    assert project.json("unmount") == {"trace": "work", "path": str(place)}
    assert not mounts(project) and project.json("unmount")["path"] is None


def test_the_view_is_frozen(project):
    mount = project.mount()
    project.write({"b.txt": "changed", "new.txt": "new"})
    project.commit()
    assert (mount / "b.txt").read_text() == "b\n" and not (mount / "new.txt").exists()


@pytest.mark.parametrize(
    ("place", "cause"),
    [("repo/dir/here", "inside the repository"), ("home", "not an empty folder"), ("other", "in use")],
)
def test_a_bad_mountpoint_is_refused_and_leaves_nothing(project, tmp_path, place, cause):
    api.mount(project.repo, "other", at=str(tmp_path / "other"))
    assert cause in project.json("mount", "work", "--at", tmp_path / place, status=4)["message"]
    assert project.repo.find_trace("work") is None and len(mounts(project)) == 1


@pytest.mark.parametrize("name", ["", "a/b", "..", "a@b", "x" * 81, "worktree", "new\nline"])
def test_a_bad_name_is_refused(project, name):
    assert project.json("mount", name, status=2)["hint"]
    assert project.repo.store.traces.all() == []


def test_a_busy_mount_names_its_users(project):
    with subprocess.Popen(["sleep", "100"], cwd=project.mount()) as sleeper:
        try:
            error = project.json("unmount", status=4)
            assert error["processes"] == [{"pid": sleeper.pid, "name": "sleep"}]
            (project.mount() / "b.txt").write_text("last words")
            project.cli("unmount", "--force")
        finally:
            sleeper.kill()
    assert newest(project)["b.txt"] == b"last words" and not mounts(project)


@pytest.mark.parametrize("end", ["kill -TERM {pid}", "fusermount3 -u {path}"])
def test_a_daemon_that_is_ended_from_outside_saves_first(project, end):
    started = api.mount(project.repo, "work")
    shell(f"echo saved > {started['path']}/b.txt; {end.format(**started)}", project.root)
    wait_for(lambda: not mounts(project))
    assert newest(project)["b.txt"] == b"saved\n"


def test_a_stale_mount_can_be_unmounted(project):
    os.kill(api.mount(project.repo, "work")["pid"], signal.SIGKILL)
    api.unmount(project.repo, "work")
    assert not mounts(project)


def test_the_last_user_unmounts_unless_mount_started_it(project):
    with mounted(project.repo, "work") as first:
        with mounted(project.repo, "work") as second:
            assert first["pid"] == second["pid"]
        assert mounts(project)
    assert not mounts(project)
    with mounted(project.repo, "work"):
        project.mount()
    assert mounts(project)


def test_mounting_at_once_starts_one_daemon(project):
    with ThreadPoolExecutor() as pool:
        assert len({data["pid"] for data in pool.map(lambda _: project.json("mount", "work"), range(4))}) == 1


def test_a_folder_without_git_works(project, tmp_path):
    shell("mkdir plain; echo x > plain/x; echo skip > plain/.gitignore; touch plain/skip", tmp_path)
    with api.Repo(tmp_path / "plain") as repo, mounted(repo) as mount:
        assert sorted(os.listdir(mount["path"])) == [".gitignore", "x"]
