"""An interactive bash on a pseudo-terminal, driven as a person would drive it."""

import os
import re
import select
import subprocess
import termios
import time

PROMPT = "<ready>"


class Terminal:
    def __init__(self, cwd, environ):
        self._keyboard, device = os.openpty()
        self._unread = b""
        self.resize(24, 200)
        self._shell = subprocess.Popen(
            [
                "setsid",
                "--ctty",
                "env",
                "--default-signal",
                "bash",
                "--norc",
                "--noediting",
                "+o",
                "history",
                "-i",
            ],
            stdin=device,
            stdout=device,
            stderr=device,
            cwd=cwd,
            env={**environ, "PS1": PROMPT, "TERM": "xterm"},
        )
        os.close(device)
        self.expect(PROMPT)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.hang_up()

    def hang_up(self):
        if self._shell.returncode is None:
            os.close(self._keyboard)
            self._shell.wait()

    def type(self, keys):
        os.write(self._keyboard, keys.encode())

    def resize(self, rows, columns):
        termios.tcsetwinsize(self._keyboard, (rows, columns))

    def expect(self, pattern, timeout=60):
        """Wait for the pattern, and return everything up to its end."""
        deadline = time.monotonic() + timeout
        while not (found := re.search(pattern.encode(), self._unread)):
            ready, _, _ = select.select([self._keyboard], [], [], max(0, deadline - time.monotonic()))
            assert ready, f"{pattern!r} never came after {self._unread!r}"
            self._unread += os.read(self._keyboard, 65536)
        seen, self._unread = self._unread[: found.end()], self._unread[found.end() :]
        return seen.decode(errors="replace")

    def status(self):
        """Wait for the prompt, and return the last command's exit status."""
        self.expect(PROMPT)
        self.type("echo status=$?\n")
        return int(re.findall(r"status=(\d+)", self.expect(rf"status=\d+\s+{PROMPT}"))[-1])
