"""A trace's name server (RFC 1035). It asks the host's resolver, wherever that listens, or answers itself."""

from __future__ import annotations

import socket
import struct
import threading
from collections.abc import Callable

from overtrace.overlayfs.network.kernel.namespace import Namespace
from overtrace.overlayfs.network.resolver_files import NAME_SERVER, host_name_servers
from overtrace.system import log
from overtrace.system.log import ignoring

from . import relay

_PORT = 53
_HEADER, _LARGEST = 12, 1 << 16
# Under the five seconds that the C library waits, so that a second server gets its turn.
_SECONDS_PER_SERVER = 2
_MOST_QUERIES = 128
_ANSWER, _SERVER_FAILURE, _NO_SUCH_NAME, _REFUSED = 0x8180, 2, 3, 5
_TYPE_A = b"\0\1"
# A pointer to the question's name, type A, class IN, a minute to live, and four bytes of data.
_RECORD = struct.pack("!HHHIH", 0xC00C, 1, 1, 60, 4)


class NameServer:
    def __init__(self, namespace: Namespace, lookup: Callable[[str], str | None] | None = None) -> None:
        """With `lookup`, which gives a name's IPv4 address, no query leaves."""
        self._lookup = lookup
        self._slots = threading.Semaphore(_MOST_QUERIES)
        self._socket = namespace.open_socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.bind((NAME_SERVER, _PORT))
        # Only an answer that is too long for UDP comes this way, and ours never are.
        self._tcp = None if lookup else relay.Listener(namespace.open_socket, [NAME_SERVER], _PORT, _over_tcp)
        threading.Thread(target=self._receive, daemon=True).start()

    def close(self) -> None:
        with ignoring(OSError):  # it wakes the reader, although it reports that nothing was connected
            self._socket.shutdown(socket.SHUT_RDWR)
        if self._tcp:
            self._tcp.close()

    def _receive(self) -> None:
        with self._socket:
            while True:
                query, asker = self._socket.recvfrom(_LARGEST)
                if asker is None:
                    return
                if len(query) > _HEADER and self._slots.acquire(blocking=False):
                    threading.Thread(target=self._answer, args=(query, asker), daemon=True).start()

    def _answer(self, query: bytes, asker: tuple[str, int]) -> None:
        try:
            self._socket.sendto(answer(query, self._lookup) if self._lookup else _forward(query), asker)
        except OSError as error:
            log.debug("cannot answer a DNS query: %r", error)
        finally:
            self._slots.release()


def answer(query: bytes, lookup: Callable[[str], str | None]) -> bytes:
    name, question = _question(query)
    address = lookup(name) if question else None
    if address is None:
        return _reply(query, _NO_SUCH_NAME)
    return _reply(query, 0, _RECORD + socket.inet_aton(address) if question[-4:-2] == _TYPE_A else b"")


def _question(query: bytes) -> tuple[str, bytes]:
    """The name, and the whole question. Both are empty if it is malformed."""
    labels, at = [], _HEADER
    while at < len(query) and 0 < query[at] < 64:
        labels.append(query[at + 1 : at + 1 + query[at]])
        at += 1 + query[at]
    if at + 5 > len(query) or query[at]:
        return "", b""
    return b".".join(labels).decode("ascii", "replace"), query[_HEADER : at + 5]


def _reply(query: bytes, code: int, record: bytes = b"") -> bytes:
    question = _question(query)[1]
    return query[:2] + struct.pack("!HHH4x", _ANSWER | code, bool(question), bool(record)) + question + record


def _forward(query: bytes) -> bytes:
    reply = _reply(query, _SERVER_FAILURE)
    # Read each time, since a laptop's servers change under a long run.
    for server in host_name_servers():
        try:
            family, kind, _, _, address = socket.getaddrinfo(server, _PORT, type=socket.SOCK_DGRAM)[0]
            with socket.socket(family, kind) as upstream:
                upstream.settimeout(_SECONDS_PER_SERVER)
                upstream.connect(address)
                upstream.send(query)
                reply = upstream.recv(_LARGEST)
        except OSError as error:
            log.debug("the name server %s did not answer: %r", server, error)
            continue
        if len(reply) >= _HEADER and reply[3] & 0xF not in (_SERVER_FAILURE, _REFUSED):
            break
    return reply


def _over_tcp(client: socket.socket) -> None:
    relay.join(client, relay.connect(socket.socket, host_name_servers(), _PORT))
