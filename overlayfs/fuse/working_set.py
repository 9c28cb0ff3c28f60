"""Remember what programs had to ask a mount for, so that the repository's next mounts can fetch it ahead.

Each daemon writes small files into one folder of the store. They are hints, and can be deleted. What has been
fetched ahead is never asked for again, so a hint is not renewed: it expires, and is learnt again if it is
still true.
"""

from __future__ import annotations

import marshal
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from functools import cache
from pathlib import Path

import trio

from overtrace.overlayfs.layer.nodes import Folder, Node, path_of
from overtrace.store.store import Store
from overtrace.system.log import ignoring
from overtrace.system.nofollow import write_file

from .prefetch import HINTS, LIST, MAX_HINTS, PAUSE_SECONDS, Hint

# With fewer folders than this, a first walk costs less than starting a process to make it.
_WORTH_WALKING = 100
# The same for a number of requests.
_WORTH_SAVING = 100
_SAVE_AFTER_SECONDS = 5
# A name that does not exist could be anything, even a password that was taken for a path. One that is tried
# in this many folders is a convention, such as `.gitignore` or `package.json`.
_CONVENTIONAL = 8


class WorkingSet:
    def __init__(self, store: Store) -> None:
        self._store = store
        # The process that fetches ahead. Its own requests say nothing.
        self._prefetcher = -1
        # Whether a program has made a request since the prefetcher was last told so.
        self.is_in_use = False
        self._requests: list[tuple[Node, bytes, int, int]] = []
        self._has_enough = trio.Event()

    def note(self, thread: int, node: Node, name: bytes, offset: int, size: int) -> None:
        """A read of a file or, with `LOOK_UP` or `LIST` as the size, a request to a folder."""
        if thread == self._prefetcher:
            return
        self.is_in_use = True
        if len(self._requests) < MAX_HINTS:
            self._requests.append((node, name, offset, size))
            if len(self._requests) == _WORTH_SAVING:
                self._has_enough.set()

    async def prefetch(self, tree: bytes, mount: Path) -> None:
        """Run `prefetch` on the mount. Cancelling ends it."""
        store = self._store
        walks = store.scanned_folders() >= _WORTH_WALKING
        if not walks and not any((store.folder / HINTS).glob("*")):
            return
        reads = not store.has_promises()  # content that a remote holds should come only when it is wanted
        command = [sys.executable, "-P", "-m", "overtrace.overlayfs.fuse.prefetch", str(store.folder)]
        command += [str(mount), tree.hex() * walks, "read" * reads]
        process = await trio.lowlevel.open_process(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL)
        self._prefetcher = process.pid
        assert process.stdin
        try:
            while process.returncode is None:
                with trio.move_on_after(PAUSE_SECONDS / 2), suppress(trio.BrokenResourceError):
                    if self.is_in_use:
                        self.is_in_use = False
                        await process.stdin.send_all(b".")
                    await process.wait()
        finally:
            process.kill()
            with trio.CancelScope(shield=True):
                await process.stdin.aclose()
                await process.wait()
            self._prefetcher = -1

    async def keep_saving(self) -> None:
        while True:
            await self._has_enough.wait()
            await trio.sleep(_SAVE_AFTER_SECONDS)
            self.save()

    def save(self) -> None:
        if len(self._requests) < _WORTH_SAVING:
            return
        hints = self._hints()
        self._requests, self._has_enough = [], trio.Event()
        if len(hints) < _WORTH_SAVING:
            return
        with ignoring(OSError):
            (self._store.folder / HINTS).mkdir(exist_ok=True)
            write_file(self._store.folder / HINTS, f"{time.time_ns():020}", marshal.dumps(hints))

    def _hints(self) -> list[Hint]:
        """Only for what another trace has too, and so nothing that this one has made or moved."""
        folder_path = cache(path_of)
        tried = Counter(name for _, name in {(n, name) for n, name, _, _ in self._requests if name})
        hints: dict[Hint, None] = {}
        for node, name, offset, size in self._requests:
            if not isinstance(node, Folder):
                if node.links and not node.is_own:
                    folder, name = node.links[0]
                    hints[folder_path(folder), name, offset, size] = None
                continue
            is_common = size == LIST or name in node.under or tried[name] >= _CONVENTIONAL
            if is_common and node.source == folder_path(node) and name not in node.own:
                hints[folder_path(node), name, 0, size] = None
        return list(hints)
