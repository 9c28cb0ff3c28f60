"""The process that syncs in the background. Any use of the store starts it, and it ends when all is quiet."""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

from overtrace.ops.core.open_store import WANTED, background_sync
from overtrace.ops.core.repo import Repo
from overtrace.ops.share.sync import sync_with
from overtrace.overlayfs.mount import table
from overtrace.remote.format import facts
from overtrace.remote.remotes import Remotes
from overtrace.store.errors import OvertraceError, Refused
from overtrace.store.sqlite.database import Busy
from overtrace.store.store import Store
from overtrace.story.db.database import StoryDatabase
from overtrace.system import log, process

_TICK = 0.5
# Seconds from the first change of a batch until it is sent, and between looks at a quiet remote.
_BATCH, _POLL = 2, 30
_LONGEST_PAUSE = 300
# How long it stays after the last change: when all is sent, and while it waits for a remote to return.
_IDLE, _OFFLINE = 60, 3600


class _Background:
    def __init__(self, repo: Repo) -> None:
        self.repo = repo
        self.store = repo.store
        self._version: object = None
        self._stamps: object = None
        self._failures = 0

    def run(self) -> None:
        seen = self._state()
        changed = time.monotonic()
        due = changed + _BATCH
        while (self.store.folder / WANTED).exists():
            time.sleep(_TICK)
            now = time.monotonic()
            if (state := self._state()) != seen:
                seen, changed = state, now
                due = due if self._failures else min(due, now + _BATCH)
            elif now > changed + (_OFFLINE if self._failures else _IDLE) and not self._has_mounts():
                return
            if now >= due:
                if not self._sync():
                    return
                pause = min(_BATCH * 2**self._failures, _LONGEST_PAUSE) if self._failures else _POLL
                due = time.monotonic() + pause

    def _sync(self) -> bool:
        """False if only other credentials can help, which the next start may bring."""
        errors = []
        addresses = [each for each in Remotes(self.store.folder, os.environ).all() if each.background]
        for address in addresses:
            try:
                sync_with(self.repo, address.name, in_background=True)
            except OvertraceError as error:
                errors.append(error)
        self._failures = min(self._failures + 1, 10) if errors else 0
        is_hopeless = len(errors) == len(addresses) and all(isinstance(each, Refused) for each in errors)
        return not is_hopeless or self._failures < 4

    def _state(self) -> object:
        """Changes when there may be something to send."""
        store = self.store
        if (version := store.db.data_version()) != self._version:
            self._version = version
            self._stamps = facts.stamps(store), max(store.redactions().values(), default=0)
        if not StoryDatabase.exists(store.folder):
            return self._stamps
        from overtrace.story.db.exchange import position

        with StoryDatabase(store.folder) as database:
            return self._stamps, position(database)

    def _has_mounts(self) -> bool:
        return any(mount.store == self.store.folder.name for mount in table.mounts())


def main() -> None:
    folder = Path(sys.argv[1])
    log.to_file(background_sync(folder).log_file)
    with suppress(Busy), background_sync(folder).claim():  # a twin may have been quicker
        with Store(folder) as store:
            roots = store.worktrees.roots().values()
        for root in [root for root in roots if os.path.isdir(root)][:1]:
            with Repo(root, {**os.environ, "OVERTRACE_HOME": str(folder.parents[1])}) as repo:
                if repo.store.folder == folder:
                    _Background(repo).run()


if __name__ == "__main__":
    process.run_as_daemon(main)
