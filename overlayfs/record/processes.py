"""The process behind a request."""

from __future__ import annotations

import os
import re
import shlex
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache

from overtrace.store.checkpoints import Process
from overtrace.worktree.secrets.patterns import scrub

MAX_COMMAND = 200
# Thread ids are used again, but not this soon.
_TRUSTED_SECONDS = 1.0
_READ_SIZE = 4096
_PATIENCE = 0.05

_readers = ThreadPoolExecutor(4)


class Writer:
    __slots__ = ("command", "has_written", "name", "pid")

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.name = self.command = b""
        self.has_written = False
        self.look()

    def look(self) -> None:
        self.name = _read(self.pid, "comm").rstrip(b"\n") or self.name
        # The command line is behind the process's memory lock. One of its threads can hold that while it
        # waits for us to take its mapped pages, so we must be able to give up.
        with suppress(TimeoutError):
            _readers.submit(self._read_command).result(_PATIENCE)

    def _read_command(self) -> None:
        self.command = _read(self.pid, "cmdline") or self.command

    @property
    def is_alive(self) -> bool:
        return _read(self.pid, "statm")[:1] not in (b"", b"0")  # a zombie has no memory

    def describe(self) -> Process:
        return Process(self.pid, self.name.decode(errors="replace"), _command_line(self.command))


class Writers:
    def __init__(self) -> None:
        self._threads: dict[int, Writer | None] = {}
        self._processes: dict[int, Writer] = {}
        self._expiry = 0.0

    def find(self, thread: int, now: float) -> Writer | None:
        """Call it before replying, while the thread still waits. Mapped pages come from no thread."""
        if now > self._expiry:
            self._threads.clear()
            self._processes.clear()
            self._expiry = now + _TRUSTED_SECONDS
        try:
            return self._threads[thread]
        except KeyError:
            found = re.search(rb"\nTgid:\t(\d+)", _read(thread, "status")) if thread else None
        writer = None
        if found:
            pid = int(found[1])
            writer = self._processes[pid] = self._processes.get(pid) or Writer(pid)
        self._threads[thread] = writer
        return writer


def _read(pid: int, name: str) -> bytes:
    try:
        descriptor = os.open(f"/proc/{pid}/{name}", os.O_RDONLY)
        try:
            return os.read(descriptor, _READ_SIZE)
        finally:
            os.close(descriptor)
    except OSError:
        return b""


@lru_cache(maxsize=64)
def _command_line(raw: bytes) -> str:
    words = raw.rstrip(b"\0").decode(errors="replace").split("\0")
    # Before quoting, which would hide where a value ends, and again after, for `--token VALUE`.
    line = scrub(shlex.join(map(scrub, words)))
    return line if len(line) <= MAX_COMMAND else line[: MAX_COMMAND - 1] + "…"
