"""How much a mount may accept before the disk under its store is full.

A write is answered before it is stored, and even deleting a row takes space. So writers are refused while
there is still some, as on a disk with reserved blocks.
"""

from __future__ import annotations

import shutil

from overtrace.overlayfs.layer.content import MAX_UNSAVED_BYTES
from overtrace.store.store import Store

RESERVE = 16 << 20
# A byte can be stored as a block and as an object, each in the log and in the database, and one batch is
# gathered while another is written.
_GROWTH = 8


def write_budget(store: Store) -> int:
    """The bytes that may wait to be saved. 0 when the disk counts as full."""
    free = shutil.disk_usage(store.folder).free
    if free < RESERVE and (free + store.db.reusable_size() < RESERVE or free < RESERVE // 8):
        return 0
    return min(MAX_UNSAVED_BYTES, free // _GROWTH)
