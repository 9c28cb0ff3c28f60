"""The process behind a request."""

from __future__ import annotations

import os
import re
import shlex
import signal
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING

from overtrace.store.checkpoints import Process
from overtrace.store.errors import OvertraceError
from overtrace.system import log, proc

if TYPE_CHECKING:
    from overtrace.worktree.secrets.scrubber import Scrubber

MAX_COMMAND = 200
# Thread ids are used again, but not this soon.
_TRUSTED_SECONDS = 1.0
_READ_SIZE = 4096
_READ_TIMEOUT = 0.05
_SIGNAL_MASK = re.compile(rb"\n(S\w{5}):\t([0-9a-f]{16})")
_NOT_FATAL = ("CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG", "WINCH")

_readers = ThreadPoolExecutor(4)


class Writer:
    __slots__ = ("_described", "_scrubber", "command", "has_written", "name", "pid")

    def __init__(self, pid: int, scrubber: Callable[[], Scrubber]) -> None:
        self._scrubber = scrubber
        # The last command line that was scrubbed, and the result.
        self._described = (b"", "")
        self.pid = pid
        self.name = self.command = b""
        self.has_written = False
        self.look()

    def look(self) -> None:
        self.name = proc.read(self.pid, "comm", _READ_SIZE).rstrip(b"\n") or self.name
        # The command line is behind the process's memory lock. One of its threads can hold that while it
        # waits for us to take its mapped pages, so we must be able to give up.
        with suppress(TimeoutError):
            _readers.submit(self._read_command).result(_READ_TIMEOUT)

    def _read_command(self) -> None:
        self.command = proc.read(self.pid, "cmdline", _READ_SIZE) or self.command

    @property
    def is_alive(self) -> bool:
        return proc.read(self.pid, "statm", _READ_SIZE)[:1] not in (b"", b"0")  # a zombie has no memory

    def describe(self) -> Process:
        """It may read the worktree's hidden files, so call it off the thread that serves requests."""
        if (command := self.command) != self._described[0]:
            self._described = (command, _command_line(command, self._scrubber))
        return Process(self.pid, self.name.decode(errors="replace"), self._described[1])


class Writers:
    def __init__(self, scrubber: Callable[[], Scrubber]) -> None:
        self._scrubber = scrubber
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
            found = re.search(rb"\nTgid:\t(\d+)", proc.read(thread, "status", _READ_SIZE)) if thread else None
        writer = None
        if found:
            pid = int(found[1])
            writer = self._processes[pid] = self._processes.get(pid) or Writer(pid, self._scrubber)
        self._threads[thread] = writer
        return writer


def is_being_killed(thread: int) -> bool:
    """Whether a signal will end the thread as soon as its system call returns."""
    masks = {name: int(bits, 16) for name, bits in _SIGNAL_MASK.findall(proc.read(thread, "status"))}
    pending = masks.get(b"SigPnd", 0) | masks.get(b"ShdPnd", 0)
    diverted = masks.get(b"SigBlk", 0) | masks.get(b"SigIgn", 0) | masks.get(b"SigCgt", 0)
    harmless = sum(1 << signal.Signals[f"SIG{name}"] - 1 for name in _NOT_FATAL)
    return bool(pending & ~diverted & ~harmless)


def _command_line(raw: bytes, get_scrubber: Callable[[], Scrubber]) -> str:
    try:
        scrubber = get_scrubber()
    except (OvertraceError, OSError) as error:
        log.warning("a command line is left out, since the hidden files cannot be listed: %s", error)
        return ""
    words = os.fsdecode(raw.rstrip(b"\0")).split("\0")
    if len(raw) == _READ_SIZE:
        # The read may have ended inside a secret, which would no longer be recognised.
        words[-1] = words[-1][: -_READ_SIZE // 8]
    # Before quoting, which would hide where a value ends, and again after, for `--token VALUE`.
    line = scrubber.clean(shlex.join(map(scrubber.clean, words)))
    return line if len(line) <= MAX_COMMAND else line[: MAX_COMMAND - 1] + "…"
