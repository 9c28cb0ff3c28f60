"""The one protocol between overtrace's processes: a request and a reply on a Unix socket.

Each is `HEADER`, a body and the end of the stream. The body is one line of JSON, except for hooks. A hook is
over sooner than `json` or `socket` could be imported, so this module loads them only where they are used.
"""

from __future__ import annotations

import _socket
import os

from overtrace.store.errors import OvertraceError, Usage, error_from_json

from . import log

TYPE_CHECKING = False
if TYPE_CHECKING:
    import socket
    from collections.abc import Callable, Mapping
    from typing import Any

# Raise the number whenever a request's name, arguments or meaning changes.
HEADER = b"overtrace 2\n"
IS_SUPPORTED = hasattr(_socket, "AF_UNIX")
# The kernel takes only about this many bytes for a socket's path.
_LONGEST_ADDRESS = 100


class NotListening(Exception):
    """The request was not delivered."""


class NoReply(Exception):
    """The other process ended, or hung up, after it may have acted on the request."""


class OtherVersion(OvertraceError):
    """The other process runs another version of overtrace, and did nothing."""

    code = "other_version"


def listen(path: str | os.PathLike[str]) -> socket.socket:
    """A listening socket that only its owner can use. It replaces what a killed process left at `path`."""
    import socket

    if os.path.lexists(path):
        os.unlink(path)
    listener = socket.socket(socket.AF_UNIX)
    try:
        _with_short_address(listener.bind, path)
        os.chmod(path, 0o600)
        listener.listen(128)
    except OSError:
        listener.close()
        raise
    return listener


def is_listening(path: str | os.PathLike[str]) -> bool:
    try:
        connect(path).close()
    except NotListening:
        return False
    return True


def call(path: str | os.PathLike[str], operation: str, arguments: Mapping[str, object]) -> Any:
    """The operation's result. An error in the other process is raised here."""
    import json

    log.debug("asking %s for %s", path, operation)
    body = exchange(path, json.dumps([operation, arguments]).encode() + b"\n")
    if not body.endswith(b"\n"):
        raise NoReply
    reply = json.loads(body)
    if "error" in reply:
        raise error_from_json(reply["error"])
    return reply["result"]


def notify(path: str | os.PathLike[str], operation: str) -> None:
    """Send a request without arguments, and wait for nothing. It may never arrive."""
    try:
        connection = connect(path)
        try:
            connection.sendall(HEADER + b'["%b", {}]\n' % operation.encode())
        finally:
            connection.close()
    except (NotListening, OSError) as error:
        log.debug("%s was not told: %r", path, error)


def exchange(path: str | os.PathLike[str], body: bytes) -> bytes:
    """Send a request's body, and return the reply's."""
    connection = connect(path)
    chunks = []
    try:
        try:
            connection.sendall(HEADER + body)
            connection.shutdown(_socket.SHUT_WR)
        except OSError as error:  # a request that is too long is refused before it has all arrived
            log.debug("%s stopped reading: %r", path, error)
        while chunk := connection.recv(1 << 16):
            chunks.append(chunk)
    except ConnectionError as error:
        log.debug("%s hung up: %r", path, error)
    finally:
        connection.close()
    if not chunks:
        raise NoReply
    return body_of(b"".join(chunks))


def receive(connection: socket.socket, limit: int) -> bytes:
    """A whole message, or more than `limit` bytes of a longer one."""
    with connection.makefile("rb") as stream:
        return stream.read(limit + 1)


def body_of(message: bytes) -> bytes:
    if not message.startswith(HEADER):
        raise OtherVersion(
            "a process of another version of overtrace is still running", "end it, and start it again"
        )
    return message[len(HEADER) :]


def read_request(message: bytes, limit: int) -> tuple[str, dict[str, Any]]:
    """The operation and the arguments that `call` sent."""
    import json

    if len(message) > limit:
        raise Usage(f"a request may hold at most {limit >> 20} MB", "send less")
    operation, arguments = json.loads(body_of(message))
    return operation, arguments


def reply(result: object) -> bytes:
    return _encode({"result": result})


def error_reply(error: Exception, hint: str) -> bytes:
    """`hint` is for an error that nobody expected, which is also logged."""
    if not isinstance(error, OvertraceError):
        log.failure("a request failed", error)
        error = OvertraceError(f"the request failed: {error!r}", hint)
    return _encode({"error": error.to_json()})


def _encode(fields: Mapping[str, object]) -> bytes:
    import json

    return HEADER + json.dumps(fields, default=str).encode() + b"\n"


def connect(path: str | os.PathLike[str]) -> _socket.socket:
    if not IS_SUPPORTED:
        raise NotListening
    connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    try:
        _with_short_address(connection.connect, path)
    except OSError as error:
        connection.close()
        if isinstance(error, FileNotFoundError | NotADirectoryError | ConnectionError):
            raise NotListening from None
        raise
    return connection


def _with_short_address(use: Callable[[str], None], path: str | os.PathLike[str]) -> None:
    if len(os.fsencode(path)) <= _LONGEST_ADDRESS:
        use(os.fspath(path))
        return
    parent, name = os.path.split(path)
    folder = os.open(parent, os.O_RDONLY)
    try:
        use(f"/proc/self/fd/{folder}/{name}")
    finally:
        os.close(folder)
