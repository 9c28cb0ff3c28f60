"""Everything besides checkpoints that keeps objects alive."""

from __future__ import annotations

from overtrace.overlayfs.layer.verify import layer_roots
from overtrace.store.gc.references import Ref, table_roots
from overtrace.store.store import Store


def other_roots(store: Store) -> list[Ref]:
    return [*table_roots(store), *(root for _, root in layer_roots(store))]
