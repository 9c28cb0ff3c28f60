"""The standby process: while any trace is mounted, it keeps a fork of the loaded program ready.

Each fork runs one command of `quick_command`, with the caller's streams, folder and environment, and ends.
It holds no state, so a command gives the same result with or without it.
"""

from __future__ import annotations

import fcntl
import gc
import marshal
import os
import re
import select
import signal
import socket
import struct
import sys
import threading
import time
import traceback
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from overtrace import api
from overtrace.system import ipc

from . import main, quick_command
from .catalog import COMMANDS
from .upkeep import has_mounts

_OPERATIONS = ("Repo", "status", "diff", "log", "checkpoint", "show", "list_files", "list_traces")
_LIBRARIES = ("ctypes", "json", "locale", "shutil")


def serve() -> None:
    name = quick_command.socket_name()
    os.makedirs(ipc.socket_folder(), mode=0o700, exist_ok=True)
    only = os.open(f"{ipc.socket_folder()}/{name}.lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(only, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return
    _load()
    file = ipc.vacant_file(name)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(socket.AF_UNIX) as listener, open("/proc/self/mountinfo") as table:
        ipc.attach(listener, name, listens=True)
        listener.listen()
        try:
            while has_mounts():
                ours, theirs = socket.socketpair()
                if os.fork() == 0:
                    os.close(only)
                    ours.close()
                    _stand_by(listener, theirs)
                theirs.close()
                with ours:  # the fork closes its end when it has taken a command
                    while has_mounts() and not select.select([ours], [], [table])[0]:
                        pass
        finally:
            for leftover in (file, f"{file}.lock"):
                Path(leftover).unlink(missing_ok=True)


def _load() -> None:
    for name in _OPERATIONS:
        getattr(api, name)
    for name in (*_LIBRARIES, *(f"overtrace.cli.commands.{COMMANDS[c][0]}" for c in quick_command.COMMANDS)):
        import_module(name)
    gc.freeze()  # a collection in a fork would copy every page


def _stand_by(listener: socket.socket, parent: socket.socket) -> NoReturn:
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        if listener in select.select([listener, parent], [], [])[0]:
            connection = listener.accept()[0]
            listener.close()
            parent.close()
            _take_command(connection)
    finally:
        os._exit(0)


def _take_command(connection: socket.socket) -> None:
    streams = socket.recv_fds(connection, 1, 3)[1]
    interpreter, words, folder, environ, (encoding, errors) = marshal.loads(connection.makefile("rb").read())
    caller = struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
    is_alike = interpreter == quick_command.interpreter() and _standing(caller) == _standing(os.getpid())
    if not is_alike or not quick_command.is_quick(words):
        return
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environ)
    time.tzset()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    sys.stdout = os.fdopen(1, "w", encoding=encoding, errors=errors, closefd=False)
    connection.sendall(ipc.HANDLED)
    threading.Thread(target=_end_with, args=(connection,), daemon=True).start()
    status = _run(words)
    # Before the caller goes on: its next step may be to unmount this folder, or to wait for a pipe's end.
    os.chdir("/")
    os.closerange(0, 3)
    connection.sendall(bytes([status]))


def _run(words: list[str]) -> int:
    try:
        return main.run_to_the_end(words)
    except SystemExit as ending:  # after --help
        return int(ending.code or 0)
    except Exception:
        traceback.print_exc()
        return 1
    finally:
        with suppress(OSError):
            sys.stdout.flush()
            sys.stderr.flush()


def _standing(pid: int) -> list[object]:
    """A process that is confined in any way must not get out through us."""
    status = Path(f"/proc/{pid}/status").read_text(errors="replace")
    rights = re.findall(r"(?m)^(?:Umask|[UG]id|Groups|Cap\w+|NoNewPrivs|Seccomp\w*):.*", status)
    return [rights, *(os.readlink(f"/proc/{pid}/{link}") for link in ("root", "ns/mnt", "ns/net", "ns/user"))]


def _end_with(connection: socket.socket) -> None:
    """After Ctrl-C or a kill, the command must stop too."""
    hangup = select.poll()
    hangup.register(connection, select.POLLHUP)
    hangup.poll()
    os._exit(1)


if __name__ == "__main__":
    serve()
