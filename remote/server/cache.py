"""A disposable store that follows a remote repository, for the server's viewer."""

from __future__ import annotations

import threading
import time
from pathlib import Path

from overtrace.remote.format.log import Repository
from overtrace.remote.sync.fetch import Fetcher
from overtrace.remote.sync.mirror import Mirror
from overtrace.remote.sync.run import sync
from overtrace.remote.sync.send import Options
from overtrace.store.gc.sweep import shrink, sweep
from overtrace.store.store import Store

_FRESH_SECONDS = 1


class Cache:
    """It is filled the way any clone is, so the viewer shows only what has been validated."""

    def __init__(self, repository: Repository, folder: Path) -> None:
        self.repository = repository
        self.folder = folder
        self._lock = threading.Lock()
        self._fresh_until = 0.0

    def open(self) -> Store:
        """From any thread. The caller closes the store."""
        with self._lock:
            if time.monotonic() > self._fresh_until:
                self._follow()
                self._fresh_until = time.monotonic() + _FRESH_SECONDS
        store = Store(self.folder)
        store.objects.fetch = Fetcher(store, lambda: [self._mirror])
        return store

    def _follow(self) -> None:
        with Store(self.folder) as store, self._mirror() as mirror:
            epoch = mirror.epoch
            sync(store, mirror, None, Options(sends=False))
            if epoch != mirror.epoch:  # what was pruned or redacted must not linger here
                with store.lock("prune"):
                    sweep(store, lambda _: ())
                    shrink(store)

    def _mirror(self) -> Mirror:
        return Mirror(self.folder, self.repository)
