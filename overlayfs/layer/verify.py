"""What layers refer to, and whether their own rows are sound."""

from __future__ import annotations

import stat
import zlib
from collections.abc import Iterator

from overtrace.store.files import CHUNK
from overtrace.store.gc.references import FILE, TIMES, TREE, Ref
from overtrace.store.objects import ID_SIZE
from overtrace.store.store import Store

from .nodes import ROOT

# Each query lists the traces that break one rule.
_RULES = {
    "has no root folder": f"""SELECT trace FROM layers l
        WHERE NOT EXISTS (SELECT 1 FROM layer_nodes WHERE trace = l.trace AND inode = {ROOT})""",
    "has a name that leads to no inode": """SELECT DISTINCT trace FROM layer_links l WHERE inode NOT NULL
        AND NOT EXISTS (SELECT 1 FROM layer_nodes WHERE trace = l.trace AND inode = l.inode)""",
    "has lost bytes that were written to it": """SELECT DISTINCT trace FROM layer_blocks
        WHERE object IS NULL AND ifnull(block, 0) NOT IN (SELECT n FROM blocks)""",
}


def layer_roots(store: Store) -> Iterator[tuple[int, Ref]]:
    """Each object that a layer names, with the layer's trace."""
    db = store.db
    for trace, tree in db.rows("SELECT trace, tree FROM layers"):
        yield trace, Ref(TREE, tree)
    for trace, id in db.rows("SELECT trace, object FROM layer_blocks WHERE object NOT NULL"):
        yield trace, Ref(FILE, id, CHUNK)
    nodes = """SELECT trace, mode, object, object_size, times, cut FROM layer_nodes
        WHERE object NOT NULL OR cut NOT NULL"""
    for trace, mode, id, size, times, cut in db.rows(nodes):
        if id:
            yield trace, Ref(TREE, id) if stat.S_ISDIR(mode) else Ref(FILE, id, size)
        if cut:
            yield trace, Ref(TREE, cut)
        if times and len(times) == ID_SIZE:
            yield trace, Ref(TIMES, times)


def check_layers(store: Store) -> Iterator[tuple[int, str]]:
    """Each trace whose layer is at fault, with the fault."""
    for fault, query in _RULES.items():
        yield from ((trace, fault) for (trace,) in store.db.rows(query))
    last = 0
    page = "SELECT n, checksum, data FROM blocks WHERE n > ? ORDER BY n LIMIT 64"
    while rows := store.db.rows(page, last):
        for last, checksum, data in rows:
            if zlib.crc32(data) != checksum:
                for (trace,) in store.db.rows(
                    "SELECT DISTINCT trace FROM layer_blocks WHERE block = ?", last
                ):
                    yield trace, "holds written bytes that do not match their checksum"
