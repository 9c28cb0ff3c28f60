"""Requests as the kernel encodes them, answered without a mount."""

import errno
import mmap
import os
import stat
import struct

import pytest

from overtrace import api
from overtrace.overlayfs.fuse import protocol
from overtrace.overlayfs.fuse.device import MAX_WRITE
from overtrace.overlayfs.fuse.file_events import Replay
from overtrace.overlayfs.fuse.filesystem import Filesystem
from overtrace.overlayfs.fuse.handlers import Handlers
from overtrace.overlayfs.layer.dependencies import Dependencies
from overtrace.overlayfs.layer.nodes import ROOT
from overtrace.overlayfs.layer.tables import start_layer
from overtrace.overlayfs.mount.requests import Operations
from overtrace.store.content.trees import FILE
from support.recorded import newest, versions


class Kernel:
    """Stands in for the device and the pacer too. Its layouts are written out, to check `protocol`."""

    def __init__(self, project):
        api.fork(project.repo, "worktree", "work")
        self.project, self.parked, self.syncs = project, [], []
        self.admits, self.mapped_writes = True, 0
        store, trace = project.repo.store, project.repo.trace("work")
        start_layer(store, trace, store.traces.head(trace).tree, None)
        self.load()

    def load(self):
        repo = self.project.repo
        dependencies = Dependencies(repo.store, repo.trace("work"), repo.worktree)
        dependencies.reset({}, None)
        self.operations = loaded = Operations(repo.store, repo.trace("work"), dependencies)
        filesystem = Filesystem(loaded.layer, loaded.content, loaded.recorder)
        self.handlers = Handlers(filesystem, Replay(filesystem), self, self)

    def admit(self, frees_space, is_mapped):
        return self.admits

    def park(self, request, waiting=None):
        self.parked.append(bytes(request))

    def defer(self, request):
        return 1

    def sync(self, request):
        self.syncs.append(request)

    def ask(self, opcode, inode, body=b""):
        header = struct.pack("=IIQQIII4x", 40 + len(body), opcode, 1, inode, os.getuid(), os.getgid(), 0)
        reply = self.handlers.answer(opcode, inode, 0, memoryview(header + body))
        return b"".join(reply) if isinstance(reply, list) else reply

    def find(self, path):
        inode = ROOT
        for name in path.split("/"):
            (inode,) = struct.unpack_from("=Q", self.ask(protocol.LOOKUP, inode, name.encode() + b"\0"))
        return inode

    def create(self, name, parent=ROOT):
        reply = self.ask(protocol.MKNOD, parent, struct.pack("=II8x", FILE, 0) + name + b"\0")
        return reply if isinstance(reply, int) else struct.unpack_from("=Q", reply)[0]

    def write(self, inode, offset, data, flags=0):
        return self.ask(protocol.WRITE, inode, struct.pack("=8xQI4x8xI4x", offset, len(data), flags) + data)

    def read(self, inode, offset=0, size=4096):
        return self.ask(protocol.READ, inode, struct.pack("=8xQI20x", offset, size))

    def set(self, inode, valid, size=0, seconds=0, nanoseconds=0):
        return self.ask(
            protocol.SETATTR, inode, struct.pack("=I12xQ16xq12xI24x", valid, size, seconds, nanoseconds)
        )

    def stat(self, inode):
        size, seconds, nanoseconds, mode, links = struct.unpack_from(
            "=24xQ16xq12xI4xII", self.ask(protocol.GETATTR, inode)
        )
        return {"size": size, "mtime": seconds * 10**9 + nanoseconds, "mode": mode, "links": links}

    def list(self, inode, space=4096):
        names, position = [], 0
        while reply := self.ask(protocol.READDIRPLUS, inode, struct.pack("=8xQI20x", position, space)):
            assert len(reply) <= space
            while reply:
                position, length = struct.unpack_from("=136xQI", reply)
                names.append(reply[152 : 152 + length])
                reply = reply[152 + (length + 7) // 8 * 8 :]
        return names


@pytest.fixture
def kernel(project):
    return Kernel(project)


@pytest.mark.parametrize("page", [4096, 16384, 65536])
def test_the_largest_request_fits_the_buffer_with_any_page_size(kernel, monkeypatch, page):
    monkeypatch.setattr(mmap, "PAGESIZE", page)
    reply = kernel.ask(protocol.INIT, 0, struct.pack("=IIII48x", 7, 45, 1 << 17, 0xFFFFFFFF))
    flags, max_write, pages = struct.unpack("=12xI4xI4xH34x", reply)
    assert max_write == pages * page == MAX_WRITE
    writeback_cache, atomic_truncate, auto_invalidate = 1 << 16, 1 << 3, 1 << 12
    assert not flags & (writeback_cache | atomic_truncate | auto_invalidate)


def test_every_request_is_answered_even_if_unknown_or_cut_short(kernel):
    unanswered = [opcode for opcode in range(1, 100) if kernel.ask(opcode, ROOT) is None]
    assert unanswered == [protocol.FSYNC, protocol.FSYNCDIR, protocol.BATCH_FORGET]
    assert len(kernel.syncs) == 2
    statx = 52
    assert kernel.ask(statx, ROOT, bytes(24)) == errno.ENOSYS


def test_written_files_are_recorded_and_loaded_again(kernel, project):
    new = kernel.create(b"new", kernel.find("dir"))
    kernel.write(new, 2, b"abc")
    assert kernel.ask(protocol.RENAME, ROOT, struct.pack("=Q", ROOT) + b"b.txt\0c.txt\0") == 0
    kernel.operations.cut_and_save()
    assert newest(project).items() >= {("dir/new", b"\0\0abc"), ("c.txt", b"b\n")}
    kernel.load()
    assert (kernel.find("dir/new"), kernel.read(new), kernel.find("b.txt")) == (new, b"\0\0abc", 0)


def test_a_version_is_cut_before_it_is_truncated(kernel, project):
    file = kernel.find("b.txt")
    for content in (b"one", b"two"):
        kernel.set(file, protocol.FATTR_SIZE)
        kernel.write(file, 0, content)
    kernel.operations.cut_and_save()
    assert versions(project, "b.txt") == [b"b\n", b"one", b"two"]


def test_errors_are_those_of_a_disk(kernel):
    assert kernel.create(b"b.txt") == errno.EEXIST
    assert kernel.create(b"x" * 256) == errno.ENAMETOOLONG
    assert kernel.create(b"x", kernel.find("b.txt")) == errno.ENOTDIR
    assert kernel.ask(protocol.RMDIR, ROOT, b"dir\0") == errno.ENOTEMPTY
    assert kernel.ask(protocol.UNLINK, ROOT, b"dir\0") == errno.EISDIR
    assert kernel.ask(protocol.UNLINK, ROOT, b"absent\0") == errno.ENOENT
    assert kernel.write(kernel.find("b.txt"), 1 << 50, b"x") == errno.EFBIG


def test_a_listing_comes_whole_in_replies_of_any_size(kernel):
    names = [b"n" * length for length in range(1, 60)]
    for name in names:
        kernel.create(name, kernel.find("dir/sub"))
    for space in (600, 4096, 1 << 17):
        assert kernel.list(kernel.find("dir/sub"), space) == [b".", b"..", b"two.txt", *names]


def test_a_removed_file_lives_until_the_kernel_forgets_it(kernel):
    file = kernel.find("b.txt")
    kernel.list(ROOT)
    kernel.ask(protocol.UNLINK, ROOT, b"b.txt\0")
    kernel.ask(protocol.FORGET, file, struct.pack("=Q", 1))
    assert kernel.read(file) == b"b\n" and kernel.stat(file)["links"] == 0
    kernel.ask(protocol.BATCH_FORGET, 0, struct.pack("=I4xQQ", 1, file, 1))
    assert file not in kernel.operations.layer.nodes


def test_times_before_1970_are_kept_and_now_is_the_layers_own(kernel):
    file, stamp = kernel.find("a.txt"), kernel.find("b.txt")
    kernel.set(stamp, protocol.FATTR_MTIME, seconds=-5, nanoseconds=7)
    assert kernel.stat(stamp) == {
        "size": 2,
        "mtime": -5 * 10**9 + 7,
        "mode": stat.S_IFREG | 0o644,
        "links": 1,
    }
    kernel.write(file, 0, b"x")
    kernel.set(stamp, protocol.FATTR_MTIME | protocol.FATTR_MTIME_NOW, seconds=1)
    assert kernel.stat(stamp)["mtime"] >= kernel.stat(file)["mtime"]


def test_an_append_at_a_size_that_a_restore_outdated_goes_to_the_end(kernel, project):
    file, store = kernel.find("b.txt"), project.repo.store
    with store.pinned():
        tree = store.trees.edit(kernel.operations.tree, {b"b.txt": store.files.put(b"longer\n", FILE)})
    kernel.operations.adopt(tree.hex(), None)
    kernel.write(file, 2, b"one\n", os.O_APPEND)
    kernel.write(file, 6, b"two\n", os.O_APPEND)
    assert kernel.read(file) == b"longer\none\ntwo\n"
    kernel.write(file, 15, b"3\n", os.O_APPEND)
    kernel.write(file, 0, b"L", os.O_APPEND)  # pwritev2 with RWF_NOAPPEND
    assert kernel.read(file) == b"Longer\none\ntwo\n3\n"


def test_changes_are_parked_while_reads_go_on(kernel):
    kernel.admits = False
    file = kernel.find("b.txt")
    assert kernel.write(file, 0, b"x") is None and len(kernel.parked) == 1
    assert kernel.read(file) == b"b\n"


def test_a_file_can_grow_while_a_reply_still_holds_its_bytes(kernel):
    file = kernel.create(b"new")
    kernel.write(file, 0, b"one")
    held = kernel.handlers.filesystem.content.read(kernel.operations.layer.nodes[file], 0, 3)
    kernel.write(file, 3, b"two")
    kernel.ask(protocol.COPY_FILE_RANGE, file, struct.pack("=8xQQ8xQQ8x", 0, file, 6, 3))
    assert (b"".join(held), kernel.read(file)) == (b"one", b"onetwoone")
