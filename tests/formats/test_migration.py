"""The step from format 1 is atomic, and safe beside the program that wrote it."""

import os
import shutil
import signal
import subprocess
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count
from pathlib import Path

import apsw
import pytest

from overtrace import api
from overtrace.ops.core import live
from overtrace.ops.stories import queue
from overtrace.store.errors import OvertraceError
from overtrace.store.store import Store
from overtrace.story.db.database import StoryDatabase
from overtrace.system.ipc import OtherVersion
from support.interruptions import WAYS, Disk
from support.old_program import OldProgram
from support.project import shell, wait_for

SAMPLE = Path(__file__).with_name("sample-1.tar.xz")


def dump(file):
    with closing(apsw.Connection(str(file))) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        schema = db.execute("SELECT name, type, sql FROM sqlite_schema ORDER BY name").fetchall()
        rows = [
            db.execute(f'SELECT * FROM "{name}"').fetchall() for name, kind, _ in schema if kind == "table"
        ]
        return db.execute("PRAGMA user_version").fetchall(), schema, rows


@pytest.fixture
def fresh_copy(tmp_path):
    """Each call puts the sample's store back as it was, at the same path."""
    shell(f"tar --no-same-owner -xf {SAMPLE}", tmp_path)
    [original] = tmp_path.glob("data/stores/*")

    def copy():
        shutil.rmtree(tmp_path / "copy", ignore_errors=True)
        return shutil.copytree(original, tmp_path / "copy", ignore=shutil.ignore_patterns("traces", "pool"))

    return copy


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("name", "opener"), [("store.db", Store), ("stories.db", StoryDatabase)])
def test_a_kill_or_an_error_at_any_write_leaves_one_format_or_the_other(fresh_copy, name, opener, way):
    old = dump(fresh_copy() / name)
    with opener(folder := fresh_copy()):
        pass
    new = dump(folder / name)
    for write in count(1, 1 if way == "kill" else 5):
        folder = fresh_copy()
        if (child := os.fork()) == 0:
            os._exit(open_on(Disk(way, write), opener, folder))
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, 1, -signal.SIGKILL) and dump(folder / name) in (old, new)
        with opener(folder):
            pass
        assert dump(folder / name) == new
        if status == 0:
            break
    assert write > 1


def open_on(disk, opener, folder):
    try:
        with opener(folder):
            pass
    except OvertraceError:
        return 1
    except BaseException:
        traceback.print_exc()
        return 2
    return int(disk.remaining <= 0)


def test_several_processes_may_be_first(fresh_copy):
    Store(folder := fresh_copy()).close()
    alone = dump(folder / "store.db")
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda each: Store(each).close(), [fresh_copy()] * 4))
    assert dump(folder / "store.db") == alone


def test_status_says_when_an_older_daemon_cannot_list_the_uncaptured_files(project, monkeypatch):
    def refuse(*_):
        raise OtherVersion("work was mounted by another version of overtrace", "unmount it")

    project.mount()
    assert api.status(project.repo, "work")["is_uncaptured_known"]
    monkeypatch.setattr(live, "uncaptured", refuse)
    assert not api.status(project.repo, "work")["is_uncaptured_known"]


def test_an_older_watcher_records_on_and_an_older_command_is_refused(project, tmp_path):
    old = OldProgram(tmp_path / "old")
    old.run(project, "fork", "worktree", "work")
    with old.start(project, "watch", stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as watcher:
        try:
            assert "Watching" in watcher.stdout.readline()
            store, history = project.repo.store, project.repo.trace("worktree")
            project.write({"b.txt": "after the migration\n"})
            wait_for(lambda: store.traces.get(history.n).head != history.head)
            refusal = old.run(project, "list", status=1)
            assert "has format 2" in refusal and "upgrade overtrace" in refusal

            # The older watcher noted no origin, which a pull needs.
            api.pull(project.repo, "work")
            base = store.traces.base(project.repo.trace("work"))
            assert store.checkpoints.origin(base).commit == project.git("rev-parse", "HEAD").strip()
            assert project.json("watch", "--stop")["pid"] == watcher.pid
        finally:
            watcher.terminate()
        assert "Traceback" not in watcher.stdout.read()


OLD_SYNC = """
import sys
from overtrace.api.repo import Repo
from overtrace.api.syncing import sync_with
with Repo(".") as repo, repo.store.lock("background"):
    print(flush=True), sys.stdin.readline()
    sync_with(repo, "origin", in_background=True)
"""


def test_an_older_background_sync_sends_nothing_after_the_migration(project, new_project, tmp_path):
    """It would send a checkpoint without its git state, and the worktree's history, past the older search."""
    old, other = OldProgram(tmp_path / "old"), new_project("other")
    other.git("pull", "-q", str(project.root))
    old.run(project, "remote", "add", "origin", str(tmp_path / "remote"), "--manual")
    old.run(project, "sync")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with old.python(project, "-c", OLD_SYNC, **pipes) as background:
        background.stdout.readline()
        shell("echo 1 > f; git add f; git commit -qm one", project.mount())
        api.unmount(project.repo, "work")
        complaint = background.communicate("\n")[1]
    api.sync(project.repo)
    api.add_remote(other.repo, "origin", str(tmp_path / "remote"), background=False)
    api.sync(other.repo)
    assert shell("git log -1 --format=%s", other.mount()) == "one\n"
    assert "mirror.db has format 2" in complaint


def test_an_older_sidecar_takes_no_job_that_it_cannot_do(sidecar, project, tmp_path):
    old, folder = OldProgram(tmp_path / "old"), tmp_path / "mount"
    old.run(project, "mount", "work", "--at", str(folder))
    [store] = (tmp_path / "overtrace/stores").iterdir()
    wait_for(lambda: (store / "sidecar.lock").exists())
    with queue.sidecar(project.repo.store).claim():  # so that only the older one could take it
        queue.draft(project.repo, project.repo.trace("work"))
        api.unmount(project.repo, "work")
        with project.repo.store.lock("sidecar", wait=120):
            assert [job.name[:5] for job in queue.jobs_folder(project.repo.store).iterdir()] == ["draft"]
    # The older processes complain of the new format, and one that is still starting has its log open.
    for log in (*store.glob("traces/*/daemon.log"), store / "sidecar.log"):
        log.unlink()
    queue.draft(project.repo, project.repo.trace("work"))
