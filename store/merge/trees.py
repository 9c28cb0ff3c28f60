"""The three-way merge of trees, behind accept, merge, pull, apply and undo."""

from __future__ import annotations

import os
import stat
from itertools import count
from typing import NamedTuple

from overtrace.store.content.trees import EMPTY, Entry, Tree, join
from overtrace.store.diff.files import file_changes
from overtrace.store.diff.hunks import text_lines
from overtrace.store.diff.trees import changes
from overtrace.store.store import Store

from .lines import Labels, merge_lines


class Clash(NamedTuple):
    path: bytes
    reason: str


class Merged(NamedTuple):
    # With conflicts, it holds markers in text, the edit where the other side deleted, and otherwise our
    # version with theirs beside it as NAME~LABEL. So it loses nothing of either side.
    tree: bytes
    conflicts: list[Clash]


def merge_trees(store: Store, base: bytes, ours: bytes, theirs: bytes, labels: Labels) -> Merged:
    """`ours` with the change from `base` to `theirs`. Call it inside `Store.pinned`."""
    if theirs in (base, ours):
        return Merged(ours, [])
    if ours == base:
        return Merged(theirs, [])
    return _Merger(store, base, labels).run(ours, theirs)


class _Merger:
    def __init__(self, store: Store, base: bytes, labels: Labels) -> None:
        self.store = store
        self.trees = store.trees
        self.base = base
        self.labels = labels
        self.conflicts: list[Clash] = []
        # What to change in our tree.
        self.edits: dict[bytes, Entry | None] = {}
        # Folders that one side removed. They stay only for what the other side put in them.
        self.removed_folders: list[bytes] = []

    def run(self, ours: bytes, theirs: bytes) -> Merged:
        ours, theirs = self._follow_renames(ours, theirs)
        waiting = [(b"", self.base, ours, theirs)]
        while waiting:
            folder, *ids = waiting.pop()
            was, mine, other = map(self.trees.get, ids)
            for name in {name for name, _ in was.items() ^ other.items()}:
                path = join(folder, name)
                entries = was.get(name), mine.get(name), other.get(name)
                if self._merge_entry(path, *entries, neighbours=(mine, other)):
                    waiting.append((path, _tree(entries[0]), _tree(entries[1]), _tree(entries[2])))
        tree = self.trees.without_empty(self.trees.edit(ours, self.edits), self.removed_folders)
        return Merged(tree, sorted(set(self.conflicts)))

    def _follow_renames(self, *sides: bytes) -> tuple[bytes, bytes]:
        """Carry each edit of a renamed file over to the side that renamed it.

        What is left can be merged path by path.
        """
        touched = [{change.path: change for change in changes(self.trees, self.base, side)} for side in sides]
        contested = {path for path in touched[0].keys() & touched[1].keys() if _is_file(touched[0][path].old)}
        renames = [
            self._renames(side) if any(not _is_file(changed[path].new) for path in contested) else {}
            for side, changed in zip(sides, touched, strict=True)
        ]
        edits: tuple[dict[bytes, Entry | None], ...] = ({}, {})
        for source in contested & (renames[0].keys() | renames[1].keys()):
            was = touched[0][source].old
            places = [moved.get(source, source) for moved in renames]
            mine, other = (changed[place].new for changed, place in zip(touched, places, strict=True))
            if not (was and mine and other) or mine.is_folder or other.is_folder:
                if was and was.size:  # empty files pair up by chance
                    mover = 0 if places[0] != source else 1
                    reason = f"renamed in {self.labels[mover]}, deleted in {self.labels[1 - mover]}"
                    self.conflicts.append(Clash(places[mover], reason))
            elif source not in places and places[0] != places[1]:
                both = (f"{os.fsdecode(to)} in {who}" for to, who in zip(places, self.labels, strict=True))
                self.conflicts.append(Clash(source, f"renamed to {' and to '.join(both)}"))
            elif merged := self._merge_files(places[places[0] == source], was, mine, other):
                for side, place in enumerate(places):
                    edits[side][place] = was if place == source else merged
        return self.trees.edit(sides[0], edits[0]), self.trees.edit(sides[1], edits[1])

    def _renames(self, side: bytes) -> dict[bytes, bytes]:
        found = file_changes(self.store, self.base, side)
        return {change.old_path: change.path for change in found if change.old_path != change.path}

    def _merge_entry(
        self,
        path: bytes,
        base: Entry | None,
        ours: Entry | None,
        theirs: Entry | None,
        neighbours: tuple[Tree, Tree],
    ) -> bool:
        """Resolve a path that they changed. Returns whether what is inside it must be merged too."""
        if ours == theirs:
            return False
        if ours == base:
            self.edits[path] = theirs
            return False
        if not (ours and theirs):
            return self._merge_with_removal(path, base, ours, theirs)
        if ours.is_folder and theirs.is_folder:
            self.edits[path] = ours._replace(mode=_merge_modes(base, ours, theirs))
            return True
        if not ours.is_folder and not theirs.is_folder:
            merged = self._merge_files(path, base if _is_file(base) else None, ours, theirs)
        elif self._only_shrank(base, ours if ours.is_folder else theirs):
            merged = theirs if ours.is_folder else ours
        else:
            folder, file = self.labels if ours.is_folder else reversed(self.labels)
            self.conflicts.append(Clash(path, f"a folder in {folder}, a file in {file}"))
            merged = None
        self.edits[path if merged else self._beside(path, neighbours)] = merged or theirs
        return False

    def _merge_with_removal(
        self, path: bytes, base: Entry | None, ours: Entry | None, theirs: Entry | None
    ) -> bool:
        kept = ours or theirs
        assert base and kept
        self.edits[path] = kept
        if base.is_folder and kept.is_folder:
            self.edits[path] = ours or kept._replace(id=EMPTY)
            self.removed_folders.append(path)
            return True
        if not base.is_folder and not kept.is_folder:
            editor, remover = self.labels if ours else reversed(self.labels)
            self.conflicts.append(Clash(path, f"changed in {editor}, deleted in {remover}"))
        return False

    def _merge_files(self, path: bytes, base: Entry | None, ours: Entry, theirs: Entry) -> Entry | None:
        """None if no one file can hold both sides, even with markers."""
        if base in (ours, theirs):
            return theirs if base == ours else ours
        if ours.is_symlink != theirs.is_symlink:
            self.conflicts.append(Clash(path, "a symlink on one side, a file on the other"))
            return None
        if base and base.is_symlink != ours.is_symlink:
            base = None
        if base is None and (ours.mode ^ theirs.mode) & stat.S_IXUSR:
            self.conflicts.append(Clash(path, "added on both sides, with different modes"))
        mode = _merge_modes(base, ours, theirs)
        was, mine, other = (entry and (entry.size, entry.id) for entry in (base, ours, theirs))
        if other in (was, mine):
            return ours._replace(mode=mode)
        if mine == was:
            return theirs._replace(mode=mode)
        verb = "changed" if base else "added"
        old, left, right = (text_lines(self.store.files, entry) for entry in (base, ours, theirs))
        if ours.is_symlink or old is None or left is None or right is None:
            kind = "symlink" if ours.is_symlink else "binary file"
            self.conflicts.append(Clash(path, f"a {kind} that both sides {verb}"))
            return None
        text, is_clean = merge_lines(old, left, right, self.labels)
        if not is_clean:
            self.conflicts.append(Clash(path, f"both sides {verb} {'the same lines' if base else 'it'}"))
        return self.store.files.put(text, mode, ours)

    def _only_shrank(self, base: Entry | None, folder: Entry) -> bool:
        if base is None or not base.is_folder:
            return False
        return all(change.new is None for change in changes(self.trees, base.id, folder.id))

    def _beside(self, path: bytes, neighbours: tuple[Tree, Tree]) -> bytes:
        folder, _, name = path.rpartition(b"/")
        label = "".join(letter if letter.isalnum() else "-" for letter in self.labels.theirs).encode()
        names = (b"%b~%b%b" % (name, label, b"-%d" % n if n > 1 else b"") for n in count(1))
        return join(folder, next(name for name in names if all(name not in tree for tree in neighbours)))


def _is_file(entry: Entry | None) -> bool:
    return entry is not None and not entry.is_folder


def _tree(entry: Entry | None) -> bytes:
    return entry.id if entry and entry.is_folder else EMPTY


def _merge_modes(base: Entry | None, ours: Entry, theirs: Entry) -> int:
    """Each bit that either side flipped. With no base, only what both sides allow."""
    if base is None or base.is_folder != ours.is_folder:
        return ours.mode & theirs.mode
    return base.mode ^ ((base.mode ^ ours.mode) | (base.mode ^ theirs.mode))
