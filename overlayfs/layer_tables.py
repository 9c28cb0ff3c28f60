"""Whole layers in the database: start, load, copy, measure and drop them."""

from __future__ import annotations

import os
import stat
import time
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from overtrace.store.files import CHUNK
from overtrace.store.objects import ID_SIZE
from overtrace.store.references import FILE, TIMES, TREE, Ref
from overtrace.store.store import Store
from overtrace.store.traces import Trace
from overtrace.store.trees import FOLDER, Entry

from .nodes import OWNER, ROOT, Block, File, Folder, Node

# The inode number of rows that keep a replaced block for the daemon.
REPLACED = 0

_TABLES = ("layers", "layer_nodes", "layer_links", "layer_blocks")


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


def drop_layer(store: Store, trace: Trace) -> None:
    with store.db.transaction():
        for table in _TABLES:
            store.db.run(f"DELETE FROM {table} WHERE trace = ?", trace.n)


def layer_size(store: Store, trace: Trace) -> int:
    """The bytes that the layer holds outside any checkpoint."""
    size: int = store.db.value(
        "SELECT coalesce(sum(length(data)), 0) FROM layer_blocks JOIN blocks ON n = block WHERE trace = ?",
        trace.n,
    )
    return size


def layer_roots(store: Store) -> Iterator[Ref]:
    """The objects that layers refer to."""
    yield from (Ref(TREE, id) for (id,) in store.db.rows("SELECT tree FROM layers"))
    chunks = store.db.rows("SELECT DISTINCT object FROM layer_blocks WHERE object IS NOT NULL")
    yield from (Ref(FILE, id, CHUNK) for (id,) in chunks)
    for mode, id, size, times, cut in store.db.rows(
        "SELECT mode, object, object_size, times, cut FROM layer_nodes"
    ):
        if id:
            yield Ref.of(Entry(mode, size, id))
        if cut:
            yield Ref(TREE, cut)
        if times and len(times) == ID_SIZE:
            yield Ref(TIMES, times)


def check_layers(store: Store) -> Iterator[tuple[int, str]]:
    """Each fault in a layer's own rows, with its trace's number."""
    uses = "SELECT trace, inode, checksum, data FROM layer_blocks LEFT JOIN blocks ON n = block WHERE block"
    for trace, inode, checksum, data in store.db.each(uses):
        if data is None or zlib.crc32(data) != checksum:
            yield trace, f"a block of inode {inode} is {'missing' if data is None else 'damaged'}"
    dangling = """SELECT trace, name FROM layer_links l WHERE inode IS NOT NULL
        AND NOT EXISTS (SELECT 1 FROM layer_nodes WHERE trace = l.trace AND inode = l.inode)"""
    for trace, name in store.db.rows(dangling):
        yield trace, f"the name {os.fsdecode(name)} leads to no inode"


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
