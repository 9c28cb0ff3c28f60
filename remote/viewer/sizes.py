"""The size of a change, as `diff --stat` counts it. Live pages ask again and again, so it is remembered."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from overtrace.store.diff.files import FileChange, file_changes
from overtrace.store.queries.overview import line_counts
from overtrace.store.store import Store

# A page does not wait for the lines of a larger change to be counted.
_MOST_BYTES = 64 << 20
_MOST_KNOWN = 50_000
_KNOWN: dict[Hashable, Any] = {}

_T = TypeVar("_T")


class Size(NamedTuple):
    files: int
    # None if they were not counted.
    added: int | None
    removed: int | None


def _remembered(key: Hashable, work_out: Callable[[], _T]) -> _T:
    """`functools.lru_cache` would keep the store open. A key names content, so it holds in every store."""
    if len(_KNOWN) > _MOST_KNOWN:
        _KNOWN.clear()
    found: _T = _KNOWN.get(key) or _KNOWN.setdefault(key, work_out())
    return found


def lines_of(store: Store, change: FileChange) -> tuple[int, int]:
    """Added, then removed."""
    return _remembered((change.old, change.new), partial(line_counts, store, [change]))


def size_of(store: Store, changes: Sequence[FileChange]) -> Size:
    edited = [each for each in changes if each.old != each.new]
    if sum(entry.size for each in edited for entry in (each.old, each.new) if entry) > _MOST_BYTES:
        return Size(len(changes), None, None)
    counts = [lines_of(store, each) for each in edited]
    return Size(len(changes), sum(added for added, _ in counts), sum(removed for _, removed in counts))


def size_between(store: Store, old: bytes, new: bytes, with_lines: bool = True) -> Size:
    def work_out() -> Size:
        changes = file_changes(store, old, new)
        return size_of(store, changes) if with_lines else Size(len(changes), None, None)

    return _remembered((old, new, with_lines), work_out)
