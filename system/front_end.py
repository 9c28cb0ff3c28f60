"""What is left for a command to do once a worker has taken it over: start programs, and pass on signals."""

from __future__ import annotations

import os
import signal
from contextlib import suppress

from . import job_control
from .channel import Channel
from .log import ignoring

_WORKER_GONE = b"error: overtrace's worker process was killed\nhint: no checkpoint is lost; try again\n"


def serve(channel: Channel) -> None:
    """Exit with the worker's status. Raises `ConnectionError`, with nothing done, if there is no worker."""
    (worker,), _ = channel.receive()

    def interrupt(number: int, _: object) -> None:
        with suppress(ProcessLookupError):
            os.kill(worker, number)

    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, interrupt)
    try:
        while True:
            (request, *values), files = channel.receive()
            if request == "exit":
                if values[0] == 130:
                    job_control.pass_on_interrupt()
                os._exit(values[0])
            _run_job(channel, files, *values)
    except OSError:
        with ignoring(OSError):  # the terminal has gone too
            os.write(2, _WORKER_GONE)
        os._exit(1)


def _run_job(
    channel: Channel, files: list[int], words: list[str | int], environ: dict[str, str], is_alone: bool
) -> None:
    def on_spawn(group: int) -> None:
        channel.send(("spawned", group))

    try:
        # Each tick shows whether the worker lives. Without one, nobody would record the command's end.
        status = job_control.run(words, environ, is_alone, files, on_spawn, lambda: channel.send(("tick",)))
        result: tuple[object, ...] = ("ended", status)
    except ConnectionError:
        raise
    except OSError as error:
        result = ("failed", error.errno, error.strerror, error.filename)
    for file in files:
        os.close(file)
    channel.send(result)
