"""Start a stored layer, and load it into nodes."""

from __future__ import annotations

import stat
from typing import NamedTuple

from overtrace.store.content.trees import FOLDER, Entry
from overtrace.store.store import Store
from overtrace.store.traces import Trace

from . import clock
from .nodes import OWNER, ROOT, Block, File, Folder, Node


class Loaded(NamedTuple):
    nodes: dict[int, Node]
    next_inode: int
    # As in the `layers` table.
    uncut: int
    blocks: list[Block]


def start_layer(store: Store, trace: Trace, tree: bytes, times: bytes | None) -> None:
    """Give a trace a layer over `tree`, unless it has one. Loading it catches up with the trace's head."""
    now = clock.now()
    root = (ROOT, FOLDER, OWNER, OWNER, 0, 4096, now, now, now, tree, 0, 0, times or one_time(now), b"", tree)
    store.layers.start(trace, tree, root)


def one_time(when: int) -> bytes:
    """In place of a times object: every entry has this time."""
    return when.to_bytes(8, "little", signed=True)


def load_layer(store: Store, trace: Trace) -> Loaded:
    """The caller holds the layer's lock. Rows that a kill left without a name are deleted."""
    state = store.layers.state(trace)
    assert state
    _, next_inode, uncut = state
    stored = {row[0]: _node(*row) for row in store.layers.nodes(trace)}
    for folder, name, inode in store.layers.links(trace):
        if isinstance(parent := stored.get(folder), Folder):
            parent.own[name] = stored.get(inode)
    nodes = _connect(stored[ROOT])
    blocks = []
    unused = stored.keys() - nodes.keys()
    for inode, position, row, id in store.layers.chunks(trace):
        if isinstance(node := nodes.get(inode), File):
            block = Block(None, 0)
            block.row, block.object = row, id
            blocks.append(block)
            node.blocks = node.blocks or {}
            node.blocks[position] = block
            node.version = None
        else:
            unused.add(inode)
    if unused:
        store.layers.drop_leftovers(trace, unused)
    return Loaded(nodes, next_inode, uncut, blocks)


def _node(
    inode: int,
    mode: int,
    uid: int,
    gid: int,
    rdev: int,
    size: int,
    atime: int,
    mtime: int,
    ctime: int,
    id: bytes | None,
    id_size: int,
    kept: int,
    times: bytes | None,
    source: bytes | None,
    cut: bytes | None,
) -> Node:
    beneath = Entry(mode, id_size, id) if id else None
    node: Node
    if stat.S_ISDIR(mode):
        node = Folder(inode, mode, mtime, beneath, times, source)
        node.version = Entry(mode, 0, cut) if cut else None
    else:
        node = File(inode, mode, size, mtime, beneath)
        node.rdev, node.kept = rdev, kept
        node.version = beneath if size == kept == id_size else None
    node.uid, node.gid, node.atime, node.ctime = uid, gid, atime, ctime
    node.is_own = node.is_stored = True
    return node


def _connect(root: Node) -> dict[int, Node]:
    nodes = {ROOT: root}
    stack = [root]
    while stack:
        folder = stack.pop()
        if isinstance(folder, Folder):
            for name, node in folder.own.items():
                if node:
                    node.links.append((folder, name))
                    folder.subfolders += isinstance(node, Folder)
                    nodes[node.inode] = node
                    stack.append(node)
    return nodes
