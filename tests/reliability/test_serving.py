"""One request's trouble stays its own, and so does one mount's."""

import errno
import os
import random
import signal
import stat
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from overtrace import api
from overtrace.ops.core import live
from overtrace.overlayfs.fuse.backpressure import MAX_UNSAVED_SECONDS
from overtrace.overlayfs.mount import client, table
from overtrace.store.content.objects import object_id
from support import rigs
from support.durability import IS_LONG, daemon_pid, read_cold, remount, sync, take_log
from support.project import OVERTRACE, contents, shell, wait_for
from support.recorded import checkpoints, files_of, newest, versions

MB = 1 << 20


def error_of(action):
    with pytest.raises(OSError) as raised:
        action()
    return raised.value.errno


def test_an_exception_in_a_handler_is_logged_and_answered_with_eio(project, tmp_path, monkeypatch):
    rigs.rig(monkeypatch, tmp_path, rigs.buggy_handlers)
    project.write({"large": bytes(2 * MB)})
    mount = project.mount()
    pid = daemon_pid(project)
    assert error_of((mount / "bug").mkdir) == errno.EIO
    with open(mount / "large", "r+b", buffering=0) as file:
        assert error_of(lambda: os.pread(file.fileno(), 1, MB)) == errno.EIO
        assert error_of(lambda: os.pwrite(file.fileno(), b"x", MB)) == errno.EIO
    (mount / "b.txt").write_text("still here")
    assert newest(project)["b.txt"] == b"still here" and daemon_pid(project) == pid
    assert take_log(project).count("ZeroDivisionError: planted") >= 3


@pytest.mark.parametrize("is_online", [True, False])
def test_a_read_that_waits_for_a_remote_stalls_nothing_else(project, tmp_path, monkeypatch, is_online):
    rigs.rig(monkeypatch, tmp_path, rigs.slow_remote, tmp_path)
    mount = project.mount()
    project.repo.store.objects.remove([object_id(b"b\n")])
    with subprocess.Popen(
        ["cat", "b.txt"], cwd=mount, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as cat:
        try:
            wait_for((tmp_path / "asked").exists)
            shell("cat dir/one.txt > new; sync new; overtrace checkpoint", mount)
            assert cat.poll() is None
        finally:
            (tmp_path / "next").write_text("b\n" * is_online)
            (tmp_path / "next").rename(tmp_path / "answer")
        assert cat.stdout.read() == (b"b\n" if is_online else b"cat: b.txt: Input/output error\n")
    if not is_online:
        (tmp_path / "answer").write_text("b\n")
        wait_for(lambda: shell("cat b.txt", mount, check=False) == "b\n")
        assert "offline" in take_log(project)


@contextmanager
def stopped(project):
    pid = daemon_pid(project)
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def is_overtaken(project, slow):
    """Queue a `chmod` of this file, then one of another, and say whether the daemon did the second first."""
    quick = project.mount() / "b.txt"
    quick.stat()
    with ExitStack() as waiting, stopped(project):
        for path in (slow, quick):
            process = waiting.enter_context(subprocess.Popen(["chmod", "600", path]))
            wait_for(lambda pid=process.pid: ") S " in Path(f"/proc/{pid}/stat").read_text())
    return quick.stat().st_ctime_ns < slow.stat().st_ctime_ns


def test_copying_a_large_dependency_lets_others_through_and_bounds_memory(project):
    noise = random.randbytes(MB)
    project.write({".gitignore": "node_modules", "node_modules/one": noise * 40, "node_modules/two": b""})
    os.truncate(project.root / "node_modules/two", 400 * MB)
    mount = project.mount()
    (mount / "node_modules/one").stat()
    assert is_overtaken(project, mount / "node_modules/one")
    os.rename(mount / "node_modules", mount / "captured")
    assert api.checkpoint(project.repo, "work")
    status = shell(f"grep VmHWM /proc/{daemon_pid(project)}/status", project.root)
    assert int(status.split()[1]) < 300 << 10
    shell(f"rm -r {project.root}/node_modules", project.root)
    assert shell("cmp -n 400M captured/two /dev/zero; stat -c %s captured/two", mount) == f"{400 * MB}\n"
    assert read_cold(mount / "captured/one") == noise * 40


def test_checkpoints_go_on_while_a_large_ignored_file_becomes_captured(project):
    project.write({".gitignore": "*.log"})
    mount, data = project.mount(), random.randbytes(40 * MB + 5)
    (mount / "large.log").write_bytes(data)
    sync(mount)
    os.rename(mount / "large.log", mount / "large")
    for content in ("one", "two"):
        (mount / "b.txt").write_text(content)
    states = [files_of(project.repo.store, each.tree) for each in checkpoints(project)]
    assert "large" not in next(state for state in states if state["b.txt"] == b"one")
    assert states[-1]["large"] == data == (remount(project) / "large").read_bytes()
    assert project.repo.store.db.value("SELECT count(*) FROM blocks") == 0


def test_reading_a_large_folder_lets_others_through(project):
    project.write({".gitignore": "node_modules"} | {f"node_modules/{number}": "" for number in range(10_000)})
    mount = project.mount()
    (mount / "node_modules").stat()
    assert is_overtaken(project, mount / "node_modules/9999")
    assert len(os.listdir(mount / "node_modules")) == 10_000


def test_a_kernel_that_must_open_files_gets_the_same_filesystem(project, tmp_path, monkeypatch):
    rigs.rig(monkeypatch, tmp_path, rigs.kernel_that_opens)
    script = """seq 200000 > large; echo one > b.txt; echo two > b.txt
        mkdir many; (cd many; seq 900 | xargs touch)
        exec 3< a.txt; rm a.txt; wc -l <&3; mv dir moved; sync large; ls many | wc -l; git status --short"""
    mount = project.mount()
    assert shell(script, mount) == shell(script, project.root)
    assert contents(remount(project)) == contents(project.root)
    assert versions(project, "b.txt") == [b"b\n", b"one\n", b"two\n"]


def test_a_warm_read_never_reaches_the_daemon(project):
    mount = project.mount()
    contents(mount)
    contents(mount)
    with stopped(project):
        assert shell(f"timeout -s KILL 20 sh -c 'cd {mount}; cat dir/*.txt dir/sub/*'", "/") == "one\ntwo\n"


def test_the_largest_requests_and_replies_get_through(project):
    mount, data = project.mount(), random.randbytes(4 * MB + 1)
    (mount / "large").write_bytes(data)
    names = {f"{number:0255}" for number in range(1000)}
    for name in names:
        os.symlink("x" * 4095, mount / "dir/sub" / name)
    remount(project)
    assert (mount / "large").read_bytes() == data
    assert set(os.listdir(mount / "dir/sub")) == {*names, "two.txt"}
    assert os.readlink(mount / "dir/sub" / min(names)) == "x" * 4095


def test_callers_that_are_killed_in_the_middle_of_requests_do_no_harm(project):
    mount = project.mount()
    cut_short = "timeout -s KILL 0.0$((n % 9 + 1)) dd if=/dev/zero of=x bs=4k"
    shell(f"for n in $(seq 30); do {cut_short} || :; done; echo done > x", mount)
    assert newest(project)["x"] == b"done\n"


def test_a_writer_whose_other_threads_unmap_pages_does_not_hang_the_daemon(project, tmp_path):
    """Unmapping waits for the daemon, and holds the lock that reading the process's command line takes."""
    (tmp_path / "threads.c").write_text("""
        #include <fcntl.h>
        #include <pthread.h>
        #include <sys/mman.h>
        #include <unistd.h>
        enum { SIZE = 1 << 20 };
        void *remap(void *unused) {
            int file = open("mapped", O_RDWR);
            char *pages = mmap(0, SIZE, PROT_WRITE, MAP_SHARED, file, 0);
            for (;; mmap(pages, SIZE, PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0))
                for (int at = 0; at < SIZE; at += 4096) pages[at]++;
        }
        int main(void) {
            pthread_t other;
            pthread_create(&other, 0, remap, 0);
            usleep(20000);
            return write(open("b.txt", O_WRONLY), "x", 1) != 1;
        }
    """)
    shell("cc -pthread threads.c -o threads", tmp_path)
    mount = project.mount()
    (mount / "mapped").write_bytes(bytes(MB))
    pid = daemon_pid(project)
    with subprocess.Popen(["sh", "-ec", f"{tmp_path}/threads;" * 10], cwd=mount) as writers:
        try:
            assert writers.wait(timeout=30) == 0
        except subprocess.TimeoutExpired:
            os.kill(pid, signal.SIGKILL)
            raise


def test_a_command_sees_a_write_whose_checkpoint_is_being_saved(project):
    file, store = project.mount() / "b.txt", project.repo.store
    for number in range(30):
        file.write_text(str(number))
        sync(file)
        time.sleep(0.048 + number / 5000)
        head = store.traces.head(live.flush(project.repo, project.repo.trace("work")))
        assert store.files.read(store.trees.find(head.tree, b"b.txt")) == b"%d" % number


def test_16_mounts_write_at_once_beside_commands(project):
    names, rounds = [f"trace{number}" for number in range(16)], 300 if IS_LONG else 20
    ready = threading.Barrier(len(names), timeout=200)

    def work(name):
        with api.Repo(project.root) as repo:
            mount = api.mount(repo, name)["path"]
            ready.wait()
            shell(
                f"for n in $(seq {rounds}); do echo {name} $n > b.txt; done; touch {name}; sync b.txt", mount
            )
            api.checkpoint(repo, name)

    with ThreadPoolExecutor(len(names)) as pool:
        working = [pool.submit(work, name) for name in names]
        wait_for(lambda: ready.n_waiting == 15 or any(each.done() for each in working), 200)
        while not all(each.done() for each in working):
            for command in ("list", "gc", "log trace0", "checkpoint", "diff trace1"):
                project.cli(*command.split())
    for name, each in zip(names, working, strict=True):
        each.result()
        written = [f"{name} {number + 1}\n".encode() for number in range(rounds)]
        assert [data for data in versions(project, "b.txt", name) if data] == [b"b\n", *written]
        assert newest(project, name).keys() & set(names) == {name}


def test_only_the_owner_can_use_a_control_socket(project):
    project.mount()
    folder = project.repo.store.trace_folder(project.repo.trace("work"))
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (folder / client.SOCKET, folder)]
    assert modes == [0o600, 0o700]
    # Even with the modes opened up, the daemon asks the kernel who is calling.
    (folder / client.SOCKET).chmod(0o666)
    folder.chmod(0o711)
    script = """import contextlib, os, socket, sys
from overtrace.system import ipc
os.setuid(int(sys.argv[1]))
with socket.socket(socket.AF_UNIX) as connection, contextlib.suppress(ConnectionError):
    connection.connect("control.sock")
    connection.sendall(ipc.HEADER + b'["describe", {}]')
    connection.shutdown(socket.SHUT_WR)
    print(connection.recv(999).decode(), end="")
"""

    def answer(user):
        return subprocess.check_output([sys.executable, "-c", script, str(user)], cwd=folder)

    assert b"pid" in answer(os.getuid())
    assert os.getuid() or answer(65534) == b""  # only root can be someone else


def test_a_mount_that_a_killed_run_left_goes_away(project):
    def mounts():
        return [each for each in table.mounts() if each.store == project.repo.store.folder.name]

    command = [OVERTRACE, "run", "work", "--", "sh", "-c", "echo last > b.txt; echo ready; read never"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=project.root, **pipes) as run:
        try:
            assert run.stdout.readline() == b"ready\n"
            [mount] = mounts()
        finally:
            run.kill()
        wait_for(lambda: not mounts() and not mount.path.exists())
    assert newest(project)["b.txt"] == b"last\n"


@pytest.mark.parametrize("call", ["os.write(file, b'x')", "os.fsync(file)"])
def test_a_process_that_waits_for_the_store_can_be_killed_and_is_not_interrupted(project, call):
    mount = project.mount()
    program = f"""import os, signal
signal.signal(signal.SIGUSR1, lambda *_: os._exit(7))  # runs only if the call returns
file = os.open("b.txt", os.O_WRONLY)
while True:
    {call}
"""
    with project.repo.store.db.transaction():
        (mount / "a.txt").write_text("to be saved")
        time.sleep(2 * MAX_UNSAVED_SECONDS)
        for fatal in (signal.SIGKILL, signal.SIGTERM):
            with subprocess.Popen([sys.executable, "-c", program], cwd=mount) as writer:
                waits_in = Path(f"/proc/{writer.pid}/wchan")
                wait_for(
                    lambda at=waits_in: all(time.sleep(0.02) or "request" in at.read_text() for _ in "123")
                )
                writer.send_signal(signal.SIGUSR1)
                time.sleep(0.15)
                writer.send_signal(fatal)
                assert writer.wait(timeout=30) == -fatal
    assert newest(project)["b.txt"] == b"b\n"
