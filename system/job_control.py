"""Run a program as a shell runs a job: pass it the terminal and signals, and stop when it stops.

This always happens in the process that the user started, so that the program inherits all that it has.
"""

from __future__ import annotations

import os
import select
import signal
import socket
import stat
import struct
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress

from .log import ignoring

# Seconds between two calls of `tick`.
_TICK = 0.25
_FORWARDED = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP, signal.SIGTSTP, signal.SIGWINCH)
# Who must yet hear of the Ctrl-C that killed the last job, as `os.kill` names them.
_interrupted: int | None = None


def run(
    words: Sequence[str | int],
    environ: Mapping[str, str],
    is_alone: bool,
    files: Sequence[int],
    on_spawn: Callable[[int], None],
    tick: Callable[[], None],
) -> int | None:
    """The exit status as a shell reports it, or None if the program ended before it had started its command.

    `files` begin with its standard output and error. A number among `words` stands for the file at that
    index. With `is_alone` it has no input and no terminal.

    It gets two more arguments: a socket, and whether to take the terminal. On the socket, the leader of the
    command's process group writes a byte once it has started, and then each signal that stops the command.
    It writes SIGINT if that has killed it. It may end with a zero and the command's status. Its own exit
    is then not waited for.
    """
    with ExitStack() as stack:
        job = _Job(None if is_alone else stack.enter_context(_terminal()))
        ours, theirs = (stack.enter_context(end) for end in socket.socketpair())
        # The kernel then tells us the leader's process id as we know it, across the namespace.
        ours.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        if not is_alone:
            stack.enter_context(job.forwarding())
        process = subprocess.Popen(
            [
                *(str(files[word]) if isinstance(word, int) else word for word in words),
                *(str(theirs.fileno()), str(int(job.wants_terminal()))),
            ],
            stdin=subprocess.DEVNULL if is_alone else None,
            stdout=files[0],
            stderr=files[1],
            cwd="/",
            env=environ,
            pass_fds=(theirs.fileno(), *files[2:], *(() if is_alone else _inherited_pipes())),
            start_new_session=is_alone,
            process_group=None if is_alone else 0,
        )
        theirs.close()
        try:
            if (reported := job.follow(ours, tick, on_spawn)) is not None:
                process.kill()
                return reported
        except BaseException:
            job.send(signal.SIGKILL)
            process.kill()
            raise
        finally:
            status = process.wait()
            job.take_terminal_back()
        if not job.group:
            return None
        return status if status >= 0 else 128 - status


def pass_on_interrupt() -> None:
    """Die of the Ctrl-C that killed the job, if one did. A shell ends its loop or script only then."""
    if _interrupted is not None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.kill(_interrupted, signal.SIGINT)


def _inherited_pipes() -> Iterator[int]:
    """As from `<(command)` or make's job server. Any other open file could lead out of the sandbox."""
    for number in map(int, os.listdir("/proc/self/fd")):
        with ignoring(OSError):  # The listing's own is closed by now.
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
        self, channel: socket.socket, tick: Callable[[], None], on_spawn: Callable[[int], None]
    ) -> int | None:
        """Returns the status that the group's leader reports, or None when it has gone."""
        waiting = select.poll()
        waiting.register(channel, select.POLLIN)
        while True:
            if not waiting.poll(_TICK * 1000):
                tick()
                continue
            report, credentials, _, _ = channel.recvmsg(1, socket.CMSG_SPACE(12))
            if not report:
                return None
            if not self.group:
                self.group = struct.unpack_from("i", credentials[0][2])[0]
                on_spawn(self.group)
                for number in self._early:
                    self.send(number)
            elif report == b"\0":
                return next(iter(channel.recv(1)), None)
            elif report[0] == signal.SIGINT:
                self._after_interrupt()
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

    def _after_interrupt(self) -> None:
        """While the job had the terminal, the rest of our group heard nothing."""
        global _interrupted
        if self._lent or self._is_foreground():
            _interrupted = 0 if self._lent else os.getpid()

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
        with ignoring(OSError):
            return self.terminal is not None and os.tcgetpgrp(self.terminal) == os.getpgrp()
        return False

    def _give_terminal(self, group: int) -> None:
        assert self.terminal is not None
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])
        with ignoring(OSError):  # The terminal has hung up.
            os.tcsetpgrp(self.terminal, group)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
