"""The socket on which a watcher takes hooks: where it is, and what a hook sends.

A hook runs around each of an agent's tool calls, so this module imports nothing that costs time.
"""

from __future__ import annotations

import marshal
import os

from . import ipc, log
from .home import data_folder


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


def ask(folder: str, agent: str, payload: bytes) -> bytes | None:
    """What the watcher of this folder has the hook print, or None if no watcher takes it."""
    try:
        listening = os.listdir(socket_folder())
        here = folder = os.path.abspath(folder)
        while socket_name(folder) not in listening:
            if folder == (folder := os.path.dirname(folder)):
                return None
        request = marshal.dumps((agent, here, dict(os.environ), payload))
        return ipc.exchange(f"{socket_folder()}/{socket_name(folder)}", request)
    except (OSError, ipc.NotListening, ipc.NoReply, ipc.OtherVersion) as error:
        log.debug("no watcher took the hook: %r", error)
        return None
