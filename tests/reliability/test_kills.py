"""A daemon is killed at a seeded moment, under load."""

import itertools
import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

import pytest

from overtrace import api
from overtrace.ops.core import live
from overtrace.overlayfs.fuse.backpressure import MAX_UNSAVED_SECONDS
from support.durability import (
    IS_LONG,
    daemon_pid,
    fingerprint,
    kill_daemon,
    recorded_fingerprints,
    remount,
    sync,
)
from support.project import shell
from support.recorded import newest, versions

NAMES = [f"{folder}{name}" for folder in ("", "dir/") for name in ("x", "y", "z.tmp", "kept.log")]
PAGE = 4096


class Step(NamedTuple):
    began: float
    ended: float
    # The files after it, and the content that it took from a captured one.
    files: dict
    lost: bytes
    is_synced: bool


def read_files(mount):
    return {name: (mount / name).read_bytes() for name in NAMES if (mount / name).exists()}


def work_until_killed(mount, files, chance):
    """Each step is one request that changes something, so a kill cannot divide it."""
    steps = [Step(0, 0, files, b"", True)]
    while True:
        files, began, lost = dict(files), time.monotonic(), b""
        name, other = chance.sample(NAMES, 2)
        call = chance.choices(["write", "truncate", "rename", "remove", "sync"], [60, 10, 10, 10, 1])[0]
        try:
            if name not in files:
                call, files[name] = "create", b""
                os.mknod(mount / name)
            elif call == "write":
                at, data = chance.randrange(80) * PAGE, chance.randbytes(chance.choice([1, 16]) * PAGE)
                files[name] = files[name].ljust(at, b"\0")[:at] + data + files[name][at + len(data) :]
                with open(mount / name, "r+b", buffering=0) as file:
                    os.pwrite(file.fileno(), data, at)
            elif call == "truncate":
                lost, files[name] = files[name], b""
                os.truncate(mount / name, 0)
            elif call == "rename":
                lost, files[other] = files.get(other, b""), files.pop(name)
                name, other = other, name
                os.rename(mount / other, mount / name)
            elif call == "remove":
                lost = files.pop(name)
                os.unlink(mount / name)
            else:
                sync(mount / name)
        except OSError:
            return [*steps, Step(began, time.monotonic(), files, b"", False)]
        steps.append(Step(began, time.monotonic(), files, b"" if ".log" in name else lost, call == "sync"))


def fill_until_killed(mount):
    with suppress(OSError), open(mount / "load.log", "wb", buffering=0) as file:
        for number in itertools.count():
            os.pwrite(file.fileno(), b"load" * 20_000, number % 20 * 80_000)
            time.sleep(0.002)


def kill_under_load(project, chance):
    mount, store = project.mount(), project.repo.store
    pid = daemon_pid(project)
    with ThreadPoolExecutor() as pool:
        working = pool.submit(work_until_killed, mount, read_files(mount), random.Random(chance.random()))
        pool.submit(fill_until_killed, mount)
        try:
            time.sleep(chance.uniform(0, 0.3))
            asked = time.monotonic() if chance.random() < 0.3 else 0
            if asked:
                api.checkpoint(project.repo, "work")
            time.sleep(chance.uniform(0, 0.1))
            checkpoints = store.db.rows("SELECT id, tree FROM checkpoints")
        finally:
            os.kill(pid, signal.SIGKILL)
    steps = working.result()
    if chance.random() < 0.5:
        newest(project)  # a command recovers the layer, where otherwise the next daemon does
    found = read_files(project.mount())
    # Steps can lead back to an earlier state, as a write and a truncation do. The history tells them apart.
    known = recorded_fingerprints(store)
    unknown = (n for n, step in enumerate(steps) if step.lost and fingerprint(step.lost) not in known)
    possible = steps[: next(unknown, len(steps))]
    survived = max(number for number, step in enumerate(possible) if step.files == found)
    gone = steps[survived + 1 : -1]
    assert not any(step.is_synced or step.ended < asked for step in gone)
    assert not gone or gone[-1].began - gone[0].ended <= MAX_UNSAVED_SECONDS
    assert set(checkpoints) <= set(store.db.rows("SELECT id, tree FROM checkpoints"))
    recorded = newest(project)
    assert {name: recorded[name] for name in NAMES if name in recorded} == {
        name: data for name, data in found.items() if ".log" not in name
    }
    api.check(project.repo)


@pytest.mark.timeout(3600)
def test_a_kill_loses_no_checkpoint_no_synced_write_and_at_most_100_ms(new_project):
    for seed in range(200 if IS_LONG else 4):
        if seed % 5 == 0:
            project = new_project(f"repo{seed}")
            project.write({".gitignore": "*.log", "x": "x", "dir/y": "y"})
        print("seed", seed)
        kill_under_load(project, random.Random(seed))
        if seed % 5 == 4:
            api.unmount(project.repo, "work")


def test_a_folder_that_was_empty_at_a_kill_is_still_recorded(project):
    shell("mkdir empty; overtrace checkpoint; echo x > new.tmp; sync new.tmp", project.mount())
    kill_daemon(project)
    (project.mount() / "empty/new").write_text("new")
    assert newest(project)["empty/new"] == b"new"


def test_an_edit_that_reverses_a_restore_at_once_is_recorded(project):
    file = project.mount() / "b.txt"
    file.write_text("edited")
    repo, trace = project.repo, project.repo.trace("work")
    base = repo.store.traces.base(trace)
    for _ in range(5):
        live.move(repo, repo.store.traces.head(live.flush(repo, trace)), base.tree, "restore")
        file.write_text("edited")
    assert versions(project, "b.txt") == [b"b\n", b"edited"] * 6
    assert (remount(project) / "b.txt").read_text() == "edited"
