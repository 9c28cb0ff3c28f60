"""Programs in a mount learn of changes that did not come through it, as they would on a disk."""

import ctypes
import os
import select
import struct
import subprocess
import sys
from contextlib import contextmanager

import pytest

from overtrace import api
from support.durability import read_cold
from support.project import OVERTRACE, contents, shell
from support.recorded import checkpoints, newest
from support.sandboxed import as_ordinary_user

KINDS = {2: "modify", 4: "attrib", 8: "close_write", 0x100: "create", 0x200: "delete", 0x400: "delete_self"}


@contextmanager
def watching(root, *paths):
    """Gives a function that returns the inotify events since it was last called."""
    libc = ctypes.CDLL(None)
    descriptor = libc.inotify_init1(os.O_NONBLOCK)
    watches = {libc.inotify_add_watch(descriptor, bytes(root / path), sum(KINDS)): path for path in paths}

    def events():
        found = []
        while select.select([descriptor], [], [], 0)[0]:
            data = os.read(descriptor, 1 << 20)
            while data:
                watch, mask, _, length = struct.unpack_from("iIII", data)
                name, data = data[16 : 16 + length].rstrip(b"\0").decode(), data[16 + length :]
                path = os.path.normpath(os.path.join(watches[watch], name))
                found += [(kind, path) for bit, kind in KINDS.items() if mask & bit]
        return found

    try:
        yield events
    finally:
        os.close(descriptor)


def test_a_restore_raises_each_kind_of_event_and_changes_nothing_more(project):
    os.symlink("b.txt", project.root / "link")
    mount = project.mount()
    script = """echo edited > b.txt; rm a.txt link; rm -r dir/sub; chmod 700 dir
        mkdir -p new/deep; echo x > new/deep/x; rm dir/one.txt; mkdir dir/one.txt"""
    shell(script, mount)
    count = len(checkpoints(project))
    with watching(mount, ".", "dir", "new", "new/deep") as events:
        project.cli("restore", "work@base", "--in-place")
        heard = events()
    assert set(heard) >= {
        *(("modify", "b.txt"), ("close_write", "b.txt"), ("attrib", "dir")),
        *(("create", "a.txt"), ("close_write", "a.txt"), ("create", "link"), ("create", "dir/sub")),
        *(("create", "dir/one.txt"), ("delete_self", "new/deep")),
    }
    assert [path for kind, path in heard if kind == "delete"] == ["new/deep/x", "new/deep", "new"]
    assert contents(mount) == contents(project.root)
    assert len(checkpoints(project)) == count + 1


@pytest.mark.parametrize("way", ["pull", "merge", "undo", "write_file"])
def test_a_watch_on_one_file_hears_every_way_of_changing_it(project, way):
    mount = project.mount()
    if way == "pull":
        project.write({"b.txt": "new\n"})
    elif way == "merge":
        (project.mount("other") / "b.txt").write_text("new\n")
    elif way == "undo":
        (mount / "b.txt").write_text("new\n")
        project.cli("restore", "work@base", "--in-place")
    commands = {
        "pull": ["pull", "work"],
        "merge": ["merge", "other", "--into", "work"],
        "undo": ["undo", "work"],
    }
    with watching(mount, "b.txt") as events:
        if way == "write_file":
            api.write_file(project.repo, "work", "b.txt", "new\n")
        else:
            project.cli(*commands[way])
        assert ("modify", "b.txt") in events()
    assert (mount / "b.txt").read_text() == "new\n"


def test_a_watcher_inside_a_sandbox_hears(project):
    watcher = """import ctypes, os
libc = ctypes.CDLL(None)
events = libc.inotify_init()
libc.inotify_add_watch(events, b"dir", 0x100)
print("ready", flush=True)
print(os.read(events, 4096)[16:].rstrip(b"\\0").decode())"""
    command = [OVERTRACE, "run", "work", "--", sys.executable, "-c", watcher]
    with subprocess.Popen(
        command, cwd=project.root, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as run:
        assert run.stdout.readline() == b"ready\n"
        api.write_file(project.repo, "work", "dir/new.txt", "new\n")
        assert run.stdout.read() == b"new.txt\n"


def test_raising_events_never_follows_a_symlink_out_of_the_mount(project, tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/kept").write_text("kept")
    os.symlink(tmp_path / "outside", project.root / "link")
    mount = project.mount()
    shell("rm link; mkdir link; echo x > link/kept", mount)
    project.cli("restore", "work@base", "--in-place")
    assert (tmp_path / "outside/kept").read_text() == "kept" and (mount / "link").is_symlink()


def test_a_program_that_writes_during_restores_loses_nothing_to_their_events(project):
    project.write({".gitignore": "*.log"})
    mount = project.mount()
    shell("for n in $(seq 40); do echo $n > dir/$n; done", mount)
    full = checkpoints(project)[-1].id
    loop = "until [ -e stop.log ]; do echo > dir/$((++n)).log; cat dir/* >& /dev/null; done; echo $n"
    with subprocess.Popen(["bash", "-c", loop], cwd=mount, stdout=subprocess.PIPE) as writer:
        for revision in ["work@base", full] * 2:
            project.cli("restore", revision, "--in-place")
        (mount / "stop.log").touch()
        written = int(writer.stdout.read())
    assert len(list(mount.glob("dir/*.log"))) == written
    assert all((mount / f"dir/{n}").read_text() == f"{n}\n" for n in range(1, 41))


@pytest.mark.parametrize("content", ["", "much longer than it was\n"])
def test_an_open_file_appends_at_its_new_end(project, content):
    path = project.mount() / "b.txt"
    with open(path, "ab", buffering=0) as file:
        file.write(b"before\n")
        api.write_file(project.repo, "work", "b.txt", content)
        file.write(b"after\n")
    assert path.read_bytes() == read_cold(path) == newest(project)["b.txt"] == f"{content}after\n".encode()


def test_appends_that_race_with_restores_stay_whole(project):
    path = project.mount() / "b.txt"
    loop = "exec 7>> b.txt; until [ -e stop ]; do echo line >&7; sleep 0.06; done"
    with subprocess.Popen(["bash", "-c", loop], cwd=path.parent):
        for count in (3, 0, 9, 1):
            api.write_file(project.repo, "work", "b.txt", "other\n" * count)
            assert set(read_cold(path).splitlines()) <= {b"line", b"other"}
        (path.parent / "stop").touch()


@pytest.mark.slow
def test_an_ordinary_users_watcher_hears_of_read_only_files_and_folders(tmp_path):
    script = """
        git config --global user.name Test; git config --global user.email test@example.invalid
        mkdir -p repo/closed; cd repo; git init -q; echo a > locked; echo b > closed/b; chmod a-w *
        mount=$(overtrace mount work); trap 'cd; overtrace -C repo unmount work --force' EXIT
        cd $mount; chmod u+w locked closed; echo edited > locked; rm closed/b; chmod a-w locked closed
        python3 - <<'END'
import ctypes, os, subprocess
libc = ctypes.CDLL(None)
events = libc.inotify_init1(os.O_NONBLOCK)
libc.inotify_add_watch(events, b".", 2)
subprocess.run("overtrace restore work@base --in-place >&2", shell=True, check=True)
heard = os.read(events, 4096)
print(b"locked" in heard, b"closed" in heard)
END
        cat locked closed/b
    """
    done = as_ordinary_user(script, tmp_path)
    assert done.stdout.split() == ["True", "True", "a", "b"], done.stderr
