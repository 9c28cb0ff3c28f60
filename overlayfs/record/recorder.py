"""When to cut a checkpoint. Handlers tell the recorder what they are about to do."""

from __future__ import annotations

import re
import time
from contextlib import suppress
from typing import NamedTuple

from overtrace.overlayfs.layer.namespace import Layer
from overtrace.overlayfs.layer.nodes import File, Folder, Later, Node
from overtrace.worktree.policy.names import IGNORE_FILE, is_scratch_name
from overtrace.worktree.watch import commands

from .capture import Capture
from .freeze import Cutter, NewVersions
from .processes import Writer, Writers

# A file that rests this long has a version.
QUIET = 0.05
# Under steady writes, a cut comes at least this often.
STEADY = 1.0
# Each cut hashes a folder's whole listing. Above this many entries they come less often in proportion, or
# the work of filling the folder would grow with the square of its size.
_WIDE = 10_000
# A new file with such a name is probably the first half of an atomic save. It is given this long to be
# renamed, which keeps it out of the history, and with it a secret that is saved this way.
_TEMPORARY = re.compile(
    rb"(?is)sed\w{6}|\.goutputstream-.*|\..+\.\w{6}|.*(?<![a-z])te?mp(?!l).*|.*\.(?:new|part)"
)
_TEMPORARY_SECONDS = 1.0
# A command that wants a cut must get every file, so it waits for the rename, but only this long.
RENAME_SECONDS = 0.25


class Cut(NamedTuple):
    versions: NewVersions
    time: int
    cause: str
    writer: Writer | None


class Recorder:
    def __init__(self, layer: Layer, capture: Capture, cutter: Cutter, writers: Writers) -> None:
        self.layer = layer
        self.capture = capture
        self.cutter = cutter
        # Waiting to be saved.
        self.cuts: list[Cut] = []
        self.now = time.monotonic()
        self._steady = STEADY
        self._writers = writers
        # Who is making the present request, who made the last captured change, and all since the last cut.
        self._caller: Writer | None = None
        self._author: Writer | None = None
        self._authors: set[int] = set()
        self._first_change = self._last_change = 0.0
        # Whether all that awaits a cut is what the last one held back, such as a temporary file.
        self._is_holding_only = False
        # When a cut was first put off for a command that is still running.
        self._waiting_since = 0.0
        # The newest file with a temporary name, and that name.
        self._temporary: File | None = None
        self._temporary_links: list[tuple[Folder, bytes]] = []

    @property
    def due(self) -> float | None:
        """When to call `tick`, on the monotonic clock."""
        if not self.layer.root.is_queued:
            return None
        if self._is_holding_only:
            return self._last_change + _TEMPORARY_SECONDS + QUIET
        return min(self._last_change + QUIET, self._first_change + self._steady)

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() >= self._first_change + self._steady

    def tick(self) -> None:
        self.now = time.monotonic()
        if (due := self.due) is not None and self.now >= due:
            if self._is_mid_command():
                self._first_change = self._last_change = self.now
                return
            with suppress(Later):  # it stays due
                self._cut("edit" if self.now >= self._last_change + QUIET else "partial")

    def _is_mid_command(self) -> bool:
        """Whether the only writer is a program such as `rm -r` or `git checkout`, and has more to do."""
        author = self._author
        if author is None or self._authors != {author.pid} or self._is_holding_only:
            return False
        self._waiting_since = self._waiting_since or self.now
        return (
            self.now < self._waiting_since + commands.LONGEST_WAIT
            and commands.is_one_change(author.name, author.command)
            and author.is_alive
        )

    def cut_all(self, cause: str = "edit") -> bool:
        """False if the layer must be saved first."""
        try:
            self._finish(self.cutter.cut(lambda *_: False), cause)
        except Later:
            return False
        return True

    def stay_busy(self) -> None:
        """The time that a writer spent waiting for us was no rest."""
        if self.layer.root.is_queued and not self._is_holding_only:
            self._last_change = time.monotonic()

    def before_change(self, thread: int, folder: Folder, name: bytes, node: Node) -> None:
        """The thread is about to change this name, or the node that has it."""
        self.now = now = time.monotonic()
        caller = self._caller = self._writers.find(thread, now)
        if not self.layer.root.is_queued or self._is_holding_only:
            self._first_change = self._last_change = now
            self._is_holding_only = False
        if caller is self._author and caller is not None:
            self._authors.add(caller.pid)
            self._last_change = now
        elif self.capture.would_hold(folder, name, node):
            self._hand_over(caller, node)
            self._last_change = now

    def before_write(self, thread: int, node: File, offset: int) -> None:
        earlier, written = node.writer, node.written
        self.before_node_change(thread, node)
        caller = self._caller
        if caller and not caller.has_written:
            # A shell opens the file, and only then becomes the program that writes it.
            caller.has_written = True
            caller.look()
        if node.version is None and node.size:
            is_taken_over = earlier and caller and earlier.pid != caller.pid and offset < node.size
            has_rested = self.now - written >= QUIET and not (
                offset >= node.size and (self._is_temporary(node) or self._is_mid_command())
            )
            if is_taken_over or has_rested:
                self.before_loss(node)
        node.writer, node.written = self._caller, time.monotonic()

    def before_node_change(self, thread: int, node: Node) -> None:
        if node.links:
            self.before_change(thread, *node.links[0], node)

    def created(self, name: bytes, node: File) -> None:
        if name == IGNORE_FILE and self._caller:
            self._caller.look()  # it matters whether this is git, which a shell may just have become
        node.writer, node.written = self._caller, time.monotonic()
        if _TEMPORARY.fullmatch(name):
            self._temporary, self._temporary_links = node, list(node.links)

    @property
    def is_mid_save(self) -> bool:
        """Whether a program has just written a temporary file, and may be about to rename it."""
        node = self._temporary
        if node is None or not self._is_temporary(node) or time.monotonic() - node.written > RENAME_SECONDS:
            return False
        return node.writer is not None and node.writer.is_alive and self.capture.holds(node)

    def before_loss(self, node: Node, replacement: Node | None = None) -> None:
        """The node's content is about to be truncated, removed or replaced."""
        if type(node) is File and node.version is None and node.size and self.capture.holds(node):
            self._cut("edit", needed=node, unwanted=replacement)
            self._author = self._caller
            self._authors = {self._caller.pid} if self._caller else set()

    def before_move(self, folder: Folder, name: bytes, node: Node, to: Folder, new_name: bytes) -> None:
        """A move out of the captured paths loses a version too, as when an editor makes its backup."""
        has_news = node.is_queued if isinstance(node, Folder) else node.version is None
        is_known = has_news and (name in self.capture.recorded(folder) or is_scratch_name(new_name))
        if is_known and self.capture.holds(node) and not self.capture.would_hold(to, new_name, node):
            self._cut("edit", needed=node)

    def _is_temporary(self, node: File) -> bool:
        return node is self._temporary and node.links == self._temporary_links

    def _hand_over(self, caller: Writer | None, node: Node) -> None:
        """Give each process its own checkpoint, unless several are writing side by side."""
        author = self._author
        is_other = author and caller and author.pid != caller.pid and self._authors
        if is_other and author and caller and (caller.pid not in self._authors or not author.is_alive):
            # What a shell has only emptied for its child belongs to the child.
            self._cut("edit", unwanted=None if node.size else node)
            self._is_holding_only = False
        if caller or not self._authors:
            self._author = caller
        if caller:
            self._authors.add(caller.pid)

    def _cut(self, cause: str, needed: Node | None = None, unwanted: Node | None = None) -> None:
        def hold_back(folder: Folder, name: bytes, node: File) -> bool:
            if node is needed:
                return False
            if not self.cutter.content.is_quick_to_cut(node):
                return True
            if name in self.capture.recorded(folder):
                return node is unwanted and not node.size
            is_young = self.now - node.written < _TEMPORARY_SECONDS
            return node is unwanted or (is_young and _TEMPORARY.fullmatch(name) is not None)

        self._finish(self.cutter.cut(hold_back), cause)
        self._first_change = self.now
        self._is_holding_only = needed is None and self.layer.root.is_queued

    def _finish(self, versions: NewVersions, cause: str) -> None:
        if versions:
            self.cuts.append(Cut(versions, time.time_ns(), cause, self._author))
        self._steady = STEADY * max(1, self.cutter.widest / _WIDE)
        self._authors = set()
        self._waiting_since = 0.0
        if not self.layer.root.is_queued:
            self._author = None
