"""Open a store so that it fetches received content on demand, and keeps background sync running.

Every command imports this module, so it loads nothing more until there is a remote.
"""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from overtrace.store.sqlite.database import Busy
from overtrace.store.store import Store
from overtrace.system.log import ignoring
from overtrace.system.process import Service

# Exists while some remote syncs in the background.
WANTED = Path("remotes", "background")
# In a remote's folder: why its last sync left something behind. Being offline is no such reason.
TROUBLE = "trouble"
# The lock of format 1's background sync, and the mark that it can sync no more.
_OLDER_SYNC, _OLDER_SYNC_ENDED = "background.lock", "background.ended"
# Far less than the time for which an idle background sync stays.
_CHECK_SECONDS = 5


def open_store(folder: Path, environ: Mapping[str, str]) -> Store:
    if (folder / _OLDER_SYNC).exists() and not (folder / _OLDER_SYNC_ENDED).exists():
        from overtrace.remote.sync.upgrade import migrate_mirrors

        migrate_mirrors(folder)
        (folder / _OLDER_SYNC_ENDED).touch()
    store = Store(folder)
    after_commit = store.db.after_commit
    next_check = 0.0

    def fetch(id: bytes) -> None:
        from overtrace.remote.remotes import Remotes
        from overtrace.remote.sync.fetch import Fetcher

        store.objects.fetch = Fetcher(store, Remotes(folder, environ).openers)
        store.objects.fetch(id)

    def committed() -> None:
        nonlocal next_check
        after_commit()
        if time.monotonic() > next_check:
            next_check = time.monotonic() + _CHECK_SECONDS
            wake(store, environ)

    store.objects.fetch = fetch
    store.db.after_commit = committed
    wake(store, environ)
    return store


def wake(store: Store, environ: Mapping[str, str]) -> None:
    """Start background sync if it is wanted and not running, and do not wait for it."""
    if not (store.folder / WANTED).exists():
        return
    # Whoever is writing must not fail for this. The next write tries again.
    with ignoring(Busy, OSError):
        background_sync(store.folder).ensure(
            "overtrace.daemons.sync", [store.folder], {**os.environ, **environ}
        )


def background_sync(folder: Path) -> Service:
    return Service(folder / "remotes", "background")


def sync_troubles(store: Store) -> list[str]:
    """What the user has to resolve before everything syncs in the background again."""
    found = []
    for file in store.folder.glob(f"remotes/*/{TROUBLE}") if (store.folder / WANTED).exists() else ():
        with suppress(FileNotFoundError):
            found.append(os.fsdecode(file.read_bytes()))
    return found
