"""Pass a command's output on as it comes, and read it on the way."""

from __future__ import annotations

import os
import select
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

# Takes a piece of output and the file that it is bound for. An empty piece ends that stream.
Reader = Callable[[bytes, int], None]


@contextmanager
def relayed(
    streams: tuple[int, int], reader: Reader, outlives_reader: bool = True
) -> Iterator[tuple[int, int]]:
    """Yield what to give the command as its standard output and error, in place of `streams`.

    Without `outlives_reader`, the command gets SIGPIPE as it would have when nobody reads a stream any more.
    """
    out, errors = streams
    with ExitStack() as stack:
        first = stack.enter_context(_relay(out, reader, outlives_reader))
        # One channel keeps the two in order where they meet again.
        yield (
            first,
            first
            if os.path.sameopenfile(out, errors)
            else stack.enter_context(_relay(errors, reader, outlives_reader)),
        )


@contextmanager
def _relay(target: int, reader: Reader, outlives_reader: bool) -> Iterator[int]:
    source, sink = _terminal_like(target) if os.name == "posix" and os.isatty(target) else os.pipe()
    ended = threading.Event()
    thread = threading.Thread(target=_copy, args=(source, target, reader, ended, outlives_reader))
    thread.start()
    try:
        yield sink
    finally:
        os.close(sink)
        ended.set()
        thread.join()


def _terminal_like(target: int) -> tuple[int, int]:
    """Runners show colour and progress only to a terminal."""
    import termios

    source, sink = os.openpty()
    termios.tcsetwinsize(sink, termios.tcgetwinsize(target))
    modes = termios.tcgetattr(sink)
    modes[1] &= ~termios.OPOST  # the real terminal turns line ends
    termios.tcsetattr(sink, termios.TCSANOW, modes)
    return source, sink


def _copy(source: int, target: int, reader: Reader, ended: threading.Event, outlives_reader: bool) -> None:
    while data := _read(source, ended):
        reader(data, target)
        try:
            while data:
                if os.name == "posix":  # Node makes the files that it shares non-blocking
                    select.select([], [target], [])
                data = data[os.write(target, data) :]
        except OSError:  # nobody reads any more, as after `| head`, but the result still counts
            if not outlives_reader:
                break
    os.close(source)
    reader(b"", target)


def _read(source: int, ended: threading.Event) -> bytes:
    """A server that the command left running may keep its output open for ever, so silence ends it too."""
    while os.name == "posix":
        had_ended = ended.is_set()
        if select.select([source], [], [], 0.05)[0]:
            break
        if had_ended:
            return b""
    try:
        return os.read(source, 1 << 16)
    except OSError:  # how a terminal says that its other end is closed
        return b""
