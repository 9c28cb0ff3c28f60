"""Everything besides checkpoints that keeps objects alive."""

from __future__ import annotations

from overtrace.store.references import Ref, table_roots
from overtrace.store.store import Store


def other_roots(store: Store) -> list[Ref]:
    return table_roots(store)
