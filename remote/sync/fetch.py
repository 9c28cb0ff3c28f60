"""Fetch the content of received files when it is first read: from git if that has it, or else a remote."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable

from overtrace.remote.errors import Stale
from overtrace.store.content import promises
from overtrace.store.content.files import CHUNK
from overtrace.store.errors import Damaged, OvertraceError
from overtrace.store.store import Store
from overtrace.worktree.git.index_state import copy_blobs
from overtrace.worktree.git.repository import Worktree

from .mirror import Mirror

# A reader that keeps missing is reading on, so each fetch takes more of the files that follow, up to this.
_MOST_AHEAD, _MOST_AHEAD_BYTES = 500, 4 << 20


class Fetcher:
    """A value for `Objects.fetch`. `mirrors` gives a way to open each remote."""

    def __init__(self, store: Store, mirrors: Callable[[], Iterable[Callable[[], Mirror]]]) -> None:
        self.store = store
        self.mirrors = mirrors
        self._ahead = 0

    def __call__(self, id: bytes) -> None:
        wanted = self._with_neighbours(id)
        if not wanted:
            return
        self._ahead = min(2 * self._ahead + 1, _MOST_AHEAD)
        objects = self.store.objects
        self._copy_from_git(wanted.values())
        if wanted[id] and id not in objects and self._is_chunk(id):
            # Git has another version of this large file, which is not worth reading again for each chunk.
            promises.forget_source(self.store, wanted[id])
        failure = None
        for open_mirror in self.mirrors():
            if id in objects:
                break
            try:
                with open_mirror() as mirror:
                    self._download(mirror, id, wanted)
            except OvertraceError as error:
                failure = error
        with self.store.db.transaction():
            promises.remove(self.store, [each for each in wanted if each in objects])
        if id not in objects:
            raise failure or Damaged(
                f"the content {id.hex()[:12]} was never downloaded, and no remote has it now",
                "it was pruned or redacted elsewhere; `overtrace sync` brings this store up to date",
            )

    def _is_chunk(self, id: bytes) -> bool:
        return any(size == CHUNK for _, size, _ in promises.starting_at(self.store, id, 1))

    def _with_neighbours(self, id: bytes) -> dict[bytes, bytes | None]:
        rows = promises.starting_at(self.store, id, self._ahead + 1)
        wanted = {}
        # It grows as the count does, so that reading two small files never brings a large one.
        budget = min(_MOST_AHEAD_BYTES, self._ahead << 15)
        for each, size, source in rows:
            if each == id or (size <= budget and each not in self.store.objects):
                wanted[each] = source
                budget -= size if each != id else 0
        return wanted

    def _copy_from_git(self, sources: Iterable[bytes | None]) -> None:
        """Whatever git gives is stored under its own hash, so a wrong guess does no harm."""
        roots = self.store.worktrees.roots().values()
        checkout = next((found for root in roots if (found := Worktree.at(root)).git_dir), None)
        names = {os.fsdecode(source) for source in sources if source}
        if checkout:
            copy_blobs(self.store, checkout, names)

    def _download(self, mirror: Mirror, id: bytes, wanted: Iterable[bytes]) -> None:
        objects = self.store.objects
        for is_last in (False, True):
            try:
                for slot, data in mirror.download([each for each in wanted if each not in objects], objects):
                    objects.put(data, slot.base)
            except Stale:
                if is_last:
                    raise
            if id in objects or is_last:
                return
            mirror.refresh()  # it has been repacked
