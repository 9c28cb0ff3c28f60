"""The worktree's dependencies as one trace sees them."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from overtrace.store.content.trees import join, parents
from overtrace.system import log
from overtrace.worktree.policy.names import Role
from overtrace.worktree.policy.rules import Rules

from .baseline import LOST_FILE, Baseline
from .listing import Lister
from .manifest import Dependency, Manifest
from .pool import Pool

if TYPE_CHECKING:
    from overtrace.worktree.secrets.scrubber import Scrubber


class View:
    def __init__(
        self, rules: Rules, store_folder: Path, trace_folder: Path, scrubber: Callable[[], Scrubber]
    ) -> None:
        self.rules = rules
        self.baseline = Baseline.read(trace_folder) or Baseline()
        self.pool = Pool(store_folder)
        self._checksums = self.pool.checksums(self.baseline.manifest)
        self._lister = Lister(rules, self.baseline, self.pool, scrubber)
        self._lost_file = trace_folder / LOST_FILE
        self._noted: set[bytes] = set()
        self._manifest: Manifest | None = None

    def list(self, folder: bytes, taken: Collection[bytes]) -> Iterator[Dependency]:
        """What shows in the folder, besides the names already taken."""
        manifest = self._load()
        kept, is_complete = (manifest and manifest.listing(folder)) or ([], False)
        for entry in kept:
            path = join(folder, entry.name)
            if entry.name in taken or not self._still_shows(path, entry):
                continue
            if entry.has_bytes_on_disk and not self.pool.find(entry, self.rules.absolute(path)):
                self._note_lost(path)
            else:
                yield entry
        if not is_complete:
            is_pending = manifest is None and bool(self.baseline.manifest) and not self.baseline.is_released
            skipped = {*taken, *(entry.name for entry in kept)}
            yield from self._lister.list(folder, is_pending, skipped).entries

    def read(self, path: bytes, entry: Dependency, offset: int, size: int) -> bytes | None:
        """None if the file has changed, and was not kept."""
        data = self.pool.read(entry, self.rules.absolute(path), offset, size, self._checksums)
        if data is None and entry.role is not Role.OUTPUT and self._was_to_be_kept(path):
            self._note_lost(path)
        return data

    def _was_to_be_kept(self, path: bytes) -> bool:
        folder, _, name = path.rpartition(b"/")
        if not (manifest := self._load()):
            return True
        listing = manifest.listing(folder)
        return listing is not None and any(each.name == name for each in listing.entries)

    def _load(self) -> Manifest | None:
        """Another process may still be making it."""
        if self._manifest is None and self.baseline.manifest:
            self._manifest = Manifest.read(self.pool.manifest_file(self.baseline.manifest))
        return self._manifest

    def _still_shows(self, path: bytes, entry: Dependency) -> bool:
        if entry.role is not Role.ALLOWED:
            return entry.role is not Role.GENERATED or bool(self.baseline.output_time)
        allowed = self.rules.allowed
        matches = (
            allowed.match(each, entry.is_folder or each != path) for each in (path, *parents(path)) if each
        )
        is_allowed = next((match for match in matches if match is not None), False)
        return is_allowed or (entry.is_folder and allowed.may_match_inside(path))

    def _note_lost(self, path: bytes) -> None:
        if path not in self._noted:
            self._noted.add(path)
            try:
                with open(self._lost_file, "ab") as file:
                    file.write(path + b"\0")
            except OSError as error:
                log.warning("cannot note that %s is lost: %s", os.fsdecode(path), error)
