"""Part of the change between two trees, chosen by path or by hunk."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

from overtrace.store.content.trees import Entry
from overtrace.store.errors import NotFound
from overtrace.store.store import Store

from .files import FileChange, file_changes
from .hunks import Hunk, apply_hunks, text_lines
from .patches import file_patches
from .trees import changes


class _Split(NamedTuple):
    change: FileChange
    chosen: list[Hunk]
    others: list[Hunk]


class Selection:
    """With no path and no hunk, it is the whole change. Use it inside `Store.pinned`."""

    def __init__(
        self, store: Store, old: bytes, new: bytes, paths: Sequence[bytes], hunk_ids: Sequence[str]
    ) -> None:
        self.store, self.old, self.new = store, old, new
        self._whole = set() if paths or hunk_ids else {b""}
        self._split: list[_Split] = []
        changed = file_changes(store, old, new) if paths or hunk_ids else []
        narrowed = self._choose_hunks(changed, hunk_ids) if hunk_ids else []
        # A path that holds one of the hunks only says where that is.
        paths = [path for path in paths if not any(change.is_within([path]) for change in narrowed)]
        unchanged = [path for path in paths if path and not any(changes(store.trees, old, new, [path]))]
        if unchanged:
            raise NotFound(
                "the trace has no change at some of these paths",
                "`overtrace status` lists its changes",
                paths=list(map(os.fsdecode, unchanged)),
            )
        self._whole.update(paths)
        for change in changed:
            if change.kind == "renamed" and change.is_within(paths):
                self._whole |= {change.path, change.old_path}

    def taken(self) -> bytes:
        """The old tree with only this part of the change. A hunk of a renamed file brings the rename."""
        ends = {path for each in self._split for path in (each.change.path, each.change.old_path)}
        tree = self.store.trees.graft(self.old, self.new, self._whole | ends)
        edits = {change.path: self._patched(change, chosen, change.old) for change, chosen, _ in self._split}
        return self.store.trees.edit(tree, edits)

    def dropped(self) -> bytes:
        """The new tree without this part of the change."""
        tree = self.store.trees.graft(self.new, self.old, self._whole)
        edits = {change.path: self._patched(change, others, change.new) for change, _, others in self._split}
        return self.store.trees.edit(tree, edits)

    def _choose_hunks(self, changed: list[FileChange], ids: Sequence[str]) -> list[FileChange]:
        wanted = {id.lower() for id in ids}
        missing = set(wanted)
        touched = []
        for change in changed:
            hunks = [hunk for part in file_patches(self.store, change) for hunk in part.hunks or ()]
            chosen = [hunk for hunk in hunks if hunk.id in wanted]
            others = [hunk for hunk in hunks if hunk.id not in wanted]
            if not chosen:
                continue
            touched.append(change)
            if change.old and change.new and not change.changes_type:
                self._split.append(_Split(change, chosen, others))
            else:
                self._whole.add(change.path)
            missing -= {hunk.id for hunk in chosen}
            if not missing:
                return touched
        raise NotFound(
            f"no hunk has the id {', '.join(sorted(missing))}; it may have changed since you saw it",
            "`overtrace diff` shows the present ids",
            hunks=sorted(missing),
        )

    def _patched(self, change: FileChange, hunks: list[Hunk], mode_of: Entry | None) -> Entry:
        assert mode_of
        text = apply_hunks(text_lines(self.store.files, change.old) or [], hunks)
        return self.store.files.put(text, mode_of.mode, change.old)
