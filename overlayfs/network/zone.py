"""One namespace of a trace's network, shared by the runs that may reach the same things.

A run that may reach less gets a zone of its own. In a shared one, any proxy that another run serves on the
loopback would be a way round its limits.
"""

from __future__ import annotations

import errno
import socket
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from ipaddress import ip_network
from typing import TYPE_CHECKING

from overtrace.overlayfs.network.kernel.namespace import Namespace
from overtrace.overlayfs.network.traffic.dns import NameServer
from overtrace.overlayfs.network.traffic.uplink import Uplink
from overtrace.store.errors import Refused
from overtrace.system import log
from overtrace.system.log import ignoring

from .activity import Activity
from .host import Host, listening_ports, plain_address
from .kernel import netlink, packet_filter
from .policy import Policy, is_address, is_loopback, joined
from .resolver_files import NAME_SERVER
from .traffic import relay

if TYPE_CHECKING:
    from overtrace.overlayfs.network.traffic.allowlist import Allowlist

_LOOPBACK_MTU = 1 << 16
_EVERYWHERE = ("0.0.0.0", "::")


def zone_key(policy: Policy) -> Hashable:
    return "open" if policy.egress == "open" else policy._replace(logs_in=False)


class Zone:
    def __init__(self, policy: Policy, host: Host) -> None:
        self.is_open = policy.egress == "open"
        self.runs: list[Activity] = []
        self._host = host
        self._forwards: dict[int, relay.Listener] = {}
        self._mirrors: dict[int, relay.Listener] = {}
        self._uplink: Uplink | None = None
        self._allowlist: Allowlist | None = None
        with ExitStack() as parts:
            self.namespace = Namespace()
            parts.callback(self.namespace.close)

            def opened(family: int, protocol: int) -> socket.socket:
                return parts.enter_context(self.namespace.open_socket(family, socket.SOCK_RAW, protocol))

            link = opened(socket.AF_NETLINK, socket.NETLINK_ROUTE)
            netlink.bring_up(link, netlink.LOOPBACK_INDEX, _LOOPBACK_MTU)
            self._diag = opened(socket.AF_NETLINK, netlink.SOCK_DIAG)
            self._resets = [opened(socket.AF_INET, socket.IPPROTO_TCP)]
            with ignoring(OSError):  # IPv6 may be off
                self._resets.append(opened(socket.AF_INET6, socket.IPPROTO_TCP))
            for raw in self._resets:
                packet_filter.keep_refusals(raw)
            if self.is_open:
                self._uplink = Uplink(self.namespace, link, self._uplink_ended)
                parts.callback(self._uplink.close)
                parts.callback(NameServer(self.namespace).close)
                self._uplink.start(host)
            elif policy.egress == "listed":
                self._start_allowlist(policy, link, parts)
            self._parts = parts.pop_all()

    def admit(self, run: Activity) -> None:
        if self._uplink:
            self._uplink.start(self._host)
        self.note_refusals()  # earlier ones are not this run's
        self.runs.append(run)
        try:
            for port in self._host_ports(run.policy) - self._forwards.keys():
                self._forward(port, run)
        except BaseException:
            self.release(run)
            raise

    def release(self, run: Activity) -> None:
        self.note_refusals()
        self.runs.remove(run)
        wanted = {port for other in self.runs for port in self._host_ports(other.policy)}
        for port in self._forwards.keys() - wanted:
            self._forwards.pop(port).close()

    def follow(self, host: Host) -> None:
        self._host = host
        if self._uplink:
            self._uplink.follow(host)

    def cut_off(self, cause: str) -> None:
        if self._uplink:
            self._uplink.stop()
            self._uplink_ended(cause)

    def servers(self) -> dict[int, list[str]]:
        """The ports on which the trace's programs listen, with the addresses that reach them."""
        found: dict[int, list[str]] = {}
        ours = {(NAME_SERVER, 53), *(self._allowlist.listening.copy() if self._allowlist else ())}
        ours |= self._uplink.listening if self._uplink else set()
        for address, port in netlink.listeners(self._diag):
            if port not in self._forwards and port not in self._mirrors and (str(address), port) not in ours:
                reach = relay.LOOPBACKS if address.is_unspecified else [str(plain_address(str(address)))]
                found.setdefault(port, []).extend(reach)
        return found

    def connect(self, addresses: list[str], port: int, client: socket.socket) -> None:
        """Join a connection from elsewhere to one of the trace's servers."""
        relay.join(client, relay.connect(self.namespace.open_socket, addresses, port))

    def mirror(self, others: dict[int, tuple[Zone, list[str]]]) -> None:
        """Show the servers of more confined zones on this one's loopback."""
        for port in self._mirrors.keys() - others.keys():
            self._mirrors.pop(port).close()
        for port in others.keys() - self._mirrors.keys() - self._forwards.keys():
            zone, addresses = others[port]
            serve = partial(zone.connect, addresses, port)
            with ignoring(OSError):  # this zone has its own server there
                self._mirrors[port] = relay.Listener(self.namespace.open_socket, relay.LOOPBACKS, port, serve)

    def note_refusals(self) -> None:
        closed = set(self._closed_ports())
        served = listening_ports() if closed else set()
        for address, port in closed:
            name = self._allowlist.name_at(address) if self._allowlist else address
            option = self._host.option_for(name, port)
            if option is None and self._allowlist:
                is_listed = any(run.policy.allows(name) for run in self.runs)
                option = f"--allow-host {joined(name, port if is_listed else None)}"
            # Where the host serves nothing either, no option would help.
            if option and (port in served or not option.startswith("--host-port")):
                self.refused(joined("localhost" if is_loopback(name) else name, port), option)

    def reached(self, target: str) -> None:
        for run in list(self.runs):
            run.reached(target)

    def refused(self, target: str, option: str) -> None:
        for run in list(self.runs):
            run.refused(target, option)

    def close(self) -> None:
        for listener in (*self._forwards.values(), *self._mirrors.values()):
            listener.close()
        self._parts.close()

    def _start_allowlist(self, policy: Policy, link: socket.socket, parts: ExitStack) -> None:
        from overtrace.overlayfs.network.traffic.allowlist import Allowlist

        # Every address is the namespace's own. So a connection by address is refused at once, and we see it.
        for everything in map(ip_network, ("0.0.0.0/0", "::/0")):
            try:
                netlink.add_route(link, netlink.Route(netlink.LOCAL, everything, netlink.LOOPBACK_INDEX))
            except OSError as error:
                log.debug("no route for %s: %s", everything, error)
        self._allowlist = Allowlist(self.namespace, policy, lambda: self._host, self)
        parts.callback(self._allowlist.close)
        parts.callback(NameServer(self.namespace, self._allowlist.lookup).close)

    def _host_ports(self, policy: Policy) -> set[int]:
        def is_ours(name: str) -> bool:
            if is_address(name):
                return self._host.owns(plain_address(name))
            return is_loopback(name) or name == socket.gethostname().lower()

        return {*policy.host_ports, *(port for name, port in policy.named if is_ours(name))}

    def _forward(self, port: int, run: Activity) -> None:
        addresses = _EVERYWHERE if self.is_open else relay.LOOPBACKS
        try:
            self._forwards[port] = relay.Listener(self.namespace.open_socket, addresses, port, self._to_host)
        except OSError as error:
            cause = "the trace is using that port" if error.errno == errno.EADDRINUSE else error.strerror
            message = f"the host's port {port} cannot be opened: {cause}"
            if port in run.policy.host_ports:
                raise Refused(message, "end the run that serves it, or use another trace") from None
            run.problem(message)

    def _to_host(self, client: socket.socket) -> None:
        text, port = client.getsockname()[:2]
        address = plain_address(text)
        if not self._host.owns(address):
            raise ConnectionRefusedError(f"{address} is not the host's")
        # `localhost` may mean one family to the client and the other to the server.
        others = relay.LOOPBACKS if address.is_loopback else ()
        server = relay.connect(socket.socket, dict.fromkeys([str(address), *others]), port)
        if self._allowlist:
            self.reached(joined("localhost", port))
        relay.join(client, server)

    def _closed_ports(self) -> Iterator[tuple[str, int]]:
        for raw in self._resets:
            with suppress(BlockingIOError):
                # Bounded, since a flood could refill the queue for ever.
                for _attempt in range(1000):
                    packet, (source, *_) = raw.recvfrom(128, socket.MSG_DONTWAIT)
                    start = (packet[0] & 0xF) * 4 if raw.family == socket.AF_INET else 0
                    yield str(plain_address(source)), int.from_bytes(packet[start : start + 2])

    def _uplink_ended(self, cause: str) -> None:
        log.warning("%s", cause)
        for run in list(self.runs):
            run.problem(f"{cause}, which cut this run off from the network. A new run starts it again.")
