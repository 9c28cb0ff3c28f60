"""The socket on which a watcher takes hooks.

A hook runs around each of an agent's tool calls, and is over sooner than the store's libraries could be
imported. So this module imports nothing that Python has not loaded anyway.
"""

from __future__ import annotations

import _socket
import marshal
import os

from .home import data_folder

# The first byte of an answer. A watcher declines a hook by giving none.
HANDLED = b"+"
IS_SUPPORTED = hasattr(_socket, "AF_UNIX")
# The kernel takes only about this many bytes for a socket's path.
_LONGEST_ADDRESS = 100


def socket_folder() -> str:
    return f"{data_folder()}/watchers"


def socket_name(root: str | os.PathLike[str]) -> str:
    status = os.stat(root)
    return f"{status.st_dev:x}-{status.st_ino:x}"


def vacant_file(name: str) -> str:
    """The path for this name, cleared of what a killed watcher or an earlier mount has left there."""
    os.makedirs(socket_folder(), mode=0o700, exist_ok=True)
    file = f"{socket_folder()}/{name}"
    if os.path.lexists(file):
        os.unlink(file)
    return file


def attach(connection: _socket.socket, name: str, listens: bool = False) -> None:
    """Bind or connect, however long the folder's path is."""
    act = connection.bind if listens else connection.connect
    address = f"{socket_folder()}/{name}"
    if len(os.fsencode(address)) <= _LONGEST_ADDRESS:
        act(address)
        return
    folder = os.open(socket_folder(), os.O_RDONLY)
    try:
        act(f"/proc/self/fd/{folder}/{name}")
    finally:
        os.close(folder)


def ask(folder: str, agent: str, payload: bytes) -> bytes | None:
    """What the watcher of this folder has the hook print, or None if no watcher takes it."""
    if not IS_SUPPORTED:
        return None
    connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    try:
        listening = os.listdir(socket_folder())
        here = folder = os.path.abspath(folder)
        while socket_name(folder) not in listening:
            if folder == (folder := os.path.dirname(folder)):
                return None
        attach(connection, socket_name(folder))
        connection.sendall(marshal.dumps((agent, here, dict(os.environ), payload)))
        connection.shutdown(_socket.SHUT_WR)
        answer = b"".join(iter(lambda: connection.recv(1 << 16), b""))
    except OSError:  # none has ever run, or it has ended
        return None
    finally:
        connection.close()
    return answer[1:] if answer.startswith(HANDLED) else None
