"""The process that follows a worktree: it cuts checkpoints as files change, and answers hooks."""

from __future__ import annotations

import os
import selectors
import signal
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from overtrace.ops.core.describe import CheckpointData, describe
from overtrace.ops.core.repo import Repo
from overtrace.ops.core.snapshots import record, scan_lock
from overtrace.ops.stories import queue
from overtrace.store.errors import OvertraceError
from overtrace.store.traces import Trace
from overtrace.system import hook_socket, ipc
from overtrace.worktree import registry
from overtrace.worktree.git.repository import Worktree
from overtrace.worktree.scan import Progress
from overtrace.worktree.secrets.scrubber import CurrentScrubber
from overtrace.worktree.watch.incremental_scan import IncrementalScanner
from overtrace.worktree.watch.source import open_file_events

from .hook_server import HookServer
from .service import claim

# After a failure, such as a full disk or a half-written settings file.
_RETRY_SECONDS = 2.0


class Watcher:
    """Unless it `records`, it only keeps count of changes, so that a hook need not scan for them."""

    def __init__(
        self,
        repo: Repo,
        records: bool,
        on_checkpoint: Callable[[CheckpointData], None],
        on_error: Callable[[OvertraceError], None],
    ) -> None:
        self.repo = repo
        self.records = records
        self.on_checkpoint = on_checkpoint
        self.on_error = on_error
        self._name = hook_socket.socket_name(repo.worktree.root)
        self._is_stopping = False
        self._hooks: HookServer | None = None
        self._retry_at = 0.0
        self._last_error = ""
        self._head: int | None = None
        self._secrets = CurrentScrubber(lambda: repo.worktree, {}, repo.store.folder)

    def run(self, on_ready: Callable[[], None]) -> None:
        """Until a signal comes, or the worktree is gone. Call it in the main thread."""
        self._follow(on_ready)
        while self.records and not self._is_stopping and self._is_in_place():
            self.repo.reopen()  # its `.git` has been removed or replaced
            self._head = None
            self._follow(lambda: None)

    def _follow(self, on_ready: Callable[[], None]) -> None:
        worktree = self.repo.worktree
        with ExitStack() as stack:
            selector = stack.enter_context(selectors.DefaultSelector())
            stack.enter_context(claim(self.repo, self.records))
            events = stack.enter_context(closing(open_file_events(_roots(worktree))))
            self.scanner = IncrementalScanner(self.repo.store, worktree, events)
            selector.register(events, selectors.EVENT_READ, self.scanner.listen)
            if self.records:
                with self.repo.progress("Reading the worktree") as progress:
                    self.flush(progress)
            selector.register(stack.enter_context(self._signals()), selectors.EVENT_READ, lambda: None)
            if ipc.IS_SUPPORTED:
                self._hooks = stack.enter_context(closing(HookServer(self.repo, self._flush_for_hook)))
                selector.register(self._hooks, selectors.EVENT_READ, self._hooks.serve)
            if self.records:
                queue.attend(self.repo, os.getpid())
            on_ready()
            while not self._is_stopping and self._is_in_place() and self._is_same_repository():
                for key, _ in selector.select(self._delay()):
                    key.data()
                if self._delay() == 0 and self._is_same_repository():
                    self._on_due()
            if self.records and self._is_in_place():
                if self._is_same_repository():
                    self.flush()
                elif not self._is_stopping:
                    time.sleep(_RETRY_SECONDS)  # the rest of an `rm -rf` or a `git init` may be on its way

    def _flush_for_hook(self) -> Trace:
        if not self.scanner.events.is_synchronous:
            self.scanner.invalidate()
        return self.flush()

    def flush(self, progress: Progress | None = None) -> Trace:
        store, worktree = self.repo.store, self.repo.worktree
        with scan_lock(store, worktree), store.pinned():
            self.scanner.catch_up(progress)
            trace = record(self.repo, worktree, self.scanner.tree, self.scanner.nested, "edit")
        if self._head not in (None, trace.head):
            self.on_checkpoint(describe(store, store.traces.head(trace), trace.name))
        self._head = trace.head
        return trace

    def _delay(self) -> float | None:
        if not self.records:
            return max(0.0, self._hooks.idle_at - time.monotonic()) if self._hooks else 0.0
        delay = self.scanner.delay()
        return None if delay is None else max(delay, self._retry_at - time.monotonic())

    def _on_due(self) -> None:
        if not self.records:
            self._is_stopping = True
            return
        try:
            self.flush()
            self._secrets.get()  # a value that was just pasted stays known when it has left its hidden file
            self._last_error = ""
        except OvertraceError as error:
            self.scanner.invalidate()
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            if error.message != self._last_error and self._is_in_place():
                self.on_error(error)
            self._last_error = error.message

    def _is_same_repository(self) -> bool:
        return not registry.has_changed(self.repo.home, self.repo.worktree, self.repo.store.folder.name)

    def _is_in_place(self) -> bool:
        try:
            same = hook_socket.socket_name(self.repo.worktree.root) == self._name
        except OSError:
            return False
        return same and self.repo.store.db.path.exists()

    @contextmanager
    def _signals(self) -> Iterator[socket.socket]:
        """A socket that becomes readable when the watcher is told to stop."""

        def stop(*_: object) -> None:
            self._is_stopping = True

        reader, writer = socket.socketpair()
        with reader, writer, ExitStack() as handlers:
            writer.setblocking(False)
            handlers.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer.fileno()))
            for number in (signal.SIGINT, signal.SIGTERM):
                handlers.callback(signal.signal, number, signal.signal(number, stop))
            yield reader


def _roots(worktree: Worktree) -> list[Path]:
    common = worktree.common_dir
    return [worktree.root] + ([common] if common and not common.is_relative_to(worktree.root) else [])
