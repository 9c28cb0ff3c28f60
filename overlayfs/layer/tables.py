"""Whole layers in the database: start, load, copy, measure and drop them."""

from __future__ import annotations

import stat
import time
from typing import NamedTuple

from overtrace.store.store import Store
from overtrace.store.traces import Trace
from overtrace.store.trees import FOLDER, Entry

from .nodes import OWNER, ROOT, Block, File, Folder, Node

# The inode number of rows that keep a replaced block for the daemon.
REPLACED = 0

_TABLES = ("layers", "layer_nodes", "layer_links", "layer_blocks")
# Up to 64 MB.
_SHED = 256


class Loaded(NamedTuple):
    nodes: dict[int, Node]
    next_inode: int
    # As in the `layers` table.
    uncut: int
    blocks: list[Block]


def start_layer(store: Store, trace: Trace, tree: bytes, times: bytes | None) -> None:
    """Give a trace a layer over `tree`, unless it has one. Loading it catches up with the trace's head."""
    now = time.time_ns()
    with store.db.transaction():
        if not store.db.row("SELECT 1 FROM layers WHERE trace = ?", trace.n):
            store.db.run("INSERT INTO layers VALUES (?, ?, ?, 0)", trace.n, tree, ROOT + 1)
            store.db.run(
                """INSERT INTO layer_nodes
                VALUES (?1, ?2, ?3, ?4, ?4, 0, 4096, ?5, ?5, ?5, ?6, 0, 0, ?7, x'', ?6)""",
                *(trace.n, ROOT, FOLDER, OWNER, now, tree, times or one_time(now)),
            )


def one_time(when: int) -> bytes:
    """In place of a times object: every entry has this time."""
    return when.to_bytes(8, "little", signed=True)


def copy_layer(store: Store, source: Trace, new: Trace) -> None:
    """Give a new trace the uncaptured files of another. Their bytes are shared, not copied."""
    with store.db.transaction():
        for table in _TABLES:
            columns = ", ".join(column[1] for column in store.db.rows(f"PRAGMA table_info({table})")[1:])
            store.db.run(
                f"INSERT INTO {table} SELECT ?, {columns} FROM {table} WHERE trace = ?", new.n, source.n
            )
        store.db.run("UPDATE layers SET uncut = -abs(uncut) WHERE trace = ?", new.n)
        store.db.run("DELETE FROM layer_blocks WHERE trace = ? AND inode = ?", new.n, REPLACED)


def shed_layer(store: Store, trace: Trace) -> bool:
    """Drop the layer, and as many of its blocks as a short write can. Returns whether any are left.

    Blocks without a layer do no harm: loading a new one deletes them.
    """
    blocks = "SELECT inode, position FROM layer_blocks WHERE trace = ?1 LIMIT ?2"
    with store.db.transaction():
        for table in ("layers", "layer_nodes", "layer_links"):
            store.db.run(f"DELETE FROM {table} WHERE trace = ?", trace.n)
        store.db.run(
            f"DELETE FROM layer_blocks WHERE trace = ?1 AND (inode, position) IN ({blocks})", trace.n, _SHED
        )
        return store.db.row(blocks, trace.n, 1) is not None


def layer_size(store: Store, trace: Trace) -> int:
    """The bytes that the layer holds outside any checkpoint."""
    size: int = store.db.value(
        "SELECT coalesce(sum(length(data)), 0) FROM layer_blocks JOIN blocks ON n = block WHERE trace = ?",
        trace.n,
    )
    return size


def load_layer(store: Store, trace: Trace) -> Loaded:
    """The caller holds the layer's lock. Rows that a kill left without a name are deleted."""
    db = store.db
    next_inode, uncut = db.rows("SELECT next_inode, uncut FROM layers WHERE trace = ?", trace.n)[0]
    stored = {
        row[1]: _node(*row[1:]) for row in db.each("SELECT * FROM layer_nodes WHERE trace = ?", trace.n)
    }
    for folder, name, inode in db.each(
        "SELECT folder, name, inode FROM layer_links WHERE trace = ?", trace.n
    ):
        if isinstance(parent := stored.get(folder), Folder):
            parent.own[name] = stored.get(inode)
    nodes = _connect(stored[ROOT])
    blocks = []
    unused = {REPLACED, *(stored.keys() - nodes.keys())}
    query = "SELECT inode, position, block, object FROM layer_blocks WHERE trace = ?"
    has_leftovers = len(unused) > 1
    for inode, position, row, id in db.each(query, trace.n):
        if isinstance(node := nodes.get(inode), File):
            block = Block(None, 0)
            block.row, block.object = row, id
            blocks.append(block)
            node.blocks = node.blocks or {}
            node.blocks[position] = block
            node.version = None
        else:
            has_leftovers = True
    if has_leftovers:
        with db.transaction():
            for table, column in (
                ("layer_nodes", "inode"),
                ("layer_links", "folder"),
                ("layer_blocks", "inode"),
            ):
                db.run_many(f"DELETE FROM {table} WHERE trace = {trace.n} AND {column} = ?", zip(unused))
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
