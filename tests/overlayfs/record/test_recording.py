"""Which checkpoints the writes in a mount become."""

import os
import signal
import threading
import time

import pytest

from overtrace import api
from overtrace.ops.core import live
from overtrace.overlayfs.record.recorder import QUIET
from support.project import shell, wait_for, write
from support.recorded import checkpoints, newest, versions


def steps(project):
    store = project.repo.store
    return [
        (c.process.name, sorted(map(os.fsdecode, store.checkpoints.paths(c))))
        for c in checkpoints(project)[1:]
    ]


def uncaptured(project):
    return {
        os.fsdecode(each.path): each.reason
        for each in live.uncaptured(project.repo, project.repo.trace("work"))
    }


def test_a_checkpoint_comes_by_itself_after_a_rest(project):
    (project.mount() / "b.txt").write_text("new\n")
    wait_for(lambda: project.repo.store.traces.head(project.repo.trace("work")).cause == "edit")


def test_each_process_gets_its_own_checkpoint(project):
    shell(
        "sed -i s/40/forty/ a.txt; mv dir/sub moved; cat a.txt > copy; chmod +x copy; rm b.txt",
        project.mount(),
    )
    found = steps(project)
    # On a busy machine, the shell's empty file can rest long enough to be a version.
    assert [step for step in found if step[0] != "bash"] == [
        ("sed", ["a.txt"]),
        ("mv", ["dir/sub/two.txt", "moved/two.txt"]),
        ("cat", ["copy"]),
        ("chmod", ["copy"]),
        ("rm", ["b.txt"]),
    ]


def replace(path, text):
    path.with_name("save.tmp").write_text(text)
    os.replace(path.with_name("save.tmp"), path)


def remove_and_create(path, text):
    path.unlink()
    path.write_text(text)


def back_up_and_create(path, text):
    backup = path.rename(f"{path}~")
    path.write_text(text)
    backup.unlink()


def overwrite_after_a_rest(path, text):
    until = time.monotonic() + QUIET * 1.2
    while time.monotonic() < until:  # the mount as a whole never rests
        with open(path.with_name("busy"), "a") as other:
            other.write("x")
    with open(path, "r+") as file:
        file.write(text)


def overwrite_from_another_process(path, text):
    shell(f"printf {text} 1<> {path.name}", path.parent)


@pytest.mark.parametrize(
    "save",
    [
        lambda path, text: path.write_text(text),
        replace,
        remove_and_create,
        back_up_and_create,
        overwrite_after_a_rest,
        overwrite_from_another_process,
    ],
)
def test_no_version_is_lost(project, save):
    path = project.mount() / "b.txt"
    texts = [f"version{number:02}" for number in range(12)]
    for text in texts:
        save(path, text)
    assert [version.decode() for version in versions(project, "b.txt") if version] == ["b\n", *texts]
    assert versions(project, "save.tmp") == versions(project, "b.txt~") == [None]


def test_a_slow_atomic_save_leaves_no_temporary_file_even_when_a_command_cuts(project):
    mount = project.mount()
    with open(mount / "sedAb12Cd", "wb", buffering=0) as file:
        file.write(b"first half, ")
        time.sleep(QUIET * 1.5)
        file.write(b"second half")
    renaming = threading.Timer(QUIET / 5, os.replace, [file.name, mount / "b.txt"])
    renaming.start()
    api.checkpoint(project.repo, "work")
    renaming.join()
    assert versions(project, "sedAb12Cd") == [None]
    assert versions(project, "b.txt") == [b"b\n", b"first half, second half"]


def test_steady_writes_are_cut_as_they_go(project):
    store = project.repo.store
    with open(project.mount() / "log.txt", "ab", buffering=0) as file:
        wait_for(lambda: file.write(b"line\n") and store.checkpoints.where("cause = 'partial'"))


def test_writes_that_change_nothing_captured_make_no_checkpoint(project):
    project.write({".gitignore": "*.log\nnode_modules\n"})
    shell(
        "touch a.txt; echo x > x.log; mkdir node_modules; echo y > node_modules/y; cat a.txt", project.mount()
    )
    assert len(checkpoints(project)) == 1


def test_ignored_and_secret_files_last_but_stay_out_of_checkpoints(project):
    project.write({".gitignore": "*.log\n"})
    files = {".env": "A=1", "x.log": "log", "app/.gitignore": "node_modules", "app/node_modules/m/i.js": "js"}
    write(project.mount(), files)
    shell("sed -i s/1/2/ .env", project.mount())
    expected = {".env": "secret", "x.log": "ignored", "app/node_modules": "dependency"}
    assert uncaptured(project) == expected
    assert {path for _, paths in steps(project) for path in paths} <= {"app", "app/.gitignore"}
    api.unmount(project.repo, "work")
    assert uncaptured(project) == expected
    assert shell("cat .env x.log app/node_modules/m/i.js", project.mount()) == "A=2logjs"


def test_a_name_is_judged_again_when_it_moves_or_the_rules_change(project):
    project.write({".gitignore": "*.log\nout/\n"})
    mount = project.mount()
    write(mount, {"dir/x.log": "x", "out/deep/y": "y", "kept.txt": "k"})
    assert set(uncaptured(project)) == {"dir/x.log", "out"}
    api.unmount(project.repo, "work")
    shell("mv out in; echo kept.txt > .gitignore; echo more >> kept.txt", project.mount())
    assert newest(project).items() >= {("dir/x.log", b"x"), ("in/deep/y", b"y"), ("kept.txt", b"kmore\n")}


def test_a_tracked_file_with_an_ignored_name_is_captured_again(project):
    project.write({"build/keep.pem": "old"})
    project.commit()
    project.write({".gitignore": "build\n"})
    mount = project.mount()
    shell("rm -r build", mount)
    assert "build/keep.pem" not in newest(project)
    write(mount, {"build/keep.pem": "new", "build/other": ""})
    assert [path for path in newest(project) if path.startswith("build")] == ["build/keep.pem"]


def test_a_command_line_is_scrubbed(project):
    token = "ghp_" + "aB3" * 12
    shell(f"bash -c 'echo x >> b.txt; true' name --password hunter2hunter2 {token}", project.mount())
    command = checkpoints(project)[-1].process.command
    assert command.startswith("bash -c") and "hunter2" not in command and token not in command


def test_synced_writes_survive_a_kill_and_other_mounts_never_notice(project):
    project.write({".gitignore": "*.log"})
    other = project.mount("other")
    started = api.mount(project.repo, "work")
    for name in ("kept.txt", "kept.log"):
        with open(f"{started['path']}/{name}", "w") as file:
            file.write("safe")
            file.flush()
            os.fsync(file.fileno())
    os.kill(started["pid"], signal.SIGKILL)
    assert newest(project)["kept.txt"] == b"safe"
    assert shell("cat kept.txt kept.log", project.mount()) == "safesafe"
    assert shell("echo fine > b.txt; cat b.txt", other) == "fine\n"


def test_commands_work_beside_a_writing_loop(project):
    loop = "while [ ! -e stop ]; do echo $RANDOM > b.txt; done &"
    commands = "for i in 1 2 3; do overtrace log -n 3; overtrace checkpoint; done; touch stop; wait"
    shell(f"{loop} {commands}", project.mount())
    assert len(versions(project, "b.txt")) > 3
