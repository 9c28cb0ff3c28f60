"""The process that follows a worktree: it cuts checkpoints as files change, and answers hooks."""

from __future__ import annotations

import json
import os
import selectors
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from overtrace.overlayfs import mount_table
from overtrace.store.errors import OvertraceError
from overtrace.store.traces import Trace
from overtrace.worktree import hook_formats, watcher_socket
from overtrace.worktree.checkout import Worktree
from overtrace.worktree.follower import Follower
from overtrace.worktree.notices import open_notices

from .describe import CheckpointData, describe
from .hooks import record_event
from .repo import Repo
from .snapshots import record, scan_lock
from .watching import claim

# After a failure, such as a full disk or a half-written settings file.
_RETRY_SECONDS = 2.0
# A watcher that only serves hooks ends this long after the last one, and sooner once its session has ended.
_IDLE_SECONDS = 3600.0
_LINGER_SECONDS = 30.0
# A hook that stalls while it sends must not hold up checkpoints.
_REQUEST_SECONDS = 2.0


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
        self._name = watcher_socket.socket_name(repo.worktree.root)
        self._is_stopping = False
        self._idle_until = time.monotonic() + _IDLE_SECONDS
        self._retry_at = 0.0
        self._last_error = ""
        self._head: int | None = None

    def run(self, on_ready: Callable[[], None]) -> None:
        """Until a signal comes, or the worktree is gone. Call it in the main thread."""
        worktree = self.repo.worktree
        with ExitStack() as stack:
            selector = stack.enter_context(selectors.DefaultSelector())
            stack.enter_context(claim(self.repo, self.records))
            notices = stack.enter_context(closing(open_notices(_roots(worktree))))
            self.follower = Follower(self.repo.store, worktree, notices)
            selector.register(notices, selectors.EVENT_READ, self.follower.listen)
            with self.repo.progress("Reading the worktree") as progress, self._turn():
                self.follower.catch_up(progress)
                if self.records:
                    self._record()
            selector.register(stack.enter_context(self._signals()), selectors.EVENT_READ, lambda: None)
            if watcher_socket.IS_SUPPORTED:
                listener = stack.enter_context(self._listening())
                selector.register(listener, selectors.EVENT_READ, lambda: self._serve(listener))
            on_ready()
            while not self._is_stopping and self._is_in_place():
                for key, _ in selector.select(self._delay()):
                    key.data()
                if self._delay() == 0:
                    self._on_due()
            if self.records and self._is_in_place():
                self.settle()

    def settle(self) -> Trace:
        with self._turn():
            self.follower.catch_up()
            return self._record()

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with scan_lock(self.repo.store, self.repo.worktree), self.repo.store.pinned():
            yield

    def _record(self) -> Trace:
        trace = record(self.repo, self.repo.worktree, self.follower.tree, self.follower.nested, "edit")
        if self._head not in (None, trace.head):
            self.on_checkpoint(describe(self.repo.store, self.repo.store.traces.head(trace), trace.name))
        self._head = trace.head
        return trace

    def _delay(self) -> float | None:
        if not self.records:
            return max(0.0, self._idle_until - time.monotonic())
        delay = self.follower.delay()
        return None if delay is None else max(delay, self._retry_at - time.monotonic())

    def _on_due(self) -> None:
        if not self.records:
            self._is_stopping = True
            return
        try:
            self.settle()
            self._last_error = ""
        except OvertraceError as error:
            self.follower.distrust()
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            if error.message != self._last_error and self._is_in_place():
                self.on_error(error)
            self._last_error = error.message

    def _is_in_place(self) -> bool:
        try:
            same = watcher_socket.socket_name(self.repo.worktree.root) == self._name
        except OSError:
            return False
        return same and self.repo.store.db.path.exists()

    def _serve(self, listener: socket.socket) -> None:
        # A hook that is declined, or gets no answer, does the work itself and reports what goes wrong.
        with suppress(Exception), listener.accept()[0] as connection:
            connection.settimeout(_REQUEST_SECONDS)
            with connection.makefile("rb") as stream:
                agent, folder, payload = stream.read().split(b"\0", 2)
            connection.sendall(self._answer(os.fsdecode(agent), os.fsdecode(folder), payload))

    def _answer(self, agent: str, own_folder: str, payload: bytes) -> bytes:
        event = hook_formats.read_event(agent, payload)
        if event is None:
            return watcher_socket.HANDLED
        folder = Path(hook_formats.folder_of(event, own_folder))
        if event.kind in (hook_formats.CREATE_WORKTREE, hook_formats.REMOVE_WORKTREE) or not self._has(
            folder
        ):
            return watcher_socket.DECLINED
        has_ended = event.kind == hook_formats.END
        self._idle_until = time.monotonic() + (_LINGER_SECONDS if has_ended else _IDLE_SECONDS)
        if not self.follower.notices.is_prompt:
            self.follower.distrust()
        self.repo.cwd = folder
        data = record_event(self.repo, event, lambda _: self.settle())
        return watcher_socket.HANDLED + hook_formats.answer(event, data["context"])

    def _has(self, folder: Path) -> bool:
        root = self.repo.worktree.root
        if not folder.is_relative_to(root) or mount_table.around(folder):
            return False
        checkout = Worktree.around(folder)
        return checkout is None or checkout.root == root

    @contextmanager
    def _listening(self) -> Iterator[socket.socket]:
        file = Path(watcher_socket.socket_folder(), self._name)
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        file.unlink(missing_ok=True)
        with socket.socket(socket.AF_UNIX) as listener:
            watcher_socket.attach(listener, self._name, listens=True)
            listener.listen()
            try:
                yield listener
            finally:
                file.unlink(missing_ok=True)

    @contextmanager
    def _signals(self) -> Iterator[socket.socket]:
        """A socket that becomes readable when the watcher is told to stop."""

        def stop(*_: object) -> None:
            self._is_stopping = True

        bell, ringer = socket.socketpair()
        with bell, ringer, ExitStack() as handlers:
            ringer.setblocking(False)
            handlers.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(ringer.fileno()))
            for number in (signal.SIGINT, signal.SIGTERM):
                handlers.callback(signal.signal, number, signal.signal(number, stop))
            yield bell


def _roots(worktree: Worktree) -> list[Path]:
    common = worktree.common_dir
    return [worktree.root] + ([common] if common and not common.is_relative_to(worktree.root) else [])


def main() -> None:
    """A detached watcher. Its starter reads stdout to the end, and finds nothing there or an error."""
    root, mode = sys.argv[1:]

    def log(error: OvertraceError) -> None:
        print(time.strftime("%F %T"), error.message, error.hint, sep="  ", file=sys.stderr, flush=True)

    def let_go() -> None:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    try:
        with Repo(root) as repo:
            Watcher(repo, mode == "record", lambda _: None, log).run(let_go)
    except OvertraceError as error:
        with suppress(BrokenPipeError):
            os.write(sys.stdout.fileno(), json.dumps(error.to_json()).encode())
        sys.exit(error.exit_status)


if __name__ == "__main__":
    main()
