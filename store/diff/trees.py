"""The paths at which two trees differ."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from overtrace.store.content.trees import EMPTY, Entry, Trees, is_within, join


class Change(NamedTuple):
    path: bytes
    old: Entry | None
    new: Entry | None

    @property
    def is_leaf(self) -> bool:
        """False for a folder that came or went with content, which has changes of its own."""
        if self.old and self.new:
            return True
        entry = self.old or self.new
        return entry is not None and (not entry.is_folder or entry.id == EMPTY)


def changes(trees: Trees, old: bytes, new: bytes, within: Sequence[bytes] = ()) -> Iterator[Change]:
    """Each difference, a folder before its content, at a cost that follows the differences alone.

    A folder is listed when it came, went or changed its mode. `within` keeps only these paths and what is
    under them.
    """
    stack = [_compare(trees, b"", old, new)]
    while stack:
        for change in stack[-1]:
            path, before, after = change
            wanted = not within or any(is_within(path, folder) for folder in within)
            if not wanted and not any(is_within(inner, path) for inner in within):
                continue
            if wanted and not (before and after and before.is_folder and before.mode == after.mode):
                yield change
            inner_old = before.id if before and before.is_folder else EMPTY
            inner_new = after.id if after and after.is_folder else EMPTY
            if inner_old != inner_new:
                stack.append(_compare(trees, path, inner_old, inner_new))
                break
        else:
            stack.pop()


def changed_paths(trees: Trees, old: bytes, new: bytes) -> Iterator[bytes]:
    return (change.path for change in changes(trees, old, new) if change.is_leaf)


def _compare(trees: Trees, folder: bytes, old: bytes, new: bytes) -> Iterator[Change]:
    for name, before, after in trees.differences(old, new):
        yield Change(join(folder, name), before, after)


def changed_files(trees: Trees, old: bytes, new: bytes) -> Iterator[bytes]:
    """The paths that differ, other than folders."""
    for change in changes(trees, old, new):
        if any(entry and not entry.is_folder for entry in (change.old, change.new)):
            yield change.path
