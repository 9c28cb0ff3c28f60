"""Carry a namespace's outgoing TCP connections, with the kernel's own TCP on both sides.

pasta has a TCP of its own. In Debian 12's, once a client has shut down its sending side, as `nc -N` does,
acknowledged data stays in the socket, so the reply is sent again or stalls.

Here each packet goes back into the namespace with its addresses swapped and its ports translated, so that it
arrives at a listener of ours. That connection is then joined to one that the host makes.
"""

from __future__ import annotations

import itertools
import queue
import socket
import struct
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from overtrace.system import log

from . import relay

# Reserved by IANA, so no server of the trace wants it.
PORT = 1023
# Nothing can listen on it, so the kernel answers with the reset that the client is due.
_CLOSED_PORT = 0
_MOST_CONNECTIONS = 4096
_HANDSHAKE_SECONDS = 30
_KEEPALIVE_SECONDS = 60
_IP_HEADER, _SYN, _RESET, _ACK = 14, 0x02, 0x04, 0x10
_PORTS = struct.Struct("!HH")


class Layout(NamedTuple):
    """Where a frame's fields start. The destination address follows the source."""

    source: int
    address_size: int
    tcp: int


class _Flow:
    def __init__(self, address: bytes, ports: tuple[int, int], sequence: bytes, alias: int) -> None:
        self.address, self.ports, self.sequence = address, ports, sequence
        # The port that the listener sees the connection come from.
        self.alias = alias
        # Where its packets go. None while the host is connecting.
        self.target: int | None = None
        # None if the client has given up.
        self.accepted: queue.SimpleQueue[socket.socket | None] = queue.SimpleQueue()


def layout_of(frame: memoryview) -> Layout | None:
    """None unless the frame holds TCP."""
    ether_type = int.from_bytes(frame[12:14])
    if ether_type == 0x0800 and frame[23] == socket.IPPROTO_TCP:
        return Layout(26, 4, _IP_HEADER + (frame[_IP_HEADER] & 0xF) * 4)
    if ether_type == 0x86DD and frame[20] == socket.IPPROTO_TCP:
        return Layout(22, 16, _IP_HEADER + 40)
    return None


class TcpRelay:
    def __init__(
        self, opener: relay.Opener, addresses: Iterable[str], send: Callable[[memoryview], None]
    ) -> None:
        """`addresses` are the interface's own, and `send` puts a frame into it."""
        self._send = send
        self._slots = threading.Semaphore(_MOST_CONNECTIONS)
        self._lock = threading.Lock()
        # A flow outlasts its connection, for the last packets, until its alias comes round again.
        self._by_ports: dict[tuple[bytes, tuple[int, int]], _Flow] = {}
        self._by_alias: dict[int, _Flow] = {}
        self._busy: set[int] = set()
        self._aliases = itertools.cycle(range(1, 1 << 16))
        self._listener = relay.Listener(opener, addresses, PORT, self._accept)

    def close(self) -> None:
        self._listener.close()

    def carry(self, frame: memoryview, layout: Layout) -> None:
        """Takes each TCP frame that leaves the namespace, and may change it."""
        source, size, tcp = layout
        if len(frame) < tcp + 20:
            return
        address, ports = bytes(frame[source + size : source + 2 * size]), _PORTS.unpack_from(frame, tcp)
        if ports[0] in (PORT, _CLOSED_PORT):
            if (flow := self._by_alias.get(ports[1])) and flow.address == address:
                self._reflect(frame, layout, flow.ports[1], flow.ports[0])
            return
        flow, flags = self._by_ports.get((address, ports)), frame[tcp + 13]
        if flags & (_SYN | _ACK) == _SYN and not (flow and flow.sequence == frame[tcp + 4 : tcp + 8]):
            self._open(memoryview(bytearray(frame)), layout, address, ports)
        elif flow and flow.target is not None:
            if flags & _RESET:
                flow.accepted.put(None)
            self._reflect(frame, layout, flow.alias, flow.target)

    def _open(self, syn: memoryview, layout: Layout, address: bytes, ports: tuple[int, int]) -> None:
        if not self._slots.acquire(blocking=False):
            log.debug("too many connections; the client will try again")
            return
        with self._lock:
            alias = next(each for each in self._aliases if each not in self._busy)
            self._busy.add(alias)
            if old := self._by_alias.get(alias):
                self._forget(old)
            flow = _Flow(address, ports, bytes(syn[layout.tcp + 4 : layout.tcp + 8]), alias)
            self._by_alias[alias] = self._by_ports[address, ports] = flow
        try:
            threading.Thread(target=self._serve, args=(flow, syn, layout), daemon=True).start()
        except RuntimeError as error:  # the user's limit on processes
            log.warning("a connection must wait: %s", error)
            with self._lock:
                self._forget(flow)
            self._release(flow)

    def _serve(self, flow: _Flow, syn: memoryview, layout: Layout) -> None:
        """The client's handshake waits for the host's, so that it learns of a refusal as it would outside."""
        host = socket.inet_ntop(socket.AF_INET if len(flow.address) == 4 else socket.AF_INET6, flow.address)
        try:
            with relay.connect(socket.socket, [host], flow.ports[1]) as server:
                flow.target = PORT
                self._reflect(syn, layout, flow.alias, PORT)
                with suppress(queue.Empty):
                    if client := flow.accepted.get(timeout=_HANDSHAKE_SECONDS):
                        _join(client, server)
        except TimeoutError:  # the client's next SYN tries again, until its own timeout
            with self._lock:
                self._forget(flow)
        except OSError as error:
            log.debug("cannot reach port %d of %s: %r", flow.ports[1], host, error)
            if flow.target is None:
                flow.target = _CLOSED_PORT
                self._reflect(syn, layout, flow.alias, _CLOSED_PORT)
        finally:
            self._release(flow)

    def _release(self, flow: _Flow) -> None:
        with self._lock:
            self._busy.remove(flow.alias)
        self._slots.release()

    def _accept(self, client: socket.socket) -> None:
        host, alias = client.getpeername()[:2]
        flow = self._by_alias.get(alias)
        if not flow or alias not in self._busy or flow.address != socket.inet_pton(client.family, host):
            raise ConnectionRefusedError("it did not come through the interface")
        flow.accepted.put(client.dup())

    def _forget(self, flow: _Flow) -> None:
        if self._by_ports.get((flow.address, flow.ports)) is flow:
            del self._by_ports[flow.address, flow.ports]

    def _reflect(self, frame: memoryview, layout: Layout, source_port: int, destination_port: int) -> None:
        """Checksums are sums, so a swap leaves them right, and new ports only shift TCP's (RFC 1624)."""
        start, size, tcp = layout
        addresses = bytes(frame[start : start + 2 * size])
        frame[start : start + 2 * size] = addresses[size:] + addresses[:size]
        shift = sum(_PORTS.unpack_from(frame, tcp)) - source_port - destination_port
        _PORTS.pack_into(frame, tcp, source_port, destination_port)
        struct.pack_into("!H", frame, tcp + 16, (int.from_bytes(frame[tcp + 16 : tcp + 18]) + shift) % 0xFFFF)
        self._send(frame)


def _join(client: socket.socket, server: socket.socket) -> None:
    with client:
        # The client's own probes end here, and without any, an end that has vanished would hold two threads.
        for end in (client, server):
            end.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _KEEPALIVE_SECONDS)
        relay.join(client, server)
