"""The disk under the store fails, fills up, loses power or returns other bytes than it was given."""

import errno
import os
import random
import shutil
import subprocess
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

from overtrace import api
from overtrace.overlayfs.mount import client
from overtrace.store.content.files import CHUNK
from overtrace.store.content.objects import BY_ID, object_id
from overtrace.store.errors import Damaged, OvertraceError
from support import rigs
from support.durability import IS_LONG, kill_daemon, read_cold, remount, sync, take_log
from support.project import contents, shell, wait_for
from support.recorded import checkpoints, newest, versions

SECTOR = 4096


def succeeds(action):
    with suppress(OSError, OvertraceError):
        action()
        return True


@pytest.mark.parametrize("way", ["one error", "full disk", "kill"])
def test_a_checkpoint_outlives_a_failure_of_each_write(project, tmp_path, monkeypatch, way):
    order = tmp_path / "order"
    order.touch()
    rigs.rig(monkeypatch, tmp_path, rigs.failing_disk, order)
    mount, expected = project.mount(), [b"b\n"]
    for number in range(0, 1000, 1 if IS_LONG else 7):
        order.write_text(way + "." * number)
        (mount / "b.txt").write_text(f"version {number}")
        is_stored = succeeds(lambda: api.checkpoint(project.repo, "work"))
        is_past_the_end = order.read_text().endswith(".")
        order.write_text("")
        project.mount()
        wait_for(lambda: succeeds(lambda: sync(mount)))
        found = read_cold(mount / "b.txt")
        assert found == b"version %d" % number or (way == "kill" and found in (expected[-1], b""))
        expected += [found] * (found != expected[-1])
        assert [each for each in versions(project, "b.txt") if each] == [each for each in expected if each]
        api.check(project.repo)
        if is_past_the_end:
            assert is_stored and number
            break
    assert way == "kill" or "cannot be saved" in take_log(project)


def test_a_restore_is_whole_or_absent_after_a_kill_at_each_write(project, tmp_path, monkeypatch):
    order = tmp_path / "order"
    order.touch()
    rigs.rig(monkeypatch, tmp_path, rigs.failing_disk, order)
    mount = project.mount()
    states = {"work@0": contents(mount)}
    shell("mv dir moved; echo new > b.txt; rm a.txt", mount)
    states[api.checkpoint(project.repo, "work")["id"]] = contents(mount)
    for number in range(0, 1000, 1 if IS_LONG else 11):
        [target] = [revision for revision, state in states.items() if state != contents(mount)]
        order.write_text("kill" + "." * number)
        is_done = succeeds(lambda to=target: api.restore(project.repo, to, in_place=True))
        succeeds(lambda: sync(mount))
        is_past_the_end = order.read_text().endswith(".")
        order.write_text("")
        found = contents(remount(project))
        assert found == states[target] if is_done else found in states.values()
        assert newest(project) == {path: held for path, (_, held) in found.items() if held}
        api.check(project.repo)
        if is_past_the_end:
            break


@pytest.mark.parametrize("barrier", ["sync b.txt", "overtrace checkpoint", "overtrace accept", "unmount"])
def test_what_was_made_durable_outlives_a_power_cut(new_project, tmp_path, monkeypatch, barrier):
    platter = tmp_path / "platter"
    rigs.rig(monkeypatch, tmp_path, rigs.forgetful_disk, platter)
    for seed in range(10 if IS_LONG else 1):
        platter.mkdir()
        project, chance = new_project(f"repo{seed}"), random.Random(seed)
        project.write({".gitignore": "*.log", "b.txt": "old"})
        mount = project.cli("mount", "work").stdout.strip()
        shell("echo first > b.txt; echo durable > b.txt; seq 100000 > kept.log", mount)
        if barrier == "unmount":
            project.cli("unmount", "work")
        else:
            shell(f"cd {mount}; {barrier}" if "sync" in barrier else f"{barrier} work", project.root)
            shell("seq 50000 > later; seq 50000 > later.log; sleep 0.2", mount)
            kill_daemon(project)
        with client.layer_lock(project.repo.store, project.repo.trace("work"), wait=30):
            folder = project.repo.store.folder
        project.repo.close()
        del project.repo
        cut_power(folder, platter, chance, luck=seed % 3 / 3)
        assert versions(project, "b.txt") == [b"old", b"first\n", b"durable\n"]
        assert shell("wc -l < kept.log", project.mount()) == "100000\n"
        assert ("accept" in [each.cause for each in checkpoints(project)]) == ("accept" in barrier)
        api.unmount(project.repo, "work")
        shutil.rmtree(platter)


@pytest.mark.parametrize("luck", [0, 1])
def test_segments_outlive_a_power_cut(project, tmp_path, monkeypatch, luck):
    """With all luck every row reaches the disk. With none, no deletion does but those that were synced."""
    (platter := tmp_path / "platter").mkdir()
    rigs.rig(monkeypatch, tmp_path, rigs.forgetful_disk, platter)
    project.write({".gitignore": "*.log"})
    mount = Path(project.cli("mount", "work").stdout.strip())
    old, new = ({name: random.randbytes(2 * CHUNK) for name in ("large", "large.log")} for _ in range(2))
    for name in old:
        for each in (name, f"kept-{name}"):
            (mount / each).write_bytes(old[name])
    sync(mount)
    store = project.repo.store
    first = set(store.folder.glob("segments/*"))
    for name in new:
        with open(mount / name, "r+b") as file:
            file.write(new[name])
    client.tell_daemon(store, project.repo.trace("work"), "cut")
    assert set() < first and set(store.folder.glob("segments/*")) - first
    kill_daemon(project)
    with client.layer_lock(store, project.repo.trace("work"), wait=30):
        project.repo.close()
    del project.repo
    cut_power(store.folder, platter, random.Random(0), luck)
    mount = project.mount()
    for name in old:
        assert (mount / f"kept-{name}").read_bytes() == old[name]
        found = (mount / name).read_bytes()
        assert len(found) == 2 * CHUNK
        for page in (slice(at, at + SECTOR) for at in range(0, len(found), SECTOR)):
            assert found[page] == new[name][page] or (not luck and found[page] == old[name][page])


@pytest.mark.parametrize("way", ["one error", "full disk", "kill"])
def test_synced_files_outlive_a_failure_of_each_write_to_a_segment(project, tmp_path, monkeypatch, way):
    (order := tmp_path / "order").touch()
    rigs.rig(monkeypatch, tmp_path, rigs.failing_segments, order)
    project.write({".gitignore": "*.log"})
    mount, kept = project.mount(), {}
    for number in range(0, 100, 1 if IS_LONG else 2):
        order.write_text(way + "." * number)
        for name in (f"{number}.log", f"{number}.bin"):
            data = random.randbytes(SECTOR * 8)
            if succeeds(partial((mount / name).write_bytes, data)) and (
                succeeds(partial(sync, mount)) or way != "kill"
            ):
                kept[name] = data
        is_past_the_end = order.read_text().endswith(".")
        order.write_text("")
        project.mount()
        wait_for(lambda: succeeds(lambda: sync(mount)))
        if is_past_the_end:
            break
    remount(project)
    api.gc(project.repo)
    assert number and {name: read_cold(mount / name) for name in kept} == kept
    assert way == "kill" or "cannot be saved" in take_log(project)


def cut_power(folder, platter, chance, luck):
    """Put back what was synced. With some luck, a sector that was written later got there too."""
    (folder / "store.db-shm").unlink()
    for name in ("store.db", "store.db-wal"):
        written = (folder / name).read_bytes()
        synced = bytearray((platter / name).read_bytes() if (platter / name).exists() else b"")
        for at in range(0, len(written), SECTOR):
            if chance.random() < luck:
                synced = synced.ljust(at, b"\0")
                synced[at : at + SECTOR] = written[at : at + SECTOR]
        (folder / name).write_bytes(synced)
    # What has been erased stays so, which is the worse case.
    for segment in folder.glob("segments/*"):
        size = platter / f"{segment.name}.size"
        os.truncate(segment, int(size.read_text() or 0) if size.exists() else 0)
        if not (platter / f"{segment.name}.listed").exists():
            segment.unlink()


@pytest.fixture
def on_small_disk(project, tmp_path):
    """Run a script in a mount whose store is on a tmpfs of 48 MB, which is $DISK."""
    project.write({".gitignore": "*.log"})
    (tmp_path / "disk").mkdir()

    def run(script):
        steps = f"""
            mount -t tmpfs -o size=48m tmpfs $DISK
            trap 'cd {project.root}; rm -f $DISK/other; overtrace unmount work --force' EXIT
            cd $(overtrace mount work)
            echo before > b.txt; overtrace checkpoint > /dev/null
            {script}
            echo after > a.txt; cd {project.root}; overtrace unmount work; overtrace check >&2
            cd $(overtrace mount work); cat a.txt b.txt
        """
        command = ["unshare", "--mount", *["--map-root-user"] * (os.geteuid() > 0), "bash", "-ec", steps]
        places = {"DISK": str(tmp_path / "disk"), "OVERTRACE_HOME": str(tmp_path / "disk/home")}
        done = subprocess.run(
            command, cwd=project.root, env=os.environ | places, capture_output=True, text=True
        )
        assert done.returncode == 0 and "after\nbefore\n" in done.stdout, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


def test_a_disk_filled_through_the_mount_is_freed_through_it(on_small_disk, tmp_path):
    (tmp_path / "noise").write_bytes(random.randbytes(64 << 20))
    output = on_small_disk(f"""
        for free in 'rm big.log' 'truncate -s 0 big.log' 'rm big.log'; do
            cat {tmp_path}/noise > big.log && exit 1
            sync big.log; test $(stat -c %s big.log) -gt 10000000
            dd if=big.log iflag=nocache count=0 status=none
            cmp -n $(stat -c %s big.log) big.log {tmp_path}/noise
            $free
        done
    """)
    assert output.count("No space left on device") == 3


def test_a_disk_filled_by_others_refuses_writers_until_there_is_space(on_small_disk):
    output = on_small_disk("""
        cat /dev/zero > $DISK/other 2> /dev/null || true
        (echo refused >> b.txt) && exit 1
        cat dir/one.txt; rm dir/sub/two.txt
        rm $DISK/other
        until sync . && echo x > dir/new; do sleep 0.1; done; test ! -e dir/sub/two.txt
    """)
    assert "No space left on device" in output and "one\n" in output


def test_a_full_disk_gets_back_the_space_of_segments(on_small_disk, tmp_path):
    (tmp_path / "noise").write_bytes(random.randbytes(12 << 20))
    on_small_disk(f"""
        until test -n "$(ls $DISK/home/stores/*/segments)"; do cp {tmp_path}/noise big.log; sync .; done
        cat /dev/zero > $DISK/other 2> /dev/null || true
        dd if=big.log iflag=nocache count=0 status=none; cmp big.log {tmp_path}/noise
        rm big.log; truncate -s -6M $DISK/other
        until sync .; do sleep 0.1; done
        timeout 30 sh -c 'while test -n "$(ls $DISK/home/stores/*/segments)"; do sleep 0.1; done'
        rm $DISK/other
    """)


def damage(project, table, condition, *values):
    project.expects_damage = True
    project.repo.store.db.run(f"UPDATE {table} SET data = zeroblob(length(data)) WHERE {condition}", *values)


def assert_fails(action):
    with pytest.raises(OSError) as raised:
        action()
    assert raised.value.errno == errno.EIO


def test_a_damaged_object_gives_an_error_and_never_wrong_bytes(project):
    large = random.randbytes(3 * CHUNK)
    project.write({"large": large})
    mount = project.mount()
    tree = project.repo.store.trees.find(checkpoints(project)[-1].tree, b"dir/sub").id
    for id in (object_id(b"b\n"), object_id(large[CHUNK : 2 * CHUNK]), tree):
        damage(project, "objects", BY_ID, id)
    remount(project)
    assert_fails((mount / "b.txt").read_bytes)
    assert_fails(lambda: os.listdir(mount / "dir/sub"))
    with open(mount / "large", "r+b", buffering=0) as file:
        assert_fails(lambda: os.pread(file.fileno(), 1, CHUNK))
        assert_fails(lambda: os.pwrite(file.fileno(), b"x" * 8192, CHUNK + 4096))
        assert os.pread(file.fileno(), 100, 0) == large[:100]
        os.pwrite(file.fileno(), b"end", 3 * CHUNK)
    (mount / "a.txt").write_text("work goes on")
    api.checkpoint(project.repo, "work")
    api.check(project.repo, repair=True)
    assert read_cold(mount / "large") == large + b"end" and read_cold(mount / "b.txt") == b"b\n"
    assert os.listdir(mount / "dir/sub") == ["two.txt"]


def test_a_damaged_file_is_healed_by_writing_it_again(project):
    mount = project.mount()
    damage(project, "objects", BY_ID, object_id(b"b\n"))
    assert_fails((mount / "b.txt").read_bytes)
    shell("git show HEAD:b.txt > b.txt; sync b.txt", mount)
    assert (remount(project) / "b.txt").read_text() == "b\n"


def test_a_damaged_block_costs_only_its_own_file(project):
    project.write({".gitignore": "*.log"})
    mount = project.mount()
    shell("echo precious > x.log; sync x.log", mount)
    damage(project, "blocks", "true")
    assert_fails(lambda: read_cold(mount / "x.log"))
    shell("mv x.log captured; echo fine > b.txt; sync b.txt", mount)
    remount(project)
    assert_fails((mount / "captured").read_bytes)
    assert (mount / "b.txt").read_text() == "fine\n"
    with pytest.raises(Damaged) as raised:
        api.check(project.repo)
    assert "captured" in str(raised.value.details)
