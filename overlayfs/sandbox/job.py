"""Run a command under the supervisor, as a job of the process that the user started."""

from __future__ import annotations

import marshal
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, NamedTuple, TypedDict

from overtrace.overlayfs.network.policy import Report, empty_report
from overtrace.system import caller, linux

from . import supervisor

# Its code comes with the order, since the trace may have removed the environment that we are installed in.
_LOADER = "import marshal, sys; code, ORDER = marshal.loads(open(int(sys.argv[1]), 'rb').read()); exec(code)"
_SUPERVISOR = supervisor.__spec__.loader.get_code(supervisor.__name__)  # type: ignore[union-attr]
_KEPT_OUTPUT = 64 << 10


@dataclass(frozen=True)
class Outcome:
    # As a shell reports it: 128 + N after signal N, and 127 if there is no such program.
    status: int
    # The end of standard output and error together, if they were captured.
    output: bytes = b""
    # The machine refused to mount overlays, so the package caches did not start with the user's contents.
    caches_were_empty: bool = False
    report: Report = field(default_factory=empty_report)


class JobOptions(TypedDict, total=False):
    # Collect the output, and give the command no input and no terminal.
    capture: bool
    # Open files for standard output and error. By default they are ours.
    streams: tuple[int, int]
    # Gets the supervisor's process id. Every process of the command descends from it.
    on_spawn: Callable[[int], None] | None


class Order(NamedTuple):
    command: Sequence[str]
    environ: Mapping[str, str]
    cwd: Path
    options: JobOptions


class NotStarted(Exception):
    """The wrapper failed before the command ran. The argument is what it said."""


def memory_file(data: bytes = b"") -> IO[bytes]:
    file = open(linux.memfd_create(b"overtrace"), "w+b", buffering=0)  # noqa: SIM115
    file.write(data)
    file.seek(0)
    return file


def run_job(
    order: Order, wrapper: Sequence[str | IO[bytes]], tick: Callable[[], None], held: Sequence[IO[bytes]] = ()
) -> Outcome:
    """`wrapper` is the program that confines the command, if any. It gets an open file by its number.

    `tick` is called four times a second while the command runs, and when it is stopped. The `held` files stay
    open until the sandbox's mounts are gone, which can be after this has returned.
    """
    fields = (
        [os.fsencode(word) for word in order.command],
        {os.fsencode(name): os.fsencode(value) for name, value in order.environ.items()},
        bytes(order.cwd),
        bool(wrapper),
    )
    with ExitStack() as stack:
        sent, output, complaint = (
            stack.enter_context(memory_file(data))
            for data in (marshal.dumps((_SUPERVISOR, fields)), b"", b"")
        )
        capture = order.options.get("capture", False)
        out, errors = (output.fileno(),) * 2 if capture else order.options.get("streams", (1, 2))
        files = [out, complaint.fileno()]
        words: list[str | int] = []
        interpreter = (os.path.realpath(sys.executable), "-I", "-S", "-c", _LOADER)
        error_file = stack.enter_context(open(os.dup(errors), "wb", 0))
        for word in (*wrapper, *interpreter, sent, error_file, *held):
            words.append(word if isinstance(word, str) else len(files))
            files += [] if isinstance(word, str) else [word.fileno()]
        on_spawn = order.options.get("on_spawn") or (lambda _: None)
        status = caller.run_job(words, order.environ, capture, files, on_spawn, tick)
        for file in (output, complaint):
            file.seek(max(0, file.seek(0, os.SEEK_END) - _KEPT_OUTPUT))
        if status is None:
            raise NotStarted(complaint.read().decode(errors="replace").strip())
        return Outcome(status, output.read())
