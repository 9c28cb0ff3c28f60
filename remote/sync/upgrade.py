"""Shut out a background sync that an older version started, before this one writes to the store.

It would send new checkpoints without their git state and operations, and they would then count as sent.
"""

from __future__ import annotations

from pathlib import Path

from overtrace.remote.remotes import Remotes
from overtrace.store.errors import Damaged
from overtrace.store.sqlite.database import Database
from overtrace.system.log import ignoring

from .mirror import FORMAT


def migrate_mirrors(store_folder: Path) -> None:
    """A sync opens the mirror each time, and refuses a newer format. One that is under way ends first."""
    remotes = Remotes(store_folder, {})
    with remotes.lock():
        for folder in remotes.folder.glob("*/"):
            with ignoring(Damaged):  # no version can sync with that
                Database(folder / "mirror.db", Path(__file__).with_name("mirror.sql"), FORMAT).close()
