"""FUSE requests, translated for the filesystem. Nothing that goes wrong in one ends the daemon."""

from __future__ import annotations

import copy
import errno
import logging
import os
import stat
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, ParamSpec, TypeVar

import pyfuse3
from pyfuse3 import EntryAttributes, FUSEError, RequestContext

from overtrace.overlayfs.layer.content import Bytes
from overtrace.overlayfs.layer.listing import DOTS, Listing
from overtrace.overlayfs.layer.nodes import ROOT, File, Folder, Later, Node, failure
from overtrace.store.errors import DiskFull

from . import fsmonitor
from .backpressure import Pacer
from .device import NO_OPEN, NO_OPENDIR, Relay
from .filesystem import NAME_MAX, Attributes, Filesystem

log = logging.getLogger(__name__)

# Nothing changes behind the kernel's back: whatever does not come through it is announced to it.
_FOREVER = 10.0**8
_KEEP_SIZE = 1

_P = ParamSpec("_P")
_R = TypeVar("_R")


def _served(handler: Callable[_P, _R]) -> Callable[_P, Coroutine[Any, Any, _R]]:
    async def serve(*arguments: _P.args, **keywords: _P.kwargs) -> _R:
        try:
            return handler(*arguments, **keywords)
        except Exception as error:
            raise Handlers.refusal(arguments[0], error) from None  # type: ignore[arg-type]

    return serve


class Handlers(pyfuse3.Operations):
    supports_dot_lookup = False

    def __init__(self, filesystem: Filesystem, relay: Relay, pacer: Pacer) -> None:
        self.filesystem = filesystem
        self.layer = filesystem.layer
        self.relay = relay
        self.pacer = pacer
        self._feed = fsmonitor.ChangeFeed(self.layer)
        self.admit, self.sync, self.idle = pacer.admit, pacer.sync, pacer.idle
        # Each reply is sent before the next is made, so one object serves for all.
        self._attributes = EntryAttributes()
        self._attributes.entry_timeout = self._attributes.attr_timeout = _FOREVER
        self._absent = EntryAttributes()  # inode 0 lets the kernel remember that a name does not exist
        self._absent.entry_timeout = _FOREVER

    def refusal(self, error: Exception) -> FUSEError:
        if isinstance(error, Later):
            self.relay.park(error.waiting)
            self.pacer.resume_soon()
            return FUSEError(errno.EAGAIN)
        if isinstance(error, OSError) and error.errno:
            if error.errno == errno.ESTALE and self.layer.outdated:
                self.relay.park()  # until the kernel has forgotten the name, so that a second try succeeds
            return FUSEError(error.errno)
        if isinstance(error, DiskFull):
            return FUSEError(errno.ENOSPC)
        log.error("a request failed", exc_info=error)
        return FUSEError(errno.EIO)

    def _describe(self, node: Node) -> EntryAttributes:
        reply: Any = self._attributes
        reply.st_ino = node.inode
        reply.st_mode = node.mode
        reply.st_size = size = node.size
        reply.st_blocks = (size + 4095 >> 12) << 3
        reply.st_uid = self.filesystem.uid if node.uid < 0 else node.uid
        reply.st_gid = self.filesystem.gid if node.gid < 0 else node.gid
        reply.st_atime_ns = node.atime
        reply.st_mtime_ns = node.mtime
        reply.st_ctime_ns = node.ctime
        if type(node) is File:
            reply.st_nlink = len(node.links)
            reply.st_rdev = node.rdev
        else:
            reply.st_nlink = self._folder_links(node)  # type: ignore[arg-type]
            reply.st_rdev = 0
        return self._attributes

    def _folder_links(self, folder: Folder) -> int:
        if not folder.links and folder is not self.layer.root:
            return 0
        # Counting would mean reading a folder that nobody has listed. 1 means "unknown", as on btrfs.
        return 1 if folder.beneath or folder.source is not None else 2 + folder.subfolders

    def _entry(self, node: Node) -> EntryAttributes:
        node.lookups += 1
        return self._describe(node)

    @_served
    def lookup(self, parent: int, name: bytes, _: RequestContext) -> EntryAttributes:
        if parent == ROOT and name.startswith(fsmonitor.PREFIX):
            self._entry(self._feed.answer(name))
            fleeting = copy.copy(self._attributes)
            fleeting.entry_timeout = 0
            return fleeting
        node = self.filesystem.lookup(parent, name)
        return self._entry(node) if node else self._absent

    async def forget(self, inode_list: Sequence[tuple[int, int]]) -> None:
        for inode, count in inode_list:
            if node := self.layer.nodes.get(inode):
                node.lookups -= count
                self.layer.release(node)

    @_served
    def getattr(self, inode: int, _: RequestContext) -> EntryAttributes:
        return self._describe(self.layer.nodes[inode])

    @_served
    def setattr(
        self,
        inode: int,
        new: EntryAttributes,
        fields: pyfuse3.SetattrFields,
        _: object,
        caller: RequestContext,
    ) -> EntryAttributes:
        wanted = Attributes(
            new.st_size if fields.update_size else None,
            new.st_mode if fields.update_mode else None,
            new.st_uid if fields.update_uid else None,
            new.st_gid if fields.update_gid else None,
            new.st_atime_ns if fields.update_atime else None,
            new.st_mtime_ns if fields.update_mtime else None,
        )
        return self._describe(self.filesystem.set_attributes(caller.pid, inode, wanted))

    @_served
    def readlink(self, inode: int, _: RequestContext) -> bytes:
        return self.filesystem.content.read_all(self.filesystem.file(inode))

    @_served
    def mknod(
        self, parent: int, name: bytes, mode: int, rdev: int, caller: RequestContext
    ) -> EntryAttributes:
        """New files come this way too: `create` is left out, since it would open them."""
        return self._entry(self.filesystem.create(caller, parent, name, mode, rdev))

    @_served
    def mkdir(self, parent: int, name: bytes, mode: int, caller: RequestContext) -> EntryAttributes:
        return self._entry(self.filesystem.create(caller, parent, name, mode))

    @_served
    def symlink(self, parent: int, name: bytes, target: bytes, caller: RequestContext) -> EntryAttributes:
        return self._entry(self.filesystem.create(caller, parent, name, stat.S_IFLNK | 0o777, target=target))

    @_served
    def link(self, inode: int, parent: int, name: bytes, caller: RequestContext) -> EntryAttributes:
        return self._entry(self.filesystem.link(caller, inode, parent, name))

    @_served
    def unlink(self, parent: int, name: bytes, caller: RequestContext) -> None:
        self.filesystem.remove(caller, parent, name, is_folder=False)

    @_served
    def rmdir(self, parent: int, name: bytes, caller: RequestContext) -> None:
        self.filesystem.remove(caller, parent, name, is_folder=True)

    @_served
    def rename(
        self, parent: int, name: bytes, to: int, new_name: bytes, flags: int, caller: RequestContext
    ) -> None:
        self.filesystem.rename(caller, parent, name, to, new_name, flags)

    @_served
    def open(self, inode: int, _flags: int, _: RequestContext) -> pyfuse3.FileInfo:
        if self.relay.kernel_flags & NO_OPEN:
            raise failure(errno.ENOSYS)
        return pyfuse3.FileInfo(fh=pyfuse3.FileHandleT(inode), keep_cache=True)

    @_served
    def opendir(self, inode: int, _: RequestContext) -> Any:
        if self.relay.kernel_flags & NO_OPENDIR:
            raise failure(errno.ENOSYS)
        return inode

    @_served
    def readdir(self, inode: int, position: int, token: pyfuse3.ReaddirToken) -> None:
        folder = self.layer.folder(inode)
        children = self.layer.children_in_turns(folder)
        listing = folder.listing = folder.listing or Listing()
        if listing.is_stale and position <= DOTS:
            listing.refresh(children)
        add: Any = pyfuse3.readdir_reply
        describe = self._describe
        if position < 1:
            add(token, b".", describe(folder), 1)
        if position < DOTS:
            add(token, b"..", describe(folder.links[0][0] if folder.links else folder), DOTS)
        for name, after in listing.after(position):
            if node := children.get(name):
                if not add(token, name, describe(node), after):
                    return
                node.lookups += 1

    @_served
    def statfs(self, _: RequestContext) -> pyfuse3.StatvfsData:
        disk = os.statvfs(self.layer.store.folder)
        reply = pyfuse3.StatvfsData()
        for field in ("bsize", "frsize", "blocks", "bfree", "bavail", "files", "ffree", "favail"):
            setattr(reply, f"f_{field}", getattr(disk, f"f_{field}"))
        reply.f_namemax = NAME_MAX
        return reply

    def read_file(self, inode: int, offset: int, size: int) -> Sequence[Bytes]:
        try:
            return self.filesystem.content.read(self.filesystem.file(inode), offset, size)
        except Exception as error:
            raise self.refusal(error) from None

    def write_file(self, thread: int, inode: int, offset: int, data: memoryview) -> None:
        try:
            self.filesystem.write(thread, inode, offset, data)
        except Exception as error:
            raise self.refusal(error) from None

    def allocate(self, thread: int, inode: int, end: int, mode: int) -> None:
        if mode not in (0, _KEEP_SIZE):
            raise FUSEError(errno.EOPNOTSUPP)
        try:
            self.filesystem.allocate(thread, inode, 0 if mode else end)
        except Exception as error:
            raise self.refusal(error) from None
