"""Carry TCP connections from one namespace to another. Bytes pass unread, so any protocol works."""

from __future__ import annotations

import errno
import socket
import struct
import threading
from collections.abc import Callable, Iterable
from contextlib import ExitStack

from overtrace.system import log
from overtrace.system.log import ignoring

# Makes a socket of a family, in some namespace.
Opener = Callable[[int], socket.socket]

LOOPBACKS = ("127.0.0.1", "::1")
# For each listener. Later connections wait in its queue.
_MOST_CONNECTIONS = 512
_CONNECT_SECONDS = 30
_CHUNK = 256 << 10
_IP_FREEBIND = 15
# The clients of the joined connections in which neither direction has ended.
_undrained: set[socket.socket] = set()
_drained = threading.Condition()


class Listener:
    """Accepts on one port of some addresses, and serves each connection in a thread."""

    def __init__(
        self, opener: Opener, addresses: Iterable[str], port: int, serve: Callable[[socket.socket], None]
    ) -> None:
        self._serve = serve
        self._slots = threading.Semaphore(_MOST_CONNECTIONS)
        self._sockets: list[socket.socket] = []
        with ExitStack() as opened:
            for address in addresses:
                try:
                    self._sockets.append(opened.enter_context(_listen(opener, address, port)))
                except OSError as error:
                    if ":" not in address or error.errno != errno.EAFNOSUPPORT:  # IPv6 may be off
                        raise
            opened.pop_all()
        for listening in self._sockets:
            threading.Thread(target=self._accept, args=(listening,), daemon=True).start()

    def close(self) -> None:
        """Frees the port. Connections under way go on."""
        for listening in self._sockets:
            with ignoring(OSError):
                listening.shutdown(socket.SHUT_RDWR)

    def _accept(self, listening: socket.socket) -> None:
        with listening:
            while self._slots.acquire():
                try:
                    connection, _ = listening.accept()
                except OSError as error:
                    if error.errno == errno.EINVAL:  # it has been shut down
                        return
                    log.warning("cannot accept a connection: %s", error)
                    threading.Timer(1, self._slots.release).start()
                    continue
                threading.Thread(target=self._handle, args=(connection,), daemon=True).start()

    def _handle(self, connection: socket.socket) -> None:
        with connection:
            try:
                self._serve(connection)
            except OSError as error:
                log.debug("a relayed connection failed: %r", error)
                _reset_on_close(connection)
            finally:
                self._slots.release()


def connect(opener: Opener, addresses: Iterable[str], port: int) -> socket.socket:
    """To the first address that answers."""
    failure = OSError(errno.EHOSTUNREACH, "no address")
    for address in addresses:
        with ExitStack() as attempt:
            try:
                connection = attempt.enter_context(opener(family_of(address)))
                connection.settimeout(_CONNECT_SECONDS)
                connection.connect((address, port))
            except OSError as error:
                failure = error
                continue
            connection.settimeout(None)
            attempt.pop_all()
            return connection
    raise failure


def join(client: socket.socket, server: socket.socket, greeting: Callable[[], bytes] = bytes) -> None:
    """Copy both ways until both have ended. `greeting` reads and checks the client's first bytes."""

    def pass_on(source: socket.socket, sink: socket.socket, first: Callable[[], bytes] = bytes) -> None:
        try:
            copy(source, sink, first)
        finally:
            with _drained:
                _undrained.discard(client)
                _drained.notify_all()

    with server:
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        _undrained.add(client)
        back = threading.Thread(target=pass_on, args=(server, client), daemon=True)
        back.start()
        pass_on(client, server, greeting)
        back.join()


def drain(seconds: float) -> None:
    """Once the programs inside have ended, wait for what they sent last to be passed on."""
    with _drained:
        _drained.wait_for(lambda: not _undrained, seconds)


def copy(source: socket.socket, sink: socket.socket, first: Callable[[], bytes] = bytes) -> None:
    try:
        if start := first():
            sink.sendall(start)
        while data := source.recv(_CHUNK):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
    except OSError as error:
        log.debug("a relayed connection broke: %r", error)
        for end in (source, sink):
            with ignoring(OSError):  # wakes the other direction
                end.shutdown(socket.SHUT_RD)
        # A stream that was cut must not look complete.
        _reset_on_close(sink)


def family_of(address: str) -> int:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def _reset_on_close(connection: socket.socket) -> None:
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def _listen(opener: Opener, address: str, port: int) -> socket.socket:
    listening = opener(family_of(address))
    try:
        listening.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if ":" in address:
            listening.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
            listening.setsockopt(socket.IPPROTO_IP, _IP_FREEBIND, 1)
        listening.bind((address, port))
        listening.listen(socket.SOMAXCONN)
    except OSError:
        listening.close()
        raise
    return listening
