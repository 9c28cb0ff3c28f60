"""Ask the resident process for a fork of itself, which has every module loaded. See `daemons/resident`.

A command comes here before it has imported anything else, so this module imports nothing that costs time.
"""

from __future__ import annotations

import os
import sys

from . import ipc
from .channel import Channel
from .home import data_folder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

# In overtrace's data folder.
FOLDER = "resident"
SOCKET = f"{FOLDER}/socket"
SWITCH = "OVERTRACE_RESIDENT"
# What a fork of the resident process has loaded, and can stand in for.
MODULES = tuple(f"overtrace.daemons.{name}" for name in ("mount", "network", "packages", "spare", "stories"))

# In a fork of the resident process: its id, and its socket.
parent: tuple[int, str] | None = None


def program() -> tuple[str, str]:
    """Tells one installation of overtrace from another."""
    return os.path.dirname(sys.executable), __file__


def fork(
    module: str, arguments: Sequence[str], environ: Mapping[str, str], files: Sequence[int], is_urgent: bool
) -> bool:
    """Start a background process with these standard streams. False if it must be started afresh."""
    if not parent or module not in MODULES:
        return False
    try:
        channel = Channel(ipc.connect(parent[1]))
    except ipc.NotListening:
        return False
    try:
        channel.send(("daemon", parent[0], module, list(arguments), dict(environ), is_urgent), files)
        channel.receive()
    except ConnectionError:
        return False
    finally:
        channel.close()
    return True


def hand_over(module: str, home: str | None = None) -> None:
    """Have a worker run a module's `work`, and exit with its status. It returns if no worker has begun."""
    if sys.platform != "linux" or os.environ.get(SWITCH) == "0" or "OVERTRACE_SOCKET" in os.environ:
        return
    try:
        channel = Channel(ipc.connect(f"{home or data_folder()}/{SOCKET}"))
    except (ipc.NotListening, OSError):
        return
    opened: list[int] = []
    try:
        # The worker is killed when this pipe closes, as it does if we are.
        opened += (os.open(".", os.O_PATH), *os.pipe())
        channel.send(("command", program(), module, sys.argv, dict(os.environ)), [0, 1, 2, *opened[:2]])
        from .front_end import serve  # while the worker starts

        serve(channel)
    except OSError:  # it has refused
        pass
    channel.close()
    for file in opened:
        os.close(file)
