"""Put a layer that nothing has written to over another scan of the worktree, as if it had started there.

Only what differs is taken from the kernel's caches. The dependencies must be the same in both scans.
"""

from __future__ import annotations

from overtrace.store.content.trees import FOLDER, Entry

from . import clock
from .namespace import Layer
from .nodes import File, Folder, Node


def replace_base(layer: Layer, tree: bytes, times: bytes) -> None:
    layer.stop_opening()
    waiting: list[tuple[Folder, Entry, int, bytes | None]] = [
        (layer.root, Entry(FOLDER, 0, tree), clock.now(), times)
    ]
    for folder, entry, mtime, inner_times in waiting:
        is_same = (folder.beneath, folder.times) == (entry, inner_times)
        if is_same and folder.mtime == mtime:
            continue
        before = layer.store.trees.get(folder.beneath.id) if folder.beneath else {}
        _set(layer, folder, entry, mtime)
        folder.times, folder.recorded, folder.scope, folder.listing = inner_times, None, None, None
        if (old := folder.children) is None or is_same:
            continue
        children: dict[bytes, Node] = {}
        mtimes, subfolder_times = layer.times_in(folder)
        for (name, new), when in zip(layer.store.trees.get(entry.id).items(), mtimes, strict=False):
            node, its_times = old.get(name), next(subfolder_times) if new.is_folder else None
            if node and (new.is_folder, new.is_symlink) != (before[name].is_folder, before[name].is_symlink):
                _remove(layer, folder, name, node)
                node = None
            if node is None:
                node = layer.add_from_tree(folder, name, new, when, its_times)
                layer.outdated.append((folder.inode, name))
            elif isinstance(node, Folder):
                waiting.append((node, new, when, its_times))
            elif isinstance(node, File) and (node.beneath, node.mtime) != (new, when):
                _set(layer, node, new, when)
                node.size = node.kept = new.size
            children[name] = node
        for name in before.keys() - children.keys():
            _remove(layer, folder, name, old[name])
        folder.children = children | {name: node for name, node in old.items() if name not in before}
        folder.under = frozenset(folder.children)
    layer.rules_epoch += 1


def _set(layer: Layer, node: Node, entry: Entry, mtime: int) -> None:
    node.beneath = node.version = entry
    node.mode = entry.mode
    node.atime = node.mtime = node.ctime = mtime
    layer.outdated.append((node.inode, b""))


def _remove(layer: Layer, folder: Folder, name: bytes, node: Node) -> None:
    node.links.clear()
    layer.release(node)
    layer.outdated.append((folder.inode, name))
