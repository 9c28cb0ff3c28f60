"""The size of a change: its deleted files, and its added and removed lines."""

from __future__ import annotations

from typing import NamedTuple

from overtrace.store.store import Store

from .files import file_changes
from .hunks import text_lines
from .lines import diff_lines
from .trees import changes

# Past these, counting lines would hold up a listing of many changes.
_MOST_FILES = 1000
_MOST_BYTES = 8 << 20


class Stat(NamedTuple):
    # Not those that were renamed.
    deleted: list[bytes]
    # None if the change is too large to count, or its content is still on a remote.
    added: int | None
    removed: int | None


def change_stat(store: Store, old: bytes, new: bytes) -> Stat:
    found = list(changes(store.trees, old, new))
    files = [entry for each in found for entry in (each.old, each.new) if entry and not entry.is_folder]
    is_countable = (
        len(files) <= 2 * _MOST_FILES
        and sum(entry.size for entry in files) <= _MOST_BYTES
        and all(not entry.size or entry.id in store.objects for entry in files)
    )
    if not is_countable:
        arrived = {each.new.id for each in found if each.new and not each.old}
        gone = (each for each in found if each.old and not each.old.is_folder and not each.new)
        return Stat([each.path for each in gone if each.old and each.old.id not in arrived], None, None)
    deleted, added, removed = [], 0, 0
    for change in file_changes(store, old, new):
        if change.new is None and not change.is_folder:
            deleted.append(change.path)
        before, after = text_lines(store.files, change.old), text_lines(store.files, change.new)
        for edit in diff_lines(before, after) if before is not None and after is not None else ():
            added += edit.new_end - edit.new_start
            removed += edit.old_end - edit.old_start
    return Stat(deleted, added, removed)
