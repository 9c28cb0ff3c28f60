"""Observe the caller's terminal, without reading from it or writing to it."""

from __future__ import annotations

import os
import re
import termios
import time
from typing import NamedTuple

from overtrace.system import caller, proc
from overtrace.system.log import ignoring

from . import processes

# The kernel updates a terminal's access and modification times only when they are this stale.
_TIME_STEP = 8
# System call numbers. Every newer architecture shares the second set.
_IS_X86 = os.uname().machine == "x86_64"
_READ = (0, 19) if _IS_X86 else (63, 65)
_SELECT = (23, 270) if _IS_X86 else (72,)
_EPOLL_WAIT = (232, 281, 441) if _IS_X86 else (22, 441)


class Activity(NamedTuple):
    """What happened since the last look."""

    input: bool
    output: bool


class Terminal:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        # A sandbox shows the terminal as /dev/console.
        self._names = (os.ttyname(descriptor), "/dev/tty", "/dev/console")

    @classmethod
    def find(cls) -> Terminal | None:
        return next((cls(descriptor) for descriptor in (0, 1, 2) if caller.is_terminal(descriptor)), None)

    def activity(self) -> Activity:
        """Sets the times back by one step, so that the next read or write shows at once."""
        status, recent = os.fstat(self._descriptor), int(time.time()) // _TIME_STEP * _TIME_STEP
        times = [int(status.st_atime), int(status.st_mtime)]
        if max(times) >= recent:
            with ignoring(OSError):  # after `su` it is another user's, and quiet takes a step longer to show
                os.utime(self._descriptor, (min(times[0], recent - 1), min(times[1], recent - 1)))
        return Activity(times[0] >= recent, times[1] >= recent)

    def is_being_read(self, supervisor: int) -> bool:
        """Whether the command has the terminal, and sleeps until something is typed."""
        group = caller.foreground_group()
        try:
            is_raw = not termios.tcgetattr(self._descriptor)[3] & termios.ICANON
        except (OSError, termios.error):  # it has hung up
            return False
        foreground = [each for each in processes.descendants(supervisor) if each.group == group]
        if not foreground or any(each.state in "RD" for each in foreground):
            return False
        # Line editors and full-screen programs turn line buffering off only while they take keys.
        return is_raw or any(self._is_read_by(each.pid) for each in foreground)

    def _is_read_by(self, pid: int) -> bool:
        with ignoring(OSError):  # it has ended
            for thread in os.listdir(f"/proc/{pid}/task"):
                call = proc.read(pid, f"task/{thread}/syscall").split()
                if len(call) > 3 and self._awaits_input(pid, int(call[0]), int(call[1], 16)):
                    return True
        return False

    def _awaits_input(self, pid: int, call: int, argument: int) -> bool:
        if call in _READ:
            descriptors = [argument]
        elif call in _SELECT and argument == 1:  # it watches standard input alone
            descriptors = [0]
        elif call in _EPOLL_WAIT:
            watched = re.findall(rb"tfd: +(\d+) events: +(\w+)", proc.read(pid, f"fdinfo/{argument}"))
            descriptors = [int(number) for number, events in watched if int(events, 16) & 1]
        else:
            return False
        return any(os.readlink(f"/proc/{pid}/fd/{number}") in self._names for number in descriptors)
