"""FUSE requests, translated for the filesystem. Nothing that goes wrong in one ends the daemon.

Once OPEN is answered with ENOSYS, the kernel stops sending opens and closes and caches folder listings, so a
warm read never leaves it. Requests therefore name inodes, and there are no file handles.
"""

from __future__ import annotations

import errno
import mmap
import os
import stat
from collections.abc import Callable

from overtrace.overlayfs.layer.listing import DOTS, Listing
from overtrace.overlayfs.layer.nodes import ROOT, Later, Node
from overtrace.store.errors import DiskFull
from overtrace.system import log

from . import fsmonitor, protocol
from .backpressure import Pacer
from .device import MAX_WRITE, Device, Reply
from .file_events import Replay
from .filesystem import NAME_MAX, NOW, Attributes, Filesystem
from .prefetch import LIST, LOOK_UP
from .protocol import ATTR_IN_ENTRY, BODY, DIRENT, NUMBER, OWNER, TRANSFER_IN, WRITE_OUT
from .replies import ABSENT, SECOND, describe, entry
from .working_set import WorkingSet

_WANTED = (
    *(protocol.ASYNC_READ, protocol.ASYNC_DIO, protocol.BIG_WRITES, protocol.MAX_PAGES),
    *(protocol.DO_READDIRPLUS, protocol.PARALLEL_DIROPS, protocol.CACHE_SYMLINKS),
)
_REMOVALS = {protocol.UNLINK, protocol.RMDIR}
_CHANGES = {
    *(protocol.MKNOD, protocol.MKDIR, protocol.SYMLINK, protocol.LINK, protocol.RENAME, protocol.RENAME2),
    *(protocol.SETATTR, protocol.WRITE, protocol.FALLOCATE, protocol.COPY_FILE_RANGE, *_REMOVALS),
}
_KEEP_SIZE = 1
_WRITE_DATA = BODY + TRANSFER_IN.size


class Handlers:
    def __init__(self, filesystem: Filesystem, replay: Replay, device: Device, pacer: Pacer) -> None:
        self.filesystem = filesystem
        self.layer = filesystem.layer
        self.device = device
        self.pacer = pacer
        self.replay = replay
        self.working_set = WorkingSet(self.layer.store)
        self._feed = fsmonitor.ChangeFeed(self.layer)
        self._kernel_flags = 0
        # Anything else gets ENOSYS, after which the kernel does without it. That includes CREATE, which would
        # open the file, so new files come through MKNOD.
        self._handlers: dict[int, Callable[[int, int, memoryview], Reply]] = {
            protocol.INIT: self._init,
            protocol.LOOKUP: self._lookup,
            protocol.FORGET: self._forget,
            protocol.BATCH_FORGET: self._batch_forget,
            protocol.GETATTR: self._getattr,
            protocol.SETATTR: self._setattr,
            protocol.READLINK: self._readlink,
            protocol.SYMLINK: self._symlink,
            protocol.MKNOD: self._mknod,
            protocol.MKDIR: self._mkdir,
            protocol.LINK: self._link,
            protocol.UNLINK: self._unlink,
            protocol.RMDIR: self._rmdir,
            protocol.RENAME: self._rename,
            protocol.RENAME2: self._rename2,
            protocol.OPEN: self._open,
            protocol.OPENDIR: self._opendir,
            protocol.READ: self._read,
            protocol.WRITE: self._write,
            protocol.COPY_FILE_RANGE: self._copy_file_range,
            protocol.FALLOCATE: self._fallocate,
            protocol.READDIRPLUS: self._readdirplus,
            protocol.STATFS: self._statfs,
            protocol.FSYNC: self._fsync,
            protocol.FSYNCDIR: self._fsync,
            protocol.IOCTL: lambda *_: errno.ENOTTY,
            **dict.fromkeys((protocol.RELEASE, protocol.RELEASEDIR, protocol.DESTROY), lambda *_: 0),
        }

    def answer(self, opcode: int, inode: int, thread: int, request: memoryview) -> Reply:
        """See `device.Answer`."""
        try:
            if thread == self.replay.thread:
                reply = self.replay.answer(opcode, inode, request)
                if reply is not None:
                    return reply
            if opcode in _CHANGES and not self._admit(opcode, request):
                self.device.park(request)
                return None
            handler = self._handlers.get(opcode)
            return handler(inode, thread, request) if handler else errno.ENOSYS
        except Exception as error:
            return self._refuse(error, request)

    def _admit(self, opcode: int, request: memoryview) -> bool:
        self.working_set.is_in_use = True
        if opcode == protocol.WRITE:
            flags = TRANSFER_IN.unpack_from(request, BODY)[2]
            return self.pacer.admit(False, flags & protocol.WRITE_CACHE > 0)
        if opcode == protocol.SETATTR:
            sets = protocol.SETATTR_IN.unpack_from(request, BODY)[0]
            return self.pacer.admit(sets & protocol.FATTR_SIZE > 0, False)
        return self.pacer.admit(opcode in _REMOVALS, False)

    def _refuse(self, error: Exception, request: memoryview) -> int | None:
        if isinstance(error, Later):
            self.device.park(request, error.waiting)
            self.pacer.resume_soon()
            return None
        if isinstance(error, OSError) and error.errno:
            if error.errno == errno.ESTALE and self.layer.outdated:
                # Until the kernel has forgotten the name, so that a second try succeeds.
                self.device.park(request)
                return None
            return error.errno
        if isinstance(error, DiskFull):
            return errno.ENOSPC
        log.failure("a request failed", error)
        return errno.EIO

    def _init(self, _inode: int, _thread: int, request: memoryview) -> Reply:
        _, _, readahead, self._kernel_flags = protocol.INIT_IN.unpack_from(request, BODY)
        flags, pages = self._kernel_flags & sum(_WANTED), MAX_WRITE // mmap.PAGESIZE
        return protocol.INIT_OUT.pack(
            protocol.MAJOR, protocol.MINOR, readahead, flags, 0, 0, MAX_WRITE, 1, pages
        )

    def _lookup(self, parent: int, thread: int, request: memoryview) -> Reply:
        name = bytes(request[BODY:-1])
        if parent == ROOT and name.startswith(fsmonitor.PREFIX):
            return entry(self._feed.answer(name), is_cached=False)
        node = self.filesystem.lookup(parent, name)
        if (folder := self.layer.nodes[parent]).source is not None:  # type: ignore[attr-defined]
            self.working_set.note(thread, folder, name, 0, LOOK_UP)
        return entry(node) if node else ABSENT

    def _forget(self, inode: int, _thread: int, request: memoryview) -> None:
        self.layer.forget(inode, NUMBER.unpack_from(request, BODY)[0])

    def _batch_forget(self, _inode: int, _thread: int, request: memoryview) -> None:
        for inode, count in protocol.FORGET_ONE.iter_unpack(request[BODY + 8 :]):
            self.layer.forget(inode, count)

    def _getattr(self, inode: int, _thread: int, _request: memoryview) -> Reply:
        return describe(self.layer.nodes[inode])[ATTR_IN_ENTRY:]

    def _setattr(self, inode: int, thread: int, request: memoryview) -> Reply:
        sets, size, atime, mtime, atime_ns, mtime_ns, mode, uid, gid = protocol.SETATTR_IN.unpack_from(
            request, BODY
        )
        # "Now" is read when the request is served, like every other time, and not when it was made.
        atime = NOW if sets & protocol.FATTR_ATIME_NOW else atime * SECOND + atime_ns
        mtime = NOW if sets & protocol.FATTR_MTIME_NOW else mtime * SECOND + mtime_ns
        wanted = Attributes(
            size if sets & protocol.FATTR_SIZE else None,
            mode if sets & protocol.FATTR_MODE else None,
            uid if sets & protocol.FATTR_UID else None,
            gid if sets & protocol.FATTR_GID else None,
            atime if sets & protocol.FATTR_ATIME else None,
            mtime if sets & protocol.FATTR_MTIME else None,
        )
        return describe(self.filesystem.set_attributes(thread, inode, wanted))[ATTR_IN_ENTRY:]

    def _readlink(self, inode: int, _thread: int, _request: memoryview) -> Reply:
        return self.filesystem.content.read_all(self.filesystem.file(inode))

    def _symlink(self, parent: int, thread: int, request: memoryview) -> Reply:
        name, target = bytes(request[BODY:-1]).split(b"\0")
        mode, owner = stat.S_IFLNK | 0o777, OWNER.unpack_from(request)
        return entry(self.filesystem.create(thread, owner, parent, name, mode, target=target))

    def _mknod(self, parent: int, thread: int, request: memoryview) -> Reply:
        mode, rdev = protocol.MKNOD_IN.unpack_from(request, BODY)
        name = bytes(request[BODY + protocol.MKNOD_IN.size : -1])
        return entry(self.filesystem.create(thread, OWNER.unpack_from(request), parent, name, mode, rdev))

    def _mkdir(self, parent: int, thread: int, request: memoryview) -> Reply:
        mode = protocol.MKDIR_IN.unpack_from(request, BODY)[0] | stat.S_IFDIR
        name = bytes(request[BODY + protocol.MKDIR_IN.size : -1])
        return entry(self.filesystem.create(thread, OWNER.unpack_from(request), parent, name, mode))

    def _link(self, parent: int, thread: int, request: memoryview) -> Reply:
        inode, name = NUMBER.unpack_from(request, BODY)[0], bytes(request[BODY + NUMBER.size : -1])
        return entry(self.filesystem.link(thread, inode, parent, name))

    def _unlink(self, parent: int, thread: int, request: memoryview) -> Reply:
        self.filesystem.remove(thread, parent, bytes(request[BODY:-1]), is_folder=False)
        return 0

    def _rmdir(self, parent: int, thread: int, request: memoryview) -> Reply:
        self.filesystem.remove(thread, parent, bytes(request[BODY:-1]), is_folder=True)
        return 0

    def _rename(self, parent: int, thread: int, request: memoryview) -> Reply:
        name, new_name = bytes(request[BODY + NUMBER.size : -1]).split(b"\0")
        self.filesystem.rename(thread, parent, name, NUMBER.unpack_from(request, BODY)[0], new_name, 0)
        return 0

    def _rename2(self, parent: int, thread: int, request: memoryview) -> Reply:
        to, flags = protocol.RENAME2_IN.unpack_from(request, BODY)
        name, new_name = bytes(request[BODY + protocol.RENAME2_IN.size : -1]).split(b"\0")
        self.filesystem.rename(thread, parent, name, to, new_name, flags)
        return 0

    def _open(self, _inode: int, _thread: int, _request: memoryview) -> Reply:
        is_optional = self._kernel_flags & protocol.NO_OPEN_SUPPORT
        return errno.ENOSYS if is_optional else protocol.OPEN_OUT.pack(protocol.FOPEN_KEEP_CACHE)

    def _opendir(self, _inode: int, _thread: int, _request: memoryview) -> Reply:
        return errno.ENOSYS if self._kernel_flags & protocol.NO_OPENDIR_SUPPORT else protocol.OPEN_OUT.pack(0)

    def _read(self, inode: int, thread: int, request: memoryview) -> Reply:
        offset, size, _, _ = TRANSFER_IN.unpack_from(request, BODY)
        file = self.filesystem.file(inode)
        if not file.is_own:
            self.working_set.note(thread, file, b"", offset, min(size, max(1, file.size - offset)))
        return self.filesystem.content.read(file, offset, size)

    def _write(self, inode: int, thread: int, request: memoryview) -> Reply:
        offset, size, flags, open_flags = TRANSFER_IN.unpack_from(request, BODY)
        if flags & protocol.WRITE_CACHE:
            self.device.mapped_writes += 1
        elif open_flags & os.O_APPEND:
            offset = self.filesystem.append_offset(inode, offset)
        self.filesystem.write(thread, inode, offset, request[_WRITE_DATA:])
        return WRITE_OUT.pack(size)

    def _copy_file_range(self, source: int, thread: int, request: memoryview) -> Reply:
        start, target, offset, size = protocol.COPY_FILE_RANGE_IN.unpack_from(request, BODY)
        return WRITE_OUT.pack(self.filesystem.copy(thread, source, start, target, offset, size))

    def _fallocate(self, inode: int, thread: int, request: memoryview) -> Reply:
        offset, length, mode = protocol.FALLOCATE_IN.unpack_from(request, BODY)
        if mode not in (0, _KEEP_SIZE):
            return errno.EOPNOTSUPP
        self.filesystem.allocate(thread, inode, 0 if mode else offset + length)
        return 0

    def _readdirplus(self, inode: int, thread: int, request: memoryview) -> Reply:
        position, space, _, _ = TRANSFER_IN.unpack_from(request, BODY)
        folder = self.layer.folder(inode)
        children = self.layer.children_in_steps(folder)
        listing = folder.listing = folder.listing or Listing()
        if listing.is_stale and position <= DOTS:
            listing.refresh(children)
        pieces = []
        if position < DOTS:
            self.working_set.note(thread, folder, b"", 0, LIST)
            above = folder.links[0][0] if folder.links else folder
            # With no inode, the kernel takes no reference.
            pieces = [ABSENT + _dirent(b".", folder, 1), ABSENT + _dirent(b"..", above, DOTS)][position:]
            space -= sum(map(len, pieces))
        for name, after in listing.after(position):
            if child := children.get(name):
                piece = describe(child) + _dirent(name, child, after)
                space -= len(piece)
                if space < 0:
                    break
                child.lookups += 1
                pieces.append(piece)
        return b"".join(pieces)

    def _statfs(self, _inode: int, _thread: int, _request: memoryview) -> Reply:
        disk = os.statvfs(self.layer.store.folder)
        counts = (disk.f_blocks, disk.f_bfree, disk.f_bavail, disk.f_files, disk.f_ffree)
        return protocol.STATFS_OUT.pack(*counts, disk.f_bsize, NAME_MAX, disk.f_frsize)

    def _fsync(self, _inode: int, _thread: int, request: memoryview) -> None:
        self.pacer.sync(self.device.defer(request))


def _dirent(name: bytes, node: Node, after: int) -> bytes:
    return DIRENT.pack(node.inode, after, len(name), node.mode >> 12) + name + bytes(-len(name) & 7)
