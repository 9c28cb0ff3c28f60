"""One tmux server for each detached run, so that it inherits its own caller's limits and nobody else's.

The sockets are in overtrace's data folder, which no sandbox sees.
"""

from __future__ import annotations

import shutil
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from overtrace.store.errors import OvertraceError

from .runs import terminal_socket

_TIMEOUT = 60
# What tmux and a Python interpreter need. The command's own environment does not pass through tmux.
_PASSED = (
    *("HOME", "LANG", "LC_", "LD_", "PATH", "PYTHON", "TERMINFO", "XDG_CONFIG_HOME"),
    *("OVERTRACE_LOG", "OVERTRACE_RESIDENT"),
)


def find(environ: Mapping[str, str]) -> str:
    found = shutil.which("tmux", path=environ.get("PATH"))
    if found is None:
        raise OvertraceError(
            "tmux is not installed, and --detach and --attempts need it", "install it: apt install tmux"
        )
    return found


def check(scratch: Path, environ: Mapping[str, str]) -> str:
    """Start a server on trial, and return its version."""
    server = Server(scratch, "trial", environ)
    server.socket.parent.mkdir(mode=0o700)
    pid_of_command(server.start(["sleep", "60"]))
    return f"tmux {(server.ask('display', '-p', '#{version}', ';', 'kill-server') or '').strip()}"


def pid_of_command(client: subprocess.Popen[bytes]) -> int:
    """Wait for what `Server.start` returned."""
    said = client.communicate()[0].decode(errors="replace").strip()
    if not said.isdigit():
        raise OvertraceError(f"tmux did not start: {said}", "install tmux 3.0 or newer")
    return int(said)


class Server:
    def __init__(self, home: Path, run: str, environ: Mapping[str, str]) -> None:
        self.socket = terminal_socket(home, run)
        self._environ = environ
        # A relative name, since the kernel takes only 108 bytes of one.
        self._program = [find(environ), "-u", "-S", run]

    def start(self, command: Sequence[str | Path]) -> subprocess.Popen[bytes]:
        columns, rows = shutil.get_terminal_size((160, 48))
        options = ["-d", "-P", "-F", "#{pane_pid}", "-x", str(columns), "-y", str(rows)]
        return subprocess.Popen(
            [*self._program, "-f", Path(__file__).with_name("tmux.conf"), "new-session", *options, *command],
            cwd=self.socket.parent,
            env={name: value for name, value in self._environ.items() if name.startswith(_PASSED)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    def ask(self, *words: str) -> str | None:
        """What these commands print. None if the server has gone."""
        with suppress(subprocess.SubprocessError):
            return subprocess.run(
                [*self._program, *words],
                cwd=self.socket.parent,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                check=True,
                timeout=_TIMEOUT,
                start_new_session=True,
            ).stdout.decode(errors="replace")
        return None

    def attach(self) -> str:
        """Show the run on this terminal until the user leaves or it ends. Returns tmux's error, if any."""
        # With $TMUX set, tmux would take this for nesting a session in itself.
        environ = {name: value for name, value in self._environ.items() if name != "TMUX"}
        environ["TERM"] = environ.get("TERM") or "xterm"
        done = subprocess.run(
            [*self._program, "attach-session", "-E"],
            cwd=self.socket.parent,
            env=environ,
            stdout=0,  # the terminal, since stdout may be for --json
            stderr=subprocess.PIPE,
        )
        return done.stderr.decode(errors="replace").strip() if done.returncode else ""
