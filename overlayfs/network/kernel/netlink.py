"""The few netlink requests that we make: see rtnetlink(7) and sock_diag(7).

They are packed here because pyroute2 takes longer to import than a whole network may take to start.
"""

from __future__ import annotations

import os
import socket
import struct
from collections.abc import Iterator
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import NamedTuple

Address = IPv4Address | IPv6Address
Subnet = IPv4Network | IPv6Network

SOCK_DIAG = 4
LOOPBACK_INDEX = 1
# Kinds of route.
UNICAST, LOCAL, BROADCAST, ANYCAST = 1, 2, 3, 4
# The groups that announce changes to IPv4 and IPv6 routes.
ROUTE_CHANGES = 0x40 | 0x400

_ERROR, _DONE = 2, 3
_NEW_LINK, _NEW_ADDRESS, _NEW_ROUTE, _DELETE_ROUTE, _GET_ROUTE, _DIAG_BY_FAMILY = 16, 20, 24, 25, 26, 20
_REQUEST, _ACK, _DUMP, _CREATE_OR_REPLACE = 1, 4, 0x300, 0x500
_UP, _NO_ARP = 1, 0x80
_LINK_MTU, _ADDRESS_LOCAL, _NO_DUPLICATE_CHECK = 4, 2, 2
_ROUTE_DESTINATION, _ROUTE_INTERFACE = 1, 4
_MAIN_TABLE, _LOCAL_TABLE, _STATIC, _SCOPE_LINK, _SCOPE_HOST = 254, 255, 4, 253, 254
_LISTENING = 1 << 10


class Route(NamedTuple):
    kind: int
    subnet: Subnet
    interface: int


def family_of(address: Address | Subnet) -> int:
    return socket.AF_INET if address.version == 4 else socket.AF_INET6


def bring_up(link: socket.socket, interface: int, mtu: int) -> None:
    """With ARP off, since whatever leaves an interface of ours has only one place to go."""
    flags = _UP if interface == LOOPBACK_INDEX else _UP | _NO_ARP
    body = struct.pack("BxHiII", 0, 0, interface, flags, flags) + _attribute(_LINK_MTU, struct.pack("I", mtu))
    _ask(link, _NEW_LINK, _ACK, body)


def add_address(link: socket.socket, interface: int, address: Address) -> None:
    header = struct.pack(
        "BBBBI", family_of(address), address.max_prefixlen, _NO_DUPLICATE_CHECK, 0, interface
    )
    _ask(link, _NEW_ADDRESS, _ACK | _CREATE_OR_REPLACE, header + _attribute(_ADDRESS_LOCAL, address.packed))


def add_route(link: socket.socket, route: Route) -> None:
    _ask(link, _NEW_ROUTE, _ACK | _CREATE_OR_REPLACE, _packed(route))


def delete_route(link: socket.socket, route: Route) -> None:
    _ask(link, _DELETE_ROUTE, _ACK, _packed(route))


def routes(link: socket.socket) -> Iterator[Route]:
    """Those of every table."""
    for message in _ask(link, _GET_ROUTE, _DUMP, bytes(12)):
        family, length, kind = message[0], message[1], message[7]
        if family in (socket.AF_INET, socket.AF_INET6):
            fields = dict(_attributes(message[12:]))
            start = fields.get(_ROUTE_DESTINATION, bytes(4 if family == socket.AF_INET else 16))
            (interface,) = struct.unpack("I", fields.get(_ROUTE_INTERFACE, bytes(4)))
            yield Route(kind, ip_network((ip_address(start), length), strict=False), interface)


def listeners(diag: socket.socket) -> Iterator[tuple[Address, int]]:
    """The address and port of each listening TCP socket."""
    for family, size in ((socket.AF_INET, 4), (socket.AF_INET6, 16)):
        request = struct.pack("BBxxI48x", family, socket.IPPROTO_TCP, _LISTENING)
        for message in _ask(diag, _DIAG_BY_FAMILY, _DUMP, request):
            yield ip_address(message[8 : 8 + size]), int.from_bytes(message[4:6])


def _packed(route: Route) -> bytes:
    kind, subnet, interface = route
    table, scope = (_LOCAL_TABLE, _SCOPE_HOST) if kind == LOCAL else (_MAIN_TABLE, _SCOPE_LINK)
    return (
        struct.pack("8BI", family_of(subnet), subnet.prefixlen, 0, 0, table, _STATIC, scope, kind, 0)
        + _attribute(_ROUTE_DESTINATION, subnet.network_address.packed)
        + _attribute(_ROUTE_INTERFACE, struct.pack("I", interface))
    )


def _attribute(kind: int, value: bytes) -> bytes:
    """Each of ours is a multiple of four bytes long, so none needs padding."""
    return struct.pack("HH", 4 + len(value), kind) + value


def _attributes(data: bytes) -> Iterator[tuple[int, bytes]]:
    while data:
        length, kind = struct.unpack_from("HH", data)
        yield kind, data[4:length]
        data = data[(length + 3) & ~3 :]


def _ask(link: socket.socket, kind: int, flags: int, body: bytes) -> list[bytes]:
    link.send(struct.pack("IHHII", 16 + len(body), kind, _REQUEST | flags, 0, 0) + body)
    messages: list[bytes] = []
    while True:
        data = link.recv(1 << 16)
        while data:
            length, kind = struct.unpack_from("IH", data)
            if kind in (_ERROR, _DONE):
                if number := -struct.unpack_from("i", data, 16)[0]:
                    raise OSError(number, os.strerror(number))
                return messages
            messages.append(data[16:length])
            data = data[(length + 3) & ~3 :]
