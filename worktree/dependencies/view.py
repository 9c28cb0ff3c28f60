"""The worktree's dependencies as one trace sees them."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from overtrace.store.trees import join, parents
from overtrace.system import log
from overtrace.worktree.policy.names import Role
from overtrace.worktree.policy.rules import Rules

from .baseline import LOST_FILE, Baseline
from .keeping import CACHES
from .listing import Lister
from .manifest import Dependency, Manifest
from .pool import Pool

if TYPE_CHECKING:
    from overtrace.worktree.secrets.scrubber import Scrubber

# `lost` looks at so many files itself. Of the others it knows what a mount has failed to find, which is all
# that can have made a difference.
_MOST_CHECKED = 5000
_PACKAGE = rb"(?s).*?(?:(?:node_modules|site-packages)/(?:\.pnpm/)?(?:@[^/]+/)?[^/]+(?=/)|\Z)"


class View:
    def __init__(
        self, rules: Rules, store_folder: Path, trace_folder: Path, scrubber: Callable[[], Scrubber]
    ) -> None:
        self.rules = rules
        self.baseline = Baseline.read(trace_folder) or Baseline()
        self.pool = Pool(store_folder)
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
            yield from self._lister.list(folder, skipped, is_pending).entries

    def read(self, path: bytes, entry: Dependency, offset: int, size: int) -> bytes | None:
        """None if the file has changed, and was not kept."""
        data = self.pool.read(entry, self.rules.absolute(path), offset, size)
        if data is None and entry.role is not Role.OUTPUT and not self._load():
            self._note_lost(path)
        return data

    def lost(self) -> set[bytes]:
        """The packages and other files that changed in the worktree, and could not be kept."""
        noted = self._lost_file.read_bytes().split(b"\0")[:-1] if self._lost_file.exists() else []
        if manifest := self._load():
            files = islice(manifest.files(), _MOST_CHECKED)
            noted += manifest.lost
            noted += [path for path, entry in files if not self.pool.find(entry, self.rules.absolute(path))]
        paths = (path for path in noted if CACHES.isdisjoint(path.split(b"/")))
        packages = {found[0] for path in paths if (found := re.match(_PACKAGE, path))}
        return {path for path in packages if packages.isdisjoint(parents(path))}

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
