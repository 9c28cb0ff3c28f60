import random
import subprocess

from overtrace import api
from overtrace.system.disk import folder_size, remove_folder
from support.history import close, read, record
from support.project import shell, write


def settled_size(project):
    project.repo.store.db.empty_log()
    return folder_size(project.repo.store.folder)


def test_appending_to_a_large_file_costs_little_and_pruning_gives_it_all_back(project):
    mount = project.mount()
    empty = settled_size(project)
    write(mount, {"data.log": random.Random(1).randbytes(20_000_000)})
    api.checkpoint(project.repo, "work")
    written = settled_size(project)
    for n in range(50):
        with open(mount / "data.log", "a") as file:
            file.write(f"line {n}\n")
        api.checkpoint(project.repo, "work")
    assert len(api.log(project.repo, "work")["checkpoints"]) > 50
    assert settled_size(project) - written < 500_000
    api.discard(project.repo, "work")
    assert api.gc(project.repo, days=0)["freed"] > 20_000_000
    assert folder_size(project.repo.store.folder) < empty + 100_000
    assert list(project.repo.store.folder.glob("traces/*")) == []


def test_pruning_beside_a_writing_mount_loses_nothing(project):
    mount = project.mount()
    # The mount keeps writing the very bytes that are being pruned.
    script = "while [ ! -e ../stop ]; do n=$((n + 1)); seq $((n % 20 + 500)) > file$((n % 7)); done"
    writer = subprocess.Popen(["bash", "-ec", script.replace("..", str(project.root.parent))], cwd=mount)
    try:
        for turn in range(12):
            for end in range(500, 520):
                record(project, f"old{turn}", {"x": "".join(f"{n}\n" for n in range(1, end + 1))})
            close(project, f"old{turn}")
            assert api.gc(project.repo, days=0)["pruned"] == [f"old{turn}"]
    finally:
        (project.root.parent / "stop").touch()
        assert writer.wait() == 0
    for n in range(7):
        assert read(project, "work", f"file{n}") == (mount / f"file{n}").read_bytes()


def test_a_trace_with_uncaptured_work_goes_only_when_asked(project):
    project.write({".gitignore": "node_modules\n*.csv\n"})
    write(project.mount("data"), {"results.csv": "hours of work"})
    write(project.mount("packages"), {f"node_modules/{n}.js": "can be installed again" for n in range(600)})
    for name in ("data", "packages"):
        api.discard(project.repo, name)
    data = api.gc(project.repo, days=0)
    assert (data["pruned"], data["kept"][0]["reason"]) == (["packages"], "uncaptured files")
    assert api.gc(project.repo, traces=["data"])["pruned"] == ["data"]
    assert project.repo.store.db.value("SELECT count(*) FROM blocks") == 0


def test_an_accepted_trace_stays_while_it_is_mounted(project):
    write(project.mount(), {"new": "x\n"})
    api.accept(project.repo, "work")
    project.commit()
    assert api.gc(project.repo, days=0)["kept"][0]["reason"] == "mounted"
    api.unmount(project.repo, "work")
    assert api.gc(project.repo, days=0)["pruned"] == ["work"]


def test_git_objects_stay_for_old_traces_and_go_with_them(project):
    project.write({"large": random.Random(1).randbytes(300_000)})
    project.commit()
    project.mount("old")
    shell(
        "git reset -q --hard HEAD^; git reflog expire --expire=now --all; git gc -q --prune=now", project.root
    )
    api.gc(project.repo)
    new = project.mount("new")
    api.fork(project.repo, "old", "fork")
    api.discard(project.repo, "old")
    api.gc(project.repo, days=0)
    assert shell("git cat-file blob HEAD:large | wc -c", project.mount("fork")) == "300000\n"
    api.discard(project.repo, "fork")
    api.gc(project.repo, days=0)
    assert folder_size(project.repo.store.folder / "pool") < 10_000
    shell("git fsck --full; git log -p", new)


def test_any_folder_that_a_sandbox_leaves_can_be_removed(tmp_path):
    write(tmp_path, {"outside/kept": "x", "trace/locked/file": "x"})
    (tmp_path / "trace/link").symlink_to(tmp_path / "outside")
    shell(
        "chmod 0 locked; for n in $(seq 60); do mkdir $(printf %0100d 0); cd -P 0*; done", tmp_path / "trace"
    )
    remove_folder(tmp_path / "trace")
    assert [path.name for path in tmp_path.rglob("*")] == ["outside", "kept"]


def test_a_fork_that_bisect_left_behind_goes(project):
    api.fork(project.repo, "worktree", "left", kind="throwaway")
    api.gc(project.repo)
    assert project.repo.find_trace("left") is None
