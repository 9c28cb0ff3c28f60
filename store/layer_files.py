"""Read the small files that traces have written, from their saved layers, with or without a mount."""

from __future__ import annotations

import stat
from collections.abc import Callable, Iterator

from overtrace.store.content.trees import join

from .layers import ROOT
from .store import Store


def written_files(
    store: Store, trace: int, enters: Callable[[bytes], bool], wants: Callable[[bytes], bool]
) -> Iterator[tuple[bytes, bytes]]:
    """The path and first chunk of each file. `wants` chooses files by path, and `enters` folders by name."""
    links = """SELECT name, inode, mode FROM layer_links JOIN layer_nodes USING (trace, inode)
        WHERE trace = ? AND folder = ?"""
    first_block = """SELECT data, n FROM layer_blocks JOIN blocks ON n = block
        WHERE trace = ? AND inode = ? AND position = 0"""
    waiting, seen = [(b"", ROOT)], {ROOT}
    while waiting:
        folder, parent = waiting.pop()
        for name, inode, mode in store.db.rows(links, trace, parent):
            path = join(folder, name)
            # A daemon may move folders between two of these queries.
            if stat.S_ISDIR(mode) and inode not in seen and enters(name):
                seen.add(inode)
                waiting.append((path, inode))
            elif stat.S_ISREG(mode) and wants(path) and (row := store.db.row(first_block, trace, inode)):
                yield path, row[0] or store.segments.read("block", row[1])


def traces_with_layers(store: Store) -> list[int]:
    return [trace for (trace,) in store.db.rows("SELECT trace FROM layers")]
