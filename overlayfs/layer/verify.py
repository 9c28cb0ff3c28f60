"""What layers refer to."""

from __future__ import annotations

import stat
from collections.abc import Iterator

from overtrace.store.content.files import CHUNK
from overtrace.store.content.objects import ID_SIZE
from overtrace.store.gc.references import FILE, TIMES, TREE, Ref
from overtrace.store.store import Store


def layer_roots(store: Store) -> Iterator[tuple[int, Ref]]:
    """Each object that a layer names, with the layer's trace."""
    for trace, tree in store.layers.trees():
        yield trace, Ref(TREE, tree)
    for trace, id in store.layers.chunk_objects():
        yield trace, Ref(FILE, id, CHUNK)
    for trace, mode, id, size, times, cut in store.layers.node_objects():
        if id:
            yield trace, Ref(TREE, id) if stat.S_ISDIR(mode) else Ref(FILE, id, size)
        if cut:
            yield trace, Ref(TREE, cut)
        if times and len(times) == ID_SIZE:
            yield trace, Ref(TIMES, times)
