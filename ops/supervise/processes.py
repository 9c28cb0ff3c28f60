"""Find and end the processes of a run, through /proc."""

from __future__ import annotations

import os
import signal
import time
from collections import defaultdict
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from overtrace.system import proc
from overtrace.system.log import ignoring

# Seconds after the first signal. An interactive shell ignores SIGTERM, and obeys SIGHUP.
STOPPING = ((0.0, signal.SIGTERM), (2.0, signal.SIGHUP), (5.0, signal.SIGKILL))
HANGING_UP = ((0.0, signal.SIGHUP), (2.0, signal.SIGKILL))
# A process that waits for a dead network disk outlasts even SIGKILL.
_GIVE_UP_SECONDS = 30


class Process(NamedTuple):
    pid: int
    state: str
    parent: int
    group: int
    # In clock ticks since boot.
    start: int


def identity(pid: int) -> str:
    """A name that no other process has, even after a reboot. Empty if it has ended."""
    process = _process(pid)
    return f"{_boot()}:{pid}:{process.start}" if process else ""


def pid_of(name: str | None) -> int | None:
    """The id of the process with this identity, while it lives."""
    pid = int(name.split(":")[1]) if name else None
    return pid if pid and identity(pid) == name else None


def descendants(root: int) -> list[Process]:
    """Without overtrace's own daemons, which serve other work too."""
    children = defaultdict(list)
    for process in map(_process, map(int, filter(str.isdigit, os.listdir("/proc")))):
        if process:
            children[process.parent].append(process)
    found = []
    waiting = children.pop(root, [])
    while waiting:
        process = waiting.pop()
        if not _is_our_daemon(process):
            found.append(process)
            waiting += children.pop(process.pid, [])
    return found


def terminate(supervisor: str, steps: tuple[tuple[float, signal.Signals], ...]) -> None:
    """End all that descends from this process. It stays, to report how the command ended."""
    began, last = time.monotonic(), None
    # Remembered, since an orphan is nobody's descendant once its supervisor has gone.
    known: dict[str, None] = {}
    while (elapsed := time.monotonic() - began) < _GIVE_UP_SECONDS:
        if root := pid_of(supervisor):
            # Parents first, or a script would go on to its next line when its child ends.
            known |= dict.fromkeys(identity(process.pid) for process in descendants(root))
        living = list(filter(None, map(pid_of, known)))
        if not living:
            return
        number = next(number for after, number in reversed(steps) if after <= elapsed)
        # Each signal goes out once, so that what a program starts to tidy up can finish.
        if number != last or number == signal.SIGKILL:
            for pid in living:
                send(pid, number)
                send(pid, signal.SIGCONT)
        last = number
        time.sleep(0.05)


def send(pid: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):  # it has ended, or `sudo` started it
        os.kill(pid, number)


def _process(pid: int) -> Process | None:
    fields = proc.stat_fields(pid)
    # A leader that has ended before its other threads shows as a zombie too.
    if not fields or (fields[0] in b"ZX" and int(fields[17]) <= 1):
        return None
    return Process(pid, fields[0].decode(), int(fields[1]), int(fields[2]), int(fields[19]))


def _is_our_daemon(process: Process) -> bool:
    """In a sandbox there are none, whatever a process calls itself."""
    with ignoring(OSError):
        is_outside = os.readlink(f"/proc/{process.pid}/ns/pid") == os.readlink("/proc/self/ns/pid")
        return is_outside and b"\0-m\0overtrace.daemons." in proc.read(process.pid, "cmdline")
    return False


@cache
def _boot() -> str:
    return proc.read("sys", "kernel/random/boot_id").decode().strip()
