"""Let inotify watchers hear of changes that did not come through the mount, such as a restore.

Linux raises file events only for system calls, and FUSE has no way to ask for one. So once the kernel has
forgotten what changed, a process (`replayer`) makes the matching calls, and the daemon answers that process
alone as if each change were still to be made. Nothing changes again. Watches are on inodes, so they fire in
every mount namespace, sandboxes included.
"""

from __future__ import annotations

import errno
import marshal
import stat
import subprocess
import sys
from itertools import groupby
from pathlib import Path

import trio

from overtrace.overlayfs.layer.nodes import CHANGED, CREATED, REMOVED, ROOT, Event, Node
from overtrace.system import log
from overtrace.system.log import ignoring

from . import protocol, replayer
from .filesystem import Filesystem
from .protocol import ATTR_IN_ENTRY, BODY
from .replies import describe, entry

# Where the name starts in a request that creates one.
_CREATIONS = {
    protocol.MKNOD: BODY + protocol.MKNOD_IN.size,
    protocol.MKDIR: BODY + protocol.MKDIR_IN.size,
    protocol.SYMLINK: BODY,
}
_ACTIONS = {CREATED: replayer.create, CHANGED: replayer.change, REMOVED: replayer.remove}
_BATCH = 500
# For one batch. The replayer can be kept waiting by a folder's lock, and a command should not be.
_TIMEOUT_SECONDS = 30


class Replay:
    """Answers the replayer's requests."""

    def __init__(self, filesystem: Filesystem) -> None:
        self.filesystem = filesystem
        # The replayer's, while it lives.
        self.thread = -1
        # By folder and name, the nodes whose event is still to be raised.
        self._created: dict[tuple[int, bytes], Node] = {}
        self._removed: dict[tuple[int, bytes], Node] = {}

    def expect(self, events: list[Event]) -> None:
        self._created = {(e.folder, e.name): e.node for e in events if e.kind == CREATED}
        self._removed = {(e.folder, e.name): e.node for e in events if e.kind == REMOVED}

    def answer(self, opcode: int, inode: int, request: memoryview) -> bytes | int | None:
        """None for a request that changes nothing, and is served like anyone else's."""
        if opcode == protocol.SETATTR:  # the kernel takes the size from this reply
            self.filesystem.layer.resized.discard(inode)
            return describe(self.filesystem.layer.nodes[inode])[ATTR_IN_ENTRY:]
        if opcode not in (protocol.LOOKUP, protocol.UNLINK, protocol.RMDIR, *_CREATIONS):
            return None
        name = bytes(request[_CREATIONS.get(opcode, BODY) :]).partition(b"\0")[0]
        key = inode, name
        if key == (ROOT, replayer.PROBE):
            return replayer.RECOGNISED
        # Programs go on working meanwhile, so an event is raised only while it is still true.
        present = self.filesystem.lookup(inode, name)
        is_new = present is not None and self._created.get(key) is present
        if opcode in _CREATIONS:
            return entry(self._created.pop(key)) if is_new else errno.EEXIST
        removed = None if present else self._removed.get(key)
        if opcode != protocol.LOOKUP:
            return 0 if removed else errno.ENOENT
        if removed:
            return entry(removed, is_cached=False, extra_links=1)
        return errno.ENOENT if is_new else None  # unlike `ABSENT`, this is not cached


class FileEvents:
    """Runs the replayer, which starts with the first event and then waits for more."""

    def __init__(self, replay: Replay, mount: Path) -> None:
        self._replay = replay
        self._layer = replay.filesystem.layer
        self._layer.events = []
        self._mount = mount
        self._process: trio.Process | None = None
        self._lock = trio.Lock()

    def take(self) -> list[Event]:
        """The events so far. Pass them to `send` once the kernel has forgotten what is outdated now."""
        events, self._layer.events = self._layer.events or [], []
        return events

    async def send(self, events: list[Event]) -> None:
        """Returns when the watchers have been told, and the replayer holds nothing open in the mount."""
        async with self._lock:
            self._replay.expect(events)
            try:
                wanted = list(filter(self._may_be_watched, events))
                for start in range(0, len(wanted), _BATCH):
                    with trio.fail_after(_TIMEOUT_SECONDS):
                        await self._send_batch(wanted[start : start + _BATCH])
            except (OSError, trio.BrokenResourceError, trio.TooSlowError) as error:
                log.failure("file watchers were not told of a change", error)
                await self.stop()
            finally:
                self._replay.expect([])
                for event in events:
                    self._layer.forget(event.node.inode, 1)

    async def stop(self) -> None:
        if process := self._process:
            with ignoring(OSError):
                process.kill()
            await process.wait()
            self._process, self._replay.thread = None, -1

    def _may_be_watched(self, event: Event) -> bool:
        """By now the kernel has let go of removed inodes, unless something such as a watch holds them."""
        folder = self._layer.nodes.get(event.folder)
        if folder and (folder.links or folder.inode == ROOT):
            return True
        return max(event.node.lookups, folder.lookups if folder else 0) > 1  # one is its event's

    async def _send_batch(self, events: list[Event]) -> None:
        if self._process is None:
            command = [sys.executable, "-I", "-S", replayer.__file__, str(self._mount)]
            self._process = await trio.lowlevel.open_process(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd="/"
            )
            self._replay.thread = self._process.pid
        assert self._process.stdin and self._process.stdout
        folders = [
            (path, [(_ACTIONS[e.kind].__name__, e.name, stat.S_IFMT(e.node.mode)) for e in some])
            for path, some in groupby(events, key=lambda event: event.path)
        ]
        await self._process.stdin.send_all(marshal.dumps(folders))
        if not await self._process.stdout.receive_some(1):
            raise OSError("the replayer has ended")
