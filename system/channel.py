"""A conversation on a Unix socket, in which open files can pass. `ipc` is for a single request and its reply.

A command uses this before it has imported anything else, so it needs neither `json` nor `socket`.
"""

from __future__ import annotations

import _socket
import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

_INT = 4
_MOST_FILES = 200


class Channel:
    """Messages hold only what `marshal` can carry. One thread sends at a time, and one receives."""

    def __init__(self, connection: _socket.socket) -> None:
        self._connection = connection

    def fileno(self) -> int:
        return self._connection.fileno()

    def close(self) -> None:
        self._connection.close()

    def send(self, message: Sequence[Any], files: Sequence[int] = ()) -> None:
        """Raises `ConnectionError` if the other side has gone."""
        body = marshal.dumps(tuple(message))
        numbers = b"".join(map(_pack, files))
        rights = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, numbers)] if files else []
        self._connection.sendmsg([_pack(len(body))], rights)
        self._connection.sendall(body)

    def receive(self) -> tuple[tuple[Any, ...], list[int]]:
        """A message and its files, which the caller must close. Raises `ConnectionError` at the end."""
        header, rights, _, _ = self._connection.recvmsg(_INT, _socket.CMSG_SPACE(_INT * _MOST_FILES))
        files = [_unpack(data[at : at + _INT]) for *_, data in rights for at in range(0, len(data), _INT)]
        for file in files:
            os.set_inheritable(file, False)
        body = b""
        while not header or len(body) < _unpack(header):
            if not header or not (more := self._connection.recv(_unpack(header) - len(body))):
                for file in files:
                    os.close(file)
                raise ConnectionError
            body += more
        return marshal.loads(body), files


def _pack(number: int) -> bytes:
    return number.to_bytes(_INT, sys.byteorder)


def _unpack(data: bytes) -> int:
    return int.from_bytes(data, sys.byteorder)
