"""What each system call does to a layer. Failures are `OSError`; the kernel has checked permissions."""

from __future__ import annotations

import errno
import os
import stat
from typing import NamedTuple

from overtrace.overlayfs.layer import clock
from overtrace.overlayfs.layer.content import Bytes, Content
from overtrace.overlayfs.layer.dependencies import GIT_FOLDER
from overtrace.overlayfs.layer.namespace import Layer
from overtrace.overlayfs.layer.nodes import OWNER, File, Folder, Node, failure
from overtrace.overlayfs.record.recorder import Recorder

NAME_MAX = 255
RENAME_NOREPLACE, RENAME_EXCHANGE = 1, 2
# As a time to set. No file can have it.
NOW = 1 << 100
# What one request copies at most, so that others get through. The caller asks again for the rest.
_LARGEST_COPY = 2 << 20


class Attributes(NamedTuple):
    """Those to set."""

    size: int | None = None
    mode: int | None = None
    uid: int | None = None
    gid: int | None = None
    atime: int | None = None
    mtime: int | None = None


class Filesystem:
    """The kernel's idea of a name can be a moment behind a restore, so each call checks for itself."""

    def __init__(self, layer: Layer, content: Content, recorder: Recorder) -> None:
        self.layer = layer
        self.content = content
        self.recorder = recorder
        self.uid, self.gid = os.getuid(), os.getgid()

    def file(self, inode: int) -> File:
        node = self.layer.nodes[inode]
        if not isinstance(node, File):
            raise failure(errno.EISDIR)
        return node

    def lookup(self, parent: int, name: bytes) -> Node | None:
        if len(name) > NAME_MAX:
            raise failure(errno.ENAMETOOLONG)
        return self.layer.children_in_steps(self.layer.folder(parent)).get(name)

    def create(
        self,
        thread: int,
        owner: tuple[int, int],
        parent: int,
        name: bytes,
        mode: int,
        rdev: int = 0,
        target: bytes = b"",
    ) -> Node:
        layer, now = self.layer, clock.now()
        folder = self._lacking(parent, name)
        inode = layer.new_inode()
        node = Folder(inode, mode, now) if stat.S_ISDIR(mode) else File(inode, mode, 0, now)
        node.uid = OWNER if owner[0] == self.uid else owner[0]
        node.gid = OWNER if owner[1] == self.gid else owner[1]
        if folder.mode & stat.S_ISGID:
            node.gid = folder.gid
            node.mode |= stat.S_ISGID if stat.S_ISDIR(mode) else 0
        self.recorder.before_change(thread, folder, name, node)
        layer.add(node)
        layer.link(folder, name, node, now)
        if isinstance(node, File):
            node.rdev = rdev
            self.recorder.created(name, node)
            if target:
                self.content.write(node, 0, target)
        return node

    def link(self, thread: int, inode: int, parent: int, name: bytes) -> Node:
        node, folder = self.file(inode), self._lacking(parent, name)
        self.content.copy_up(node)
        self.recorder.before_change(thread, folder, name, node)
        self.layer.changed(node)  # while its one link is still the one that the tree has
        self.layer.link(folder, name, node, clock.now())
        return node

    def remove(self, thread: int, parent: int, name: bytes, is_folder: bool) -> None:
        folder, node = self._existing(parent, name)
        self._check_removable(folder, name, node, is_folder)
        self.recorder.before_change(thread, folder, name, node)
        self.recorder.before_loss(node)
        self.layer.release(self.layer.unlink(folder, name, clock.now()))

    def rename(
        self, thread: int, parent: int, name: bytes, new_parent: int, new_name: bytes, flags: int
    ) -> None:
        if flags not in (0, RENAME_NOREPLACE, RENAME_EXCHANGE):
            raise failure(errno.EINVAL)
        layer, recorder = self.layer, self.recorder
        folder, node = self._existing(parent, name)
        to, other = self._living(new_parent), self.lookup(new_parent, new_name)
        if other is node:
            return
        if other and flags == RENAME_NOREPLACE:
            raise failure(errno.EEXIST)
        if flags == RENAME_EXCHANGE:
            self._prepare_move(self._existing(new_parent, new_name)[1], folder)
        elif other:
            self._check_removable(to, new_name, other, type(node) is Folder)
        self._prepare_move(node, to)
        recorder.before_change(thread, folder, name, node)
        recorder.before_change(thread, to, new_name, node)
        recorder.before_move(folder, name, node, to, new_name)
        if other:
            recorder.before_loss(other, replacement=node)
        now = clock.now()
        layer.unlink(folder, name, now)
        if other and flags == RENAME_EXCHANGE:
            layer.link(folder, name, layer.unlink(to, new_name, now), now)
        elif other:
            layer.release(layer.unlink(to, new_name, now))
        layer.link(to, new_name, node, now)

    def write(self, thread: int, inode: int, offset: int, data: Bytes) -> None:
        node = self.file(inode)
        self.recorder.before_write(thread, node, offset)
        self.content.write(node, offset, data)
        node.mtime = node.ctime = clock.now()

    def append_offset(self, inode: int, offset: int) -> int:
        """Where an append belongs. The kernel puts it at the size that it last heard, without asking."""
        if inode not in self.layer.resized:
            return offset
        end = self.file(inode).size
        if offset != end:
            self.layer.outdated.append((inode, b""))  # it has cached these bytes in the wrong place
        else:
            self.layer.resized.remove(inode)
        return end

    def copy(self, thread: int, source: int, start: int, target: int, offset: int, size: int) -> int:
        """Returns how much was copied."""
        pieces = self.content.read(self.file(source), start, min(size, _LARGEST_COPY))
        data = pieces[0] if len(pieces) == 1 else b"".join(pieces)
        if data:
            self.write(thread, target, offset, data)
        return len(data)

    def allocate(self, thread: int, inode: int, end: int) -> None:
        """Space is not reserved, so this only makes a file longer."""
        if end > self.file(inode).size:
            self.set_attributes(thread, inode, Attributes(size=end))

    def set_attributes(self, thread: int, inode: int, new: Attributes) -> Node:
        node, now = self.layer.nodes[inode], clock.now()
        if _is_git_folder(node):
            return node
        if new.size is not None and new.size != node.size:
            file = self.file(inode)
            self.recorder.before_write(thread, file, min(new.size, file.size))
            if new.size < file.size:
                self.recorder.before_loss(file)
            self.content.resize(file, new.size)
        elif isinstance(node, File):
            if node.borrowed and node.borrowed.is_pointer:
                return node  # it stays as it is, but `chmod -R` should not fail for that
            self.content.copy_up(node)
        if new.size is not None:
            node.mtime = now
        if new.mode is not None and stat.S_IMODE(new.mode) != stat.S_IMODE(node.mode):
            self.recorder.before_node_change(thread, node)
            node.mode = stat.S_IFMT(node.mode) | stat.S_IMODE(new.mode)
            for folder, name in node.links:
                self.layer.touch(folder, name)
        if new.uid is not None:
            node.uid = OWNER if new.uid == self.uid else new.uid
        if new.gid is not None:
            node.gid = OWNER if new.gid == self.gid else new.gid
        if new.atime is not None:
            node.atime = now if new.atime == NOW else _storable(new.atime)
        if new.mtime is not None:
            node.mtime = now if new.mtime == NOW else _storable(new.mtime)
        node.ctime = now
        self.layer.changed(node)
        return node

    def _living(self, inode: int) -> Folder:
        folder = self.layer.folder(inode)
        if not folder.links and folder is not self.layer.root:
            raise failure(errno.ENOENT)
        if _is_git_folder(folder):
            raise failure(errno.EROFS)
        return folder

    def _lacking(self, parent: int, name: bytes) -> Folder:
        if self.lookup(parent, name):
            raise failure(errno.EEXIST)
        return self._living(parent)

    def _existing(self, parent: int, name: bytes) -> tuple[Folder, Node]:
        folder = self._living(parent)
        node = self.layer.children(folder).get(name)
        if node is None:
            raise failure(errno.ENOENT)
        return folder, node

    def _check_removable(self, folder: Folder, name: bytes, node: Node, is_folder: bool) -> None:
        if isinstance(node, Folder):
            if not is_folder:
                raise failure(errno.EISDIR)
            if self.layer.children(node):
                raise failure(errno.ENOTEMPTY)
        elif is_folder:
            raise failure(errno.ENOTDIR)
        elif name == b".git" and folder is self.layer.root and not node.is_own:
            raise failure(errno.EPERM)

    def _prepare_move(self, node: Node, to: Folder) -> None:
        if isinstance(node, File):
            self.content.copy_up(node)
        if _is_git_folder(node):
            raise failure(errno.EPERM)
        while isinstance(node, Folder) and to.links:
            if to is node:
                raise failure(errno.EINVAL)
            to = to.links[0][0]


def _is_git_folder(node: Node) -> bool:
    return type(node) is Folder and node.source == GIT_FOLDER


def _storable(nanoseconds: int) -> int:
    """Like a disk, clamp a time that the format cannot hold: before 1677 or after 2262."""
    return max(-(2**63), min(nanoseconds, 2**63 - 1))
