"""The process that the user started, which has the terminal and starts the user's programs.

It is this one, unless it has handed its command to a worker of the resident process.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from . import proc
from .channel import Channel

# The device that stands for whichever terminal controls a process.
_DEV_TTY = 5 << 8


class Remote(NamedTuple):
    pid: int
    channel: Channel
    # When it asked, by the monotonic clock.
    began: float


# Set in a worker.
remote: Remote | None = None


def pid() -> int:
    return remote.pid if remote else os.getpid()


def has_terminal() -> bool:
    """Whether the caller has a controlling terminal. A hangup takes it away."""
    return _terminal()[0] != 0


def is_terminal(file: int) -> bool:
    """Whether this open file is the caller's controlling terminal."""
    return (
        os.isatty(file) and (device := _terminal()[0]) != 0 and os.fstat(file).st_rdev in (device, _DEV_TTY)
    )


def foreground_group() -> int:
    """The process group that has the caller's terminal, or -1."""
    return _terminal()[1]


def run_job(
    words: Sequence[str | int],
    environ: Mapping[str, str],
    is_alone: bool,
    files: Sequence[int],
    on_spawn: Callable[[int], None],
    tick: Callable[[], None],
) -> int | None:
    """Have the caller do `job_control.run`."""
    if not remote:
        from . import job_control

        return job_control.run(words, environ, is_alone, files, on_spawn, tick)
    remote.channel.send(("job", list(words), dict(environ), is_alone), files)
    while True:
        (event, *values), _ = remote.channel.receive()
        if event == "spawned":
            on_spawn(values[0])
        elif event == "tick":
            tick()
        elif event == "failed":
            raise OSError(*values)
        else:
            return None if values[0] is None else int(values[0])


def _terminal() -> tuple[int, int]:
    fields = proc.stat_fields(pid())
    return (int(fields[4]), int(fields[5])) if fields else (0, -1)
