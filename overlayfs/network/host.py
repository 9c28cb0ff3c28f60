"""What belongs to the host: the addresses that a trace may not reach, and the ports that it serves."""

from __future__ import annotations

import re
import socket
from collections.abc import Iterable
from ipaddress import IPv6Address, ip_address, ip_network
from typing import NamedTuple

from overtrace.overlayfs.network.kernel.netlink import Address, Subnet

from .kernel import netlink
from .policy import is_address, is_loopback

# Link-local addresses, where clouds hand out the machine's credentials, and the clouds' other such places.
LINK_LOCAL = tuple(
    map(ip_network, ("169.254.0.0/16", "fe80::/10", "fd00:ec2::/32", "100.100.100.200", "168.63.129.16"))
)
# Loopback and unspecified addresses, IPv4-mapped ones, multicast and broadcast all lead to the host.
_INWARD = tuple(map(ip_network, ("0.0.0.0/8", "127.0.0.0/8", "224.0.0.0/3", "::/80", "ff00::/8")))
_IPV6_LINK = ip_network("fe80::/64")
# A database in a container is one of the host's services, and answers at the container's address too.
_CONTAINER_BRIDGE = re.compile(r"docker\d+|br-[0-9a-f]{12}|(?:cni-)?podman\d+")


class Host(NamedTuple):
    """The host's network at one moment."""

    # Its addresses and its containers', apart from those that every machine has.
    own: frozenset[Subnet]
    broadcast: frozenset[Subnet]
    # An interface with an IPv6 link-local address, if the host has IPv6 beyond such addresses.
    ipv6_interface: str | None

    @classmethod
    def read(cls) -> Host:
        with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW) as link:
            routes = list(netlink.routes(link))
        names = dict(socket.if_nameindex())
        bridges = {index for index, name in names.items() if _CONTAINER_BRIDGE.fullmatch(name)}
        special = [
            route
            for route in routes
            # A route for every address belongs to a transparent proxy's table.
            if route.subnet.prefixlen and not _is_in(route.subnet.network_address, (*LINK_LOCAL, *_INWARD))
        ]
        own = frozenset(
            route.subnet
            for route in special
            if route.kind in (netlink.LOCAL, netlink.ANYCAST) or route.interface in bridges
        )
        broadcast = frozenset(route.subnet for route in special if route.kind == netlink.BROADCAST)
        linked = [names.get(route.interface) for route in routes if route.subnet == _IPV6_LINK]
        has_ipv6 = any(subnet.version == 6 for subnet in own)
        return cls(own, broadcast, linked[0] if linked and has_ipv6 else None)

    @property
    def closed(self) -> list[Subnet]:
        return [*LINK_LOCAL, *_INWARD, *self.own, *self.broadcast]

    def closes(self, address: Address) -> bool:
        return _is_in(address, self.closed)

    def owns(self, address: Address) -> bool:
        return address.is_loopback or address.is_unspecified or _is_in(address, self.own)

    def option_for(self, host: str, port: int) -> str | None:
        """The option that opens a destination, if it is among the closed ones."""
        address = plain_address(host) if is_address(host) else None
        if is_loopback(host) or (address and self.owns(address)):
            return f"--host-port {port}"
        return "--host-net" if address and self.closes(address) else None


def listening_ports() -> set[int]:
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, netlink.SOCK_DIAG) as diag:
        return {port for _, port in netlink.listeners(diag)}


def plain_address(text: str) -> Address:
    """An address as a socket gives it, without a scope, and as IPv4 if it is that."""
    address = ip_address(text.partition("%")[0])
    return address.ipv4_mapped or address if isinstance(address, IPv6Address) else address


def _is_in(address: Address, subnets: Iterable[Subnet]) -> bool:
    return any(address in subnet for subnet in subnets)
