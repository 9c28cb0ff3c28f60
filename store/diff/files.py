"""The difference between two trees as a person reads it: files added, modified, deleted and renamed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from overtrace.store.content.trees import EMPTY, Entry, is_within
from overtrace.store.store import Store

from .hunks import Hunk, hunks, text_lines
from .trees import changes


class FileChange(NamedTuple):
    """A file or symlink. A folder is listed only if it came or went empty, or changed its mode."""

    path: bytes
    # The same as `path`, except in a rename.
    old_path: bytes
    old: Entry | None
    new: Entry | None

    @property
    def kind(self) -> str:
        if self.old and self.new:
            return "modified" if self.path == self.old_path else "renamed"
        return "added" if self.new else "deleted"

    @property
    def is_folder(self) -> bool:
        return any(entry and entry.is_folder for entry in (self.old, self.new))

    @property
    def changes_type(self) -> bool:
        return bool(self.old and self.new and self.old.is_symlink != self.new.is_symlink)

    def is_within(self, paths: Sequence[bytes]) -> bool:
        return any(is_within(self.path, path) or is_within(self.old_path, path) for path in paths)


def file_changes(
    store: Store, old: bytes, new: bytes, within: Sequence[bytes] = (), may_read: bool = True
) -> list[FileChange]:
    """In order of path. With `within`, a rename is kept if either of its ends lies there.

    Unless it `may_read` files, it finds only the renames that changed no content.
    """
    found = []
    gone, come = {}, {}
    for path, before, after in changes(store.trees, old, new):
        if before and after and before.is_folder == after.is_folder:
            found.append(FileChange(path, path, before, after))
            continue
        if before and (not before.is_folder or before.id == EMPTY):
            gone[path] = before
        if after and (not after.is_folder or after.id == EMPTY):
            come[path] = after
    if gone and come:
        from .renames import find_renames

        for source, path in find_renames(store.files if may_read else None, gone, come).items():
            found.append(FileChange(path, source, gone.pop(source), come.pop(path)))
    found += (FileChange(path, path, entry, None) for path, entry in gone.items())
    found += (FileChange(path, path, None, entry) for path, entry in come.items())
    return sorted((each for each in found if not within or each.is_within(within)), key=lambda c: c.path)


def file_hunks(store: Store, change: FileChange) -> list[Hunk] | None:
    """None if the content changed and either side is binary."""
    old, new = change.old, change.new
    if old and new and (old.id, old.size) == (new.id, new.size):
        return []
    before, after = text_lines(store.files, old), text_lines(store.files, new)
    return None if before is None or after is None else hunks(change.path, before, after)
