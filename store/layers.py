"""The rows of layers. `overlayfs/layer` gives them their meaning."""

from __future__ import annotations

import zlib
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache

from overtrace.store.content.segments import Extent, Segments
from overtrace.store.sqlite.database import Database, Row

from .errors import Damaged
from .traces import Trace

ROOT = 1
# The inode number of rows that keep a replaced block for the daemon.
_REPLACED = 0
LAST_POSITION = 1 << 62

_NAME_TABLES = ("layers", "layer_nodes", "layer_links")
# Blocks that one transaction drops: up to 64 MB.
_BATCH_BLOCKS = 256
# Each query lists the traces that break one rule.
_RULES = {
    "has no root folder": f"""SELECT trace FROM layers l
        WHERE NOT EXISTS (SELECT 1 FROM layer_nodes WHERE trace = l.trace AND inode = {ROOT})""",
    "has a name that leads to no inode": """SELECT DISTINCT trace FROM layer_links l WHERE inode NOT NULL
        AND NOT EXISTS (SELECT 1 FROM layer_nodes WHERE trace = l.trace AND inode = l.inode)""",
    "has lost bytes that were written to it": """SELECT DISTINCT trace FROM layer_blocks
        WHERE object IS NULL AND ifnull(block, 0) NOT IN (SELECT n FROM blocks)""",
}


class Layers:
    """A node is a row of `layer_nodes` without its trace. Where a method writes many rows, call it in a
    transaction."""

    def __init__(self, db: Database, segments: Segments) -> None:
        self.db = db
        self.segments = segments
        # The kernel reads half a block at a time. A row never changes, and its number is not used again.
        self.block = lru_cache(maxsize=8)(self._block)

    def state(self, trace: Trace) -> tuple[bytes, int, int] | None:
        """The `tree`, `next_inode` and `uncut` of the trace's layer, if it has one."""
        return self.db.row("SELECT tree, next_inode, uncut FROM layers WHERE trace = ?", trace.n)

    def set_state(self, trace: Trace, tree: bytes, next_inode: int, uncut: int) -> None:
        query = "UPDATE layers SET tree = ?, next_inode = ?, uncut = ? WHERE trace = ?"
        self.db.run(query, tree, next_inode, uncut, trace.n)

    def start(self, trace: Trace, tree: bytes, root: Row) -> None:
        """Give a trace a layer, unless it has one."""
        with self.db.transaction():
            if self.state(trace) is None:
                self.db.run("INSERT INTO layers VALUES (?, ?, ?, 0)", trace.n, tree, ROOT + 1)
                self.put_nodes(trace, [root])

    def copy(self, source: Trace, new: Trace) -> None:
        """Give a new trace the uncaptured files of another. Their bytes are shared, not copied."""
        db = self.db
        with db.transaction():
            for table in (*_NAME_TABLES, "layer_blocks"):
                columns = ", ".join(column[1] for column in db.rows(f"PRAGMA table_info({table})")[1:])
                db.run(
                    f"INSERT INTO {table} SELECT ?, {columns} FROM {table} WHERE trace = ?", new.n, source.n
                )
            db.run("UPDATE layers SET uncut = -abs(uncut) WHERE trace = ?", new.n)
            db.run("DELETE FROM layer_blocks WHERE trace = ? AND inode = ?", new.n, _REPLACED)

    def drop_batch(self, trace: Trace) -> bool:
        """Drop the layer, and as many of its blocks as a short write can. Returns whether any are left.

        Blocks without a layer do no harm: loading a new one deletes them.
        """
        some = "SELECT inode, position FROM layer_blocks WHERE trace = ?1 LIMIT ?2"
        with self.db.transaction():
            for table in _NAME_TABLES:
                self.db.run(f"DELETE FROM {table} WHERE trace = ?", trace.n)
            drop = f"DELETE FROM layer_blocks WHERE trace = ?1 AND (inode, position) IN ({some})"
            self.db.run(drop, trace.n, _BATCH_BLOCKS)
            return self.db.row(some, trace.n, 1) is not None

    def size(self, trace: Trace) -> int:
        """The bytes that the layer holds outside any checkpoint."""
        query = """SELECT total(length(b.data)) + total(e.length) FROM layer_blocks l
            JOIN blocks b ON b.n = l.block LEFT JOIN extents e ON e.block = b.n WHERE trace = ?"""
        return int(self.db.value(query, trace.n))

    def nodes(self, trace: Trace) -> Iterator[Row]:
        return (row[1:] for row in self.db.each("SELECT * FROM layer_nodes WHERE trace = ?", trace.n))

    def put_nodes(self, trace: Trace, nodes: Iterable[Row]) -> None:
        self.db.run_many(f"INSERT OR REPLACE INTO layer_nodes VALUES ({trace.n}{', ?' * 15})", nodes)

    def drop_nodes(self, trace: Trace, inodes: Collection[int]) -> None:
        """With the names in them, but not their blocks."""
        self.db.run_many(f"DELETE FROM layer_nodes WHERE trace = {trace.n} AND inode = ?", zip(inodes))
        self.db.run_many(f"DELETE FROM layer_links WHERE trace = {trace.n} AND folder = ?", zip(inodes))

    def drop_leftovers(self, trace: Trace, inodes: Collection[int]) -> None:
        """Drop these nodes with their blocks."""
        with self.db.transaction():
            self.drop_nodes(trace, inodes)
            drop = f"DELETE FROM layer_blocks WHERE trace = {trace.n} AND inode = ?"
            self.db.run_many(drop, zip(inodes))

    def folder(self, trace: Trace, inode: int) -> Row | None:
        """Its `object`, `times`, `cut` and `source`."""
        query = "SELECT object, times, cut, source FROM layer_nodes WHERE trace = ? AND inode = ?"
        return self.db.row(query, trace.n, inode)

    def rewrite_folders(self, trace: Trace, tree: bytes, folders: Iterable[Row]) -> None:
        """Each is a new `object`, `times` and `cut`, then the inode."""
        self.db.run("UPDATE layers SET tree = ? WHERE trace = ?", tree, trace.n)
        query = f"UPDATE layer_nodes SET object = ?, times = ?, cut = ? WHERE trace = {trace.n} AND inode = ?"
        self.db.run_many(query, folders)

    def links(self, trace: Trace) -> Iterator[Row]:
        """Folder, name and inode."""
        return self.db.each("SELECT folder, name, inode FROM layer_links WHERE trace = ?", trace.n)

    def children(self, trace: Trace, folder: int) -> list[Row]:
        """Name, inode and mode."""
        query = """SELECT name, inode, mode FROM layer_links JOIN layer_nodes USING (trace, inode)
            WHERE trace = ? AND folder = ?"""
        return self.db.rows(query, trace.n, folder)

    def put_links(self, trace: Trace, links: Iterable[tuple[int, bytes, int | None]]) -> None:
        self.db.run_many(f"INSERT OR REPLACE INTO layer_links VALUES ({trace.n}, ?, ?, ?)", links)

    def drop_links(self, trace: Trace, links: Iterable[tuple[int, bytes]]) -> None:
        self.db.run_many(
            f"DELETE FROM layer_links WHERE trace = {trace.n} AND folder = ? AND name = ?", links
        )

    def chunks(self, trace: Trace) -> Iterator[Row]:
        """Inode, position, and the block or else the object that is there."""
        return self.db.each(
            "SELECT inode, position, block, object FROM layer_blocks WHERE trace = ?", trace.n
        )

    def put_chunks(self, trace: Trace, chunks: Iterable[tuple[int, int, int | None, bytes | None]]) -> None:
        self.db.run_many(f"INSERT INTO layer_blocks VALUES ({trace.n}, ?, ?, ?, ?)", chunks)

    def drop_chunks(self, trace: Trace, ranges: Collection[tuple[int, int, int]]) -> None:
        """Each is an inode, and its first and last position. Their blocks stay until `drop_replaced`."""
        where = f"trace = {trace.n} AND inode = ? AND position BETWEEN ? AND ?"
        keep = f"SELECT trace, {_REPLACED}, block, block, NULL FROM layer_blocks WHERE {where}"
        self.db.run_many(f"INSERT OR IGNORE INTO layer_blocks {keep} AND block IS NOT NULL", ranges)
        self.db.run_many(f"DELETE FROM layer_blocks WHERE {where}", ranges)

    def drop_replaced(self, trace: Trace, blocks: Iterable[int]) -> None:
        where = f"trace = {trace.n} AND inode = {_REPLACED} AND position = ?"
        self.db.run_many(f"DELETE FROM layer_blocks WHERE {where}", zip(blocks))

    def add_block(self, data: bytes | bytearray, extent: Extent | None) -> int:
        """`extent` is what `Segments.append` gave for the data. Returns the block's number."""
        n = self.db.run("INSERT INTO blocks VALUES (NULL, ?, ?)", zlib.crc32(data), b"" if extent else data)
        if extent:
            self.segments.add(extent, "block", n)
        return n

    def _block(self, n: int) -> bytes:
        row = self.db.row("SELECT checksum, data FROM blocks WHERE n = ?", n)
        data: bytes = (row and row[1]) or self.segments.read("block", n)
        if row is None or zlib.crc32(data) != row[0]:
            raise Damaged(f"block {n} of a layer is damaged", "run `overtrace check`")
        return data

    def trees(self) -> list[Row]:
        """Each layer's trace and tree."""
        return self.db.rows("SELECT trace, tree FROM layers")

    def chunk_objects(self) -> list[Row]:
        """Trace and object, for every layer."""
        return self.db.rows("SELECT trace, object FROM layer_blocks WHERE object NOT NULL")

    def node_objects(self) -> list[Row]:
        """Trace, mode, `object`, its size, `times` and `cut`, for every layer."""
        return self.db.rows(
            """SELECT trace, mode, object, object_size, times, cut FROM layer_nodes
            WHERE object NOT NULL OR cut NOT NULL"""
        )

    def faults(self) -> Iterator[tuple[int, str]]:
        """Each trace whose layer is at fault, with the fault."""
        for fault, query in _RULES.items():
            yield from ((trace, fault) for (trace,) in self.db.rows(query))
        for (n,) in self.db.rows("SELECT n FROM blocks"):
            try:
                self._block(n)
            except Damaged:  # or deleted since, and then no trace has it
                for (trace,) in self.db.rows("SELECT DISTINCT trace FROM layer_blocks WHERE block = ?", n):
                    yield trace, "holds written bytes that do not match their checksum"
