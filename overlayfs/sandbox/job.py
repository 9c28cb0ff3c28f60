"""Run a command as a shell runs a job: pass it the terminal and signals, and stop when it stops."""

from __future__ import annotations

import marshal
import os
import select
import signal
import socket
import stat
import struct
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from overtrace.overlayfs.network.policy import Report, empty_report
from overtrace.system import linux

# Its source comes with the order, since the trace may have removed the environment that we are installed in.
_SUPERVISOR = "import marshal, sys; exec(marshal.load(open(int(sys.argv[2]), 'rb', 0, closefd=False)))"
# How often git's state and the agent's login are carried across while the command runs.
_TICK = 0.25
_KEPT_OUTPUT = 64 << 10
_FORWARDED = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP, signal.SIGTSTP, signal.SIGWINCH)


@dataclass(frozen=True)
class Outcome:
    # As a shell reports it: 128 + N after signal N, and 127 if there is no such program.
    status: int
    # The end of standard output and error together, if they were captured.
    output: bytes = b""
    # The machine refused to mount overlays, so the package caches did not start with the user's contents.
    caches_were_empty: bool = False
    report: Report = field(default_factory=empty_report)


@dataclass(frozen=True)
class Order:
    command: Sequence[str]
    environ: Mapping[str, str]
    cwd: Path
    # Collect the output, and give the command no input and no terminal.
    capture: bool = False
    # Open files for standard output and error.
    streams: tuple[int, int] = (1, 2)
    # Gets the supervisor's process id. Every process of the command descends from it.
    on_spawn: Callable[[int], None] | None = None


class NotStarted(Exception):
    """The wrapper failed before the command ran. The argument is what it said."""


def memory_file(data: bytes = b"") -> IO[bytes]:
    file = open(linux.memfd_create(b"overtrace"), "w+b", buffering=0)  # noqa: SIM115
    file.write(data)
    file.seek(0)
    return file


def run_job(order: Order, wrapper: Sequence[str], files: Sequence[int], tick: Callable[[], None]) -> Outcome:
    """`wrapper` is the program that confines the command, if any, and `files` are the open files it needs."""
    with ExitStack() as stack:
        job = _Job(None if order.capture else stack.enter_context(_terminal()))
        ours, theirs = (stack.enter_context(end) for end in socket.socketpair())
        # The kernel then tells us the supervisor's process id as we know it, across the namespace.
        ours.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        fields = (
            [os.fsencode(word) for word in order.command],
            {os.fsencode(name): os.fsencode(value) for name, value in order.environ.items()},
            bytes(order.cwd),
            job.wants_terminal(),
            bool(wrapper),
        )
        script = Path(__file__).with_name("supervisor.py").read_bytes()
        sent, output, complaint = (
            stack.enter_context(memory_file(d))
            for d in (marshal.dumps(script) + marshal.dumps(fields), b"", b"")
        )
        errors = os.dup(output.fileno() if order.capture else order.streams[1])
        stack.callback(os.close, errors)
        passed = (theirs.fileno(), sent.fileno(), errors)
        if not order.capture:
            stack.enter_context(job.forwarding())
        process = subprocess.Popen(
            [*wrapper, os.path.realpath(sys.executable), "-I", "-S", "-c", _SUPERVISOR, *map(str, passed)],
            stdin=subprocess.DEVNULL if order.capture else None,
            stdout=output if order.capture else order.streams[0],
            stderr=complaint,
            cwd="/",
            env=order.environ,
            pass_fds=(*passed, *files, *(() if order.capture else _inherited_pipes())),
            start_new_session=order.capture,
            process_group=None if order.capture else 0,
        )
        theirs.close()
        try:
            job.follow(ours, tick, order.on_spawn)
        except BaseException:
            job.send(signal.SIGKILL)
            process.kill()
            raise
        finally:
            status = process.wait()
            job.take_terminal_back()
        for file in (output, complaint):
            file.seek(max(0, file.seek(0, os.SEEK_END) - _KEPT_OUTPUT))
        if not job.group:
            raise NotStarted(complaint.read().decode(errors="replace").strip())
        return Outcome(status if status >= 0 else 128 - status, output.read())


def _inherited_pipes() -> Iterator[int]:
    """As from `<(command)` or make's job server. Any other open file could lead out of the sandbox."""
    for number in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):  # The listing's own is closed by now.
            if number > 2 and os.get_inheritable(number) and stat.S_ISFIFO(os.fstat(number).st_mode):
                yield number


@contextmanager
def _terminal() -> Iterator[int | None]:
    with ExitStack() as stack:
        try:
            terminal = stack.enter_context(open("/dev/tty", "rb", buffering=0)).fileno()
        except OSError:
            terminal = None
        yield terminal


class _Job:
    def __init__(self, terminal: int | None) -> None:
        self.terminal = terminal
        self.group = 0
        self._early: list[int] = []
        self._lent = False

    def follow(
        self, channel: socket.socket, tick: Callable[[], None], on_spawn: Callable[[int], None] | None
    ) -> None:
        """Returns when the supervisor has gone."""
        waiting = select.poll()
        waiting.register(channel, select.POLLIN)
        while True:
            if not waiting.poll(_TICK * 1000):
                tick()
                continue
            report, credentials, _, _ = channel.recvmsg(1, socket.CMSG_SPACE(12))
            if not report:
                return
            if not self.group:
                self.group = struct.unpack_from("i", credentials[0][2])[0]
                if on_spawn:
                    on_spawn(self.group)
                for number in self._early:
                    self.send(number)
            elif self.terminal is not None:
                tick()
                self._after_stop(report[0])

    def send(self, number: int) -> None:
        if not self.group:
            self._early.append(number)
            return
        with suppress(ProcessLookupError):
            os.killpg(self.group, number)

    @contextmanager
    def forwarding(self) -> Iterator[None]:
        """The command decides what a signal means, and we outlive it to tidy up."""
        is_main = threading.current_thread() is threading.main_thread()
        numbers = [n for n in _FORWARDED if is_main and signal.getsignal(n) is not signal.SIG_IGN]
        before = {number: signal.signal(number, lambda number, _: self.send(number)) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def wants_terminal(self) -> bool:
        """In a pipeline, the terminal may be a pager's. The command then gets it only when it asks."""
        self._lent = self._is_foreground() and os.isatty(0) and os.isatty(1)
        return self._lent

    def take_terminal_back(self) -> None:
        if self._lent:
            self._give_terminal(os.getpgrp())
            self._lent = False

    def _after_stop(self, number: int) -> None:
        asked = number in (signal.SIGTTIN, signal.SIGTTOU)
        if not (asked and self._is_foreground()):
            self.take_terminal_back()
            self._stop_too()
        if self.wants_terminal() or (asked and self._is_foreground()):
            self._lent = True
            self._give_terminal(self.group)
        self.send(signal.SIGCONT)

    def _stop_too(self) -> None:
        """Stop our whole group, as Ctrl-Z would have, so that the user's shell takes over."""
        if threading.current_thread() is threading.main_thread():
            handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
            os.killpg(0, signal.SIGTSTP)
            signal.signal(signal.SIGTSTP, handler)

    def _is_foreground(self) -> bool:
        with suppress(OSError):
            return self.terminal is not None and os.tcgetpgrp(self.terminal) == os.getpgrp()
        return False

    def _give_terminal(self, group: int) -> None:
        assert self.terminal is not None
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])
        with suppress(OSError):  # The terminal has hung up.
            os.tcsetpgrp(self.terminal, group)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
