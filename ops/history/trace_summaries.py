"""What `list` says about a trace's change and size. Working it out is slow, so it is cached in a file."""

from __future__ import annotations

import marshal
import os
import time
from typing import NamedTuple

from overtrace.store.queries.overview import Overview, line_counts
from overtrace.store.store import Store
from overtrace.system import log

# Change it whenever the layout of the cache does.
_FILE = "summaries-2.cache"
# Pruning can shrink a trace's folder unnoticed.
_TRUSTED_SECONDS = 6 * 3600
# A list does not wait for the lines of a larger change to be counted.
_MOST_COUNTED_BYTES = 32 << 20


class Summary(NamedTuple):
    # Every path that differs from the base, and the size of the files that are there now.
    paths: tuple[str, ...]
    content_size: int
    # As `diff --stat` counts them, so a rename is one.
    files: int
    # None if they were not counted.
    added: int | None
    removed: int | None


class Summaries:
    """A damaged or missing cache only costs time."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._file = store.folder / _FILE
        self._traces = f"{store.folder}/traces/"
        self._is_changed = False
        # By the trees of base and head.
        self._changes: dict[bytes, tuple[tuple[str, ...], int, int, int | None, int | None]] = {}
        # By trace: what shows that it has not been used since, when it was measured, and its bytes.
        self._sizes: dict[int, tuple[tuple[int, int], float, int]] = {}
        try:
            self._changes, self._sizes = marshal.loads(self._file.read_bytes())
        except (OSError, EOFError, ValueError, TypeError) as error:
            log.debug("no summaries are cached: %r", error)

    def change(self, overview: Overview) -> Summary:
        key = overview.base_tree + overview.head_tree
        if key in self._changes:
            return Summary._make(self._changes[key])
        summary = self._summarise(overview)
        # A received trace's lines are counted once somebody works on it here.
        if summary.added is not None or not overview.is_copy:
            self._changes[key], self._is_changed = (*summary,), True
        return summary

    def private_size(self, overview: Overview, is_mounted: bool) -> int:
        """The bytes of its layer and its folder."""
        trace, now = overview.trace, time.time()
        try:  # every mount makes and removes a socket in the folder
            version = trace.head, os.stat(f"{self._traces}{trace.n}").st_mtime_ns
        except FileNotFoundError:
            version = trace.head, 0
        known = self._sizes.get(trace.n)
        if known and known[0] == version and 0 <= now - known[1] < _TRUSTED_SECONDS and not is_mounted:
            return known[2]
        from overtrace.system.disk import folder_size

        size = self._store.layers.size(trace) + folder_size(self._store.trace_folder(trace))
        if not is_mounted:
            self._sizes[trace.n], self._is_changed = (version, now, size), True
        return size

    def save(self, current: list[Overview]) -> None:
        """Keep what these traces need, which must be all that there are."""
        if not self._is_changed:
            return
        from overtrace.system.durable import replace_file

        keys = {each.base_tree + each.head_tree for each in current}
        numbers = {each.trace.n for each in current}
        changes = {key: value for key, value in self._changes.items() if key in keys}
        sizes = {n: value for n, value in self._sizes.items() if n in numbers}
        try:
            replace_file(self._file, marshal.dumps((changes, sizes)))
        except OSError as error:  # a full disk is when one most needs the list
            log.debug("the summaries were not cached: %r", error)

    def _summarise(self, overview: Overview) -> Summary:
        from overtrace.store.diff.files import file_changes
        from overtrace.store.diff.trees import changes

        store, trees = self._store, (overview.base_tree, overview.head_tree)
        found = [change for change in changes(store.trees, *trees) if change.is_leaf]
        paths = tuple(os.fsdecode(change.path) for change in found)
        size = sum(change.new.size for change in found if change.new)
        # A list downloads nothing, and finding a file that was both renamed and edited means reading it.
        entries = (entry for change in found for entry in (change.old, change.new) if entry)
        is_here = not overview.is_copy or all(
            each.is_folder or not each.size or each.id in store.objects for each in entries
        )
        files = file_changes(store, *trees, may_read=is_here)
        if size > _MOST_COUNTED_BYTES or (found and overview.is_copy):
            return Summary(paths, size, len(files), None, None)
        return Summary(paths, size, len(files), *line_counts(store, files))
