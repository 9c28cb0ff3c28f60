"""Stand between a detached run and its tmux pane, and keep out the escape sequences that would lose text.

The pane's history is the run's output. `clear` erases it, and after a control string that never ends, such as
a title that was cut short, tmux draws nothing more. This module runs first in each run, so it imports little.
"""

from __future__ import annotations

import os
import re
import select
import signal
import termios
import tty

# ECMA-48's control strings, and screen's title. A real one holds no line end, and only doubled escapes.
_LOSSY = re.compile(
    rb"\x1b(?:\[3J|(?P<partial>(?:\[3?)?\Z)"
    rb"|(?:\](?P<command>[^\a\n\x18\x1b]*+)|[PX^_k](?P<string>(?>(?:[^\n\x18\x1b]++|\x1b\x1b)*)))"
    rb"(?:(?P<end>\a|\x1b\\)|(?P<open>\x1b?\Z))?)"
)
# tmux drops a longer one too.
_LONGEST_STRING = 1 << 20
# After this much silence, a sequence that has begun is taken never to end.
_HOLD_MILLISECONDS = 500
_CHUNK = 1 << 16


class Filter:
    def __init__(self) -> None:
        self.held = b""

    def feed(self, data: bytes) -> bytes:
        """What can be drawn so far. Empty `data` releases what is held."""

        def replace(found: re.Match[bytes]) -> bytes:
            if found["end"]:
                return found[0]
            may_go_on = found["partial"] is not None or found["open"] is not None
            if data and may_go_on and len(found[0]) < _LONGEST_STRING:
                self.held = found[0]
                return b""
            if found["partial"] is not None:
                return found[0]
            return (found["command"] or found["string"] or b"").replace(b"\x1b", b"")

        text, self.held = self.held + data, b""
        return _LOSSY.sub(replace, text)


def interpose() -> None:
    """Returns in a child that has a new terminal. This process relays that to the pane, and never returns."""
    master, slave = os.openpty()
    termios.tcsetattr(slave, termios.TCSANOW, termios.tcgetattr(0))

    def resize(*_: object) -> None:
        termios.tcsetwinsize(master, termios.tcgetwinsize(0))

    signal.signal(signal.SIGWINCH, resize)
    resize()
    tty.setraw(0)
    child = os.fork()
    if not child:
        signal.signal(signal.SIGWINCH, signal.SIG_DFL)
        os.close(master)
        os.login_tty(slave)
        return
    os.close(slave)

    def end_with_child(*_: object) -> None:
        if os.waitpid(child, os.WNOHANG)[0]:  # what it left running may keep the terminal open
            os._exit(0)

    signal.signal(signal.SIGCHLD, end_with_child)
    try:
        end_with_child()
        _relay(master)
    finally:  # whichever side has gone, our end hangs up the other
        os._exit(0)


def _relay(master: int) -> None:
    os.set_blocking(master, False)
    poll, output, typed = select.poll(), Filter(), b""
    while True:
        # A command that does not read its input must not stop its own output.
        poll.register(0, 0 if typed else select.POLLIN)
        poll.register(master, select.POLLIN | (select.POLLOUT if typed else 0))
        events = dict(poll.poll(_HOLD_MILLISECONDS if output.held else None))
        if 0 in events:
            if typed or not (typed := os.read(0, _CHUNK)):
                return
        elif events.get(master, 0) & select.POLLOUT:
            typed = typed[os.write(master, typed) :]
        if not events or events.get(master, 0) & ~select.POLLOUT:
            drawn = output.feed(os.read(master, _CHUNK) if events else b"")
            while drawn:
                drawn = drawn[os.write(1, drawn) :]
