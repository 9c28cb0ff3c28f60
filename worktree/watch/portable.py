"""File events on macOS and Windows, where the system watches whole trees and reports with some delay."""

from __future__ import annotations

import os
import socket
import threading
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue

import watchfiles

from overtrace.store.errors import OvertraceError
from overtrace.system.log import ignoring

from .events import FileEvent, Happened


class RecursiveEvents:
    is_synchronous = False

    def __init__(self, roots: list[Path]) -> None:
        self._waiting: SimpleQueue[FileEvent] = SimpleQueue()
        self._failure: Exception | None = None
        self._wakeup_reader, self._wakeup_writer = socket.socketpair()
        self._wakeup_reader.setblocking(False)
        self._started, self._stopping = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._listen, args=(roots,), daemon=True)
        self._thread.start()
        self._started.wait()

    def add(self, folder: bytes) -> None:
        """Every folder under the roots is watched already."""

    def fileno(self) -> int:
        return self._wakeup_reader.fileno()

    def read(self) -> list[FileEvent]:
        if self._failure:
            raise OvertraceError(f"the system stopped reporting changes: {self._failure}", "start it again")
        with suppress(BlockingIOError):
            self._wakeup_reader.recv(1 << 16)
        return [self._waiting.get() for _ in range(self._waiting.qsize())]

    def close(self) -> None:
        self._stopping.set()
        self._wakeup_reader.close()
        self._thread.join()
        self._wakeup_writer.close()

    def _listen(self, roots: list[Path]) -> None:
        # The first answer, even an empty one, shows that the watches are in place.
        batches = watchfiles.watch(
            *roots,
            watch_filter=None,
            debounce=100,
            step=20,
            stop_event=self._stopping,
            rust_timeout=250,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        )
        try:
            for batch in batches:
                self._started.set()
                for _, path in batch:
                    self._waiting.put(FileEvent(os.fsencode(path.replace(os.sep, "/")), Happened.CHANGED))
                if batch:
                    self._wakeup_writer.send(b"!")
        except Exception as error:
            self._failure = error
            self._started.set()
            with ignoring(OSError):
                self._wakeup_writer.send(b"!")
