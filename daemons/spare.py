"""Keeps the one spare trace, for the worktree that is its argument. It is a fork of the resident process.

It ends when the spare is given away or goes out of date, when the resident process ends, or on SIGTERM.
"""

from __future__ import annotations

import os
import select
import signal
import socket
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from overtrace.ops.core.repo import Repo
from overtrace.ops.run import residents, spare
from overtrace.overlayfs.mount import client, idle
from overtrace.store.errors import OvertraceError
from overtrace.store.sqlite.database import lock
from overtrace.system import ipc, linux, log, resident
from overtrace.system.home import data_folder

# The run that asked is just ending, and a script may be about to start the next or delete the repository.
_PAUSE_SECONDS = 0.3
_LARGEST_REQUEST = 1 << 20


class _Keeper:
    def __init__(self, kept: spare.Spare) -> None:
        self.spare = kept
        self.is_over = False

    def serve(self, listener: socket.socket, ends: list[int]) -> None:
        """`ends` turn readable when we must end."""
        detector = self.spare.detector
        while not self.is_over:
            ready = select.select([listener.fileno(), detector.events.fileno(), *ends], [], [])[0]
            if listener.fileno() in ready:
                with listener.accept()[0] as connection, suppress(ConnectionError):
                    # Without a message, someone only looked whether we are listening.
                    if message := ipc.receive(connection, _LARGEST_REQUEST):
                        connection.sendall(self._answer(message))
            elif detector.has_event() or any(end in ready for end in ends):
                return

    def _answer(self, message: bytes) -> bytes:
        try:
            operation, arguments = ipc.read_request(message, _LARGEST_REQUEST)
            return ipc.reply(getattr(self, f"do_{operation}")(**arguments))
        except Exception as error:  # the command makes a trace of its own, and meets the error there
            log.failure("the spare was not used", error)
            self.is_over = True
            return ipc.reply(None)

    def do_check(self, since: float | None = None) -> bool:
        self.is_over = not self.spare.check(since)
        return not self.is_over

    def do_size(self) -> int:
        """The memory of its mount's daemon."""
        daemon = client.tell_daemon(self.spare.repo.store, self.spare.trace, "describe")
        return idle.memory_of(daemon["pid"]) if daemon else 0

    def do_suits(self, need: list[object]) -> bool:
        return need == self.spare.need and self.do_check() and self.spare.is_current

    def do_give(self, need: list[object], since: float, name: str, link: str, with_network: bool) -> Any:
        if need != self.spare.need or not self.do_check(since):
            return None
        self.is_over = True
        return self.spare.give(name, Path(link), with_network)


def main() -> None:
    assert resident.parent
    home, root = Path(data_folder()), sys.argv[1]
    # Signals only wake the loop, so that nothing is left half made.
    stopped, stopping = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(stopping)
    signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        ends = [stopped, linux.pidfd_open(resident.parent[0])]
        if not select.select(ends, [], [], _PAUSE_SECONDS)[0] and os.path.exists(resident.parent[1]):
            _keep(home, root, ends)
    except (OvertraceError, OSError) as error:
        log.debug("there is no spare for %s: %r", root, error)


def _keep(home: Path, root: str, ends: list[int]) -> None:
    service = residents.spare_service(home)
    with ExitStack() as stack:
        # Opening a folder whose repository has just been deleted would make a store for it.
        if not os.path.exists(f"{root}/.git"):
            return
        repo = stack.enter_context(Repo(root))
        with lock(residents.spare_ban(home)):
            if residents.ask_spare(home, "suits", need=residents.need_of(repo)):
                return
            service.stop()
            other = idle.Idle.find(home)
            if other and other.is_favoured and idle.memory_of(other.pid) > idle.MEMORY // 2:
                return
            stack.enter_context(service.claim())
        if not os.path.exists(home / resident.SOCKET):
            return
        keeper = _Keeper(stack.enter_context(spare.kept(repo)))
        with ipc.listen(residents.spare_socket(home)) as listener:
            keeper.serve(listener, ends)
