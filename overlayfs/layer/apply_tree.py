"""Make a layer show another tree, touching only the paths that differ."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator

from overtrace.overlayfs.record.capture import Capture
from overtrace.store.content.trees import EMPTY, FOLDER, Entry, Tree
from overtrace.store.errors import Refused

from . import clock
from .content import Content
from .namespace import Layer
from .nodes import CHANGED, CREATED, File, Folder, Node, path_of

_Step = tuple[Folder, bytes, Node | None, Entry | None, Entry | None]


class Adopter:
    """The layer must be cut and saved. Uncaptured files stay, with the folders that hold them."""

    def __init__(self, layer: Layer, content: Content, capture: Capture) -> None:
        self.layer = layer
        self.content = content
        self.capture = capture

    def check(self, old: bytes, new: bytes) -> None:
        """Refuse if the new tree needs a path that an uncaptured file has."""
        in_the_way = [
            os.fsdecode(path_of(folder, name))
            for folder, name, node, before, after in self._steps(old, new)
            if node and after and not _merges(node, after) and self._has_uncaptured(node, before)
        ]
        if in_the_way:
            raise Refused(
                "that would overwrite files that no checkpoint holds",
                "move or remove them in the trace, then try again",
                paths=sorted(in_the_way),
            )

    def adopt(self, old: bytes, new: bytes) -> None:
        layer, now = self.layer, clock.now()
        merged: list[tuple[Folder, Entry | None]] = [(layer.root, Entry(FOLDER, 0, new))]
        for folder, name, node, _, after in list(self._steps(old, new)):
            if isinstance(node, Folder) and (after is None or after.is_folder):
                merged.append((node, after))
                if after and after.mode != node.mode:
                    node.mode, node.ctime = after.mode, now
                    layer.announce(CHANGED, folder, name, node)
            elif after and isinstance(node, File) and _keeps_inode(node, after):
                # The same inode, so that a program which has the file open sees the change.
                self.content.replace(node, after)
                node.mtime = node.ctime = now
                layer.outdated.append((node.inode, b""))
                layer.resized.add(node.inode)
                layer.announce(CHANGED, folder, name, node)
            else:
                self.put(folder, name, after, now)
        for folder, entry in reversed(merged):
            if entry is None and all(self._is_submodule_pointer(folder, n) for n in layer.children(folder)):
                self.put(*folder.links[0], None, now)
                continue
            folder.version, folder.recorded, folder.scope = entry, None, None
            layer.changed(folder)
            layer.outdated.append((folder.inode, b""))
        for folder, _ in merged:  # last, since each removal above has queued them again
            folder.touched, folder.is_queued = set(), False
        layer.rules_epoch += 1

    def put(self, folder: Folder, name: bytes, entry: Entry | None, now: int) -> None:
        """Replace whatever has the name, with all that is under it."""
        layer = self.layer
        stack = [(folder, name)] if name in layer.children(folder) else []
        if stack:
            layer.announce_removal(folder, name, layer.children(folder)[name])
        while stack:
            parent, inner = stack.pop()
            node = layer.unlink(parent, inner, now)
            layer.outdated += [(parent.inode, inner), (node.inode, b"")]
            if isinstance(node, Folder):
                stack += [
                    (node, each) for each in (layer.children(node) if node.is_own else node.children or ())
                ]
            layer.release(node)
        if entry:
            node = layer.node_for(folder, name, entry)
            layer.add(node)
            layer.link(folder, name, node, now)
            layer.outdated.append((folder.inode, name))
            layer.announce(CREATED, folder, name, node)

    def _steps(self, old: bytes, new: bytes) -> Iterator[_Step]:
        """Each name that differs, with the node that has it. A folder comes before its content."""
        stack = [(self.layer.root, old, new)]
        while stack:
            folder, old, new = stack.pop()
            children = self.layer.children(folder)
            was, becomes = self._tree(old), self._tree(new)
            for name in {name for name, _ in was.items() ^ becomes.items()}:
                node, before, after = children.get(name), was.get(name), becomes.get(name)
                yield folder, name, node, before, after
                if isinstance(node, Folder) and (after is None or after.is_folder):
                    inner = before.id if before and before.is_folder else EMPTY
                    stack.append((node, inner, after.id if after else EMPTY))

    def _has_uncaptured(self, node: Node, before: Entry | None) -> bool:
        if before is None:
            return True
        stack = [node]
        while stack:
            if isinstance(folder := stack.pop(), Folder):
                own = {name: child for name, child in folder.own.items() if child}
                if own.keys() - self.capture.recorded(folder):
                    return True
                stack += own.values()
        return False

    def _is_submodule_pointer(self, folder: Folder, name: bytes) -> bool:
        """It goes with the submodule's files, and is made again when they come back."""
        return name == b".git" and b"/modules/" in self.capture.git_pointer(folder)

    def _tree(self, id: bytes) -> Tree:
        return self.layer.store.trees.get(id)


def _merges(node: Node, entry: Entry) -> bool:
    return isinstance(node, Folder) and entry.is_folder


def _keeps_inode(node: File, entry: Entry) -> bool:
    return stat.S_ISREG(node.mode) and stat.S_ISREG(entry.mode) and len(node.links) == 1
