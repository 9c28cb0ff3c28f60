"""Large content in files beside the database."""

import os
import random
import signal
from contextlib import suppress

import pytest

from overtrace import api
from overtrace.store.content.files import CHUNK
from overtrace.store.errors import Damaged
from overtrace.store.gc.sweep import sweep
from overtrace.store.store import Store
from support.durability import daemon_pid, read_cold, remount, sync
from support.recorded import newest


def pieces(count):
    return [random.Random(seed).randbytes(CHUNK) for seed in range(count)]


def put(store, contents):
    with store.segments.writing(), store.pinned():
        return [store.objects.put(data) for data in contents]


def on_disk(store):
    return b"".join(path.read_bytes() for path in store.folder.glob("segments/*"))


def test_large_objects_are_written_once_and_serve_as_bases(store):
    large = pieces(3)
    ids = put(store, [*large, b"small"])
    assert store.db.value("SELECT sum(length(data)) FROM objects") < 100
    with store.pinned():
        edited = store.objects.put(large[0][:-1] + b"!", like=ids[0])
    with Store(store.folder) as other:
        assert list(map(other.objects.get, [*ids, edited])) == [*large, b"small", large[0][:-1] + b"!"]
        assert other.objects.packed(edited)[2] == ids[0] and len(other.objects.packed(ids[1])[0]) > CHUNK


@pytest.mark.parametrize("how", ["remove", "rewrite"])
def test_only_the_bytes_of_rows_that_have_gone_are_erased(store, how):
    large = pieces(3)
    ids = put(store, large)
    store.objects.remove([ids[1]]) if how == "remove" else store.objects.rewrite(large[1])
    store.segments.reclaim()
    assert [data[:99] in on_disk(store) or data[-99:] in on_disk(store) for data in large] == [
        True,
        False,
        True,
    ]
    assert [store.objects.load(id) for id in ids[::2]] == large[::2]
    sweep(store, lambda _: ())
    assert not os.listdir(store.segments.folder) and not store.db.rows("SELECT * FROM extents")


def test_a_segment_is_left_alone_while_it_is_written_and_goes_if_its_writer_fails(store):
    with pytest.raises(ZeroDivisionError), store.segments.writing(), store.pinned():
        store.objects.put(pieces(1)[0])
        with Store(store.folder) as other:
            other.segments.reclaim_all()
        assert len(on_disk(store)) > CHUNK
        raise ZeroDivisionError
    assert not on_disk(store)
    (store.segments.folder / f"{7:016x}").write_text("left by a kill")
    store.segments.reclaim_all()
    assert not on_disk(store)


def test_no_row_is_committed_before_its_bytes_are_synced(store, monkeypatch):
    rows_at_sync = []
    with Store(store.folder) as other:
        monkeypatch.setattr(os, "fdatasync", lambda _: rows_at_sync.append(other.segments.size()))
        put(store, pieces(2))
        assert rows_at_sync == [0] and other.segments.size() > 2 * CHUNK


@pytest.mark.parametrize("harm", [os.unlink, lambda path: os.truncate(path, 1000)])
def test_a_damaged_segment_gives_an_error(store, harm):
    [id] = put(store, pieces(1))
    harm(*store.folder.glob("segments/*"))
    with pytest.raises(Damaged):
        store.objects.load(id)


@pytest.mark.parametrize("name", ["captured", "ignored.log"])
def test_what_a_mount_writes_in_bulk_is_read_back_and_erased(project, name):
    project.write({".gitignore": "*.log"})
    mount, store, data = project.mount(), project.repo.store, b""
    while not store.segments.size():  # on a busy machine, a batch can be too small
        data += (more := random.randbytes(8 << 20))
        with open(mount / name, "ab") as file:
            file.write(more)
        sync(mount)
    assert read_cold(remount(project) / name) == data
    if name == "captured":
        assert newest(project)[name] == data
        api.unmount(project.repo, "work")
        api.redact(project.repo, [name])
    else:
        (mount / name).unlink()
        remount(project)
        api.gc(project.repo)
    assert not on_disk(store)


@pytest.mark.parametrize("name", ["captured", "ignored.log"])
def test_a_kill_during_a_bulk_write_leaves_a_prefix_with_all_that_was_synced(project, name):
    project.write({".gitignore": "*.log"})
    mount, data, pid = project.mount(), random.randbytes(24 << 20), daemon_pid(project)
    with suppress(OSError), open(mount / name, "wb", buffering=0) as file:
        file.write(data[: 8 << 20])
        os.fsync(file.fileno())
        file.write(data[8 << 20 :])
        os.kill(pid, signal.SIGKILL)
    kept = (project.mount() / name).read_bytes()
    api.gc(project.repo)
    assert len(kept) >= 8 << 20 and data.startswith(kept) and read_cold(mount / name) == kept
