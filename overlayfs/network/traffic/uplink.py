"""The way out of a namespace: a tap interface whose packets become traffic on the host's sockets.

We make, filter and read the interface. TCP goes to our own relay, and UDP and ping to pasta, whose first
packets queue so that a run need not wait for it. Once pasta has died, the interface leads nowhere.
"""

from __future__ import annotations

import fcntl
import os
import select
import socket
import struct
import subprocess
import threading
from collections.abc import Callable
from ipaddress import ip_address, ip_network

from overtrace.overlayfs.network.host import LINK_LOCAL, Host
from overtrace.overlayfs.network.kernel import netlink, packet_filter
from overtrace.overlayfs.network.kernel.namespace import Namespace
from overtrace.overlayfs.network.kernel.netlink import Route
from overtrace.overlayfs.network.policy import find_program
from overtrace.system import log

from . import tcp

_INTERFACE = b"eth0"
# RFC 7335 sets the first range aside for links like this one, so it hides no real host. The second is random.
_ADDRESSES = {"192.0.0.2": "192.0.0.1", "fd6f:7472:6163::2": "fd6f:7472:6163::1"}
# The most that pasta takes. Larger packets mean fewer system calls.
_MTU = 65520
_LARGEST_FRAME = _MTU + 14
_TUNSETIFF, _TAP_WITHOUT_HEADER, _SIOCGIFINDEX = 0x400454CA, 0x1002, 0x8933
_IPV4_DEFAULT, _IPV6_DEFAULT = ip_network("0.0.0.0/0"), ip_network("::/0")


class Uplink:
    def __init__(self, namespace: Namespace, link: socket.socket, on_end: Callable[[str], None]) -> None:
        """`on_end` is told why, if pasta ends by itself."""
        self._namespace, self._link, self._on_end = namespace, link, on_end
        self._pasta: subprocess.Popen[bytes] | None = None
        # pasta carries IPv6 only if the interface that it is shown at its start has a link-local address.
        self._template: str | None = None
        self._routes: set[Route] = set()
        self._is_cut_off = True
        self._tap = namespace.open_tun()
        request = struct.pack("16sH22x", _INTERFACE, _TAP_WITHOUT_HEADER)
        fcntl.ioctl(self._tap, _TUNSETIFF, request)
        self._index: int = struct.unpack_from("16xi", fcntl.ioctl(link, _SIOCGIFINDEX, request))[0]
        netlink.bring_up(link, self._index, _MTU)
        self._has_ipv6 = True
        try:
            for address in map(ip_address, _ADDRESSES):
                netlink.add_address(link, self._index, address)
        except OSError as error:
            log.debug("the network has no IPv6: %s", error)
            self._has_ipv6 = False
        own = list(_ADDRESSES)[: 1 + self._has_ipv6]
        self.listening = {(address, tcp.PORT) for address in own}
        self._writing = threading.Lock()
        self._tcp = tcp.TcpRelay(namespace.open_socket, own, self._send)
        # pasta reads and writes frames on its end as it would on a tap.
        self._to_pasta, self._pastas_end = socket.socketpair(
            type=socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK
        )
        self._mover = threading.Thread(target=self._move_frames, daemon=True)
        self._mover.start()

    def follow(self, host: Host) -> None:
        """Close the host's addresses as they are now."""
        gateways = map(ip_network, _ADDRESSES.values())
        packet_filter.close_destinations(self._tap, [*host.closed, *gateways])
        # The filter drops in silence. With these routes a connection is refused at once, and we see that.
        wanted = {Route(netlink.LOCAL, subnet, netlink.LOOPBACK_INDEX) for subnet in (*LINK_LOCAL, *host.own)}
        wanted.add(Route(netlink.UNICAST, _IPV4_DEFAULT, self._index))
        if host.ipv6_interface and self._template:
            wanted.add(Route(netlink.UNICAST, _IPV6_DEFAULT, self._index))
        wanted = {route for route in wanted if self._has_ipv6 or route.subnet.version == 4}
        for route in self._routes - wanted:
            netlink.delete_route(self._link, route)
            self._routes.remove(route)
        for route in wanted - self._routes:
            netlink.add_route(self._link, route)
            self._routes.add(route)

    def start(self, host: Host) -> None:
        """Start pasta, unless it is running."""
        if self._pasta:
            return
        self._template = host.ipv6_interface
        self.follow(host)
        self._is_cut_off = False
        words = [find_program("pasta"), "--foreground", "--quiet", "--fd", str(self._pastas_end.fileno())]
        # As root it would become `nobody`, who may not enter the namespace.
        words += ["--runas", f"{os.geteuid()}:{os.getegid()}"]
        # With all of these given it needs no default route, so a machine that is offline can start.
        words += ["--interface", self._template or "lo", "--mac-addr", "02:00:00:00:00:01"]
        for address, gateway in _ADDRESSES.items():
            words += ["--address", address, "--gateway", gateway]
        words += ["--no-map-gw", "--no-dhcp", "--no-dhcpv6", "--no-ndp", "--no-ra"]
        words += ["-t", "none", "-u", "none", "-T", "none", "-U", "none", str(self._namespace.pid)]
        self._pasta = subprocess.Popen(
            words,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[self._pastas_end.fileno()],
        )
        self._namespace.end_with_us(self._pasta.pid)
        threading.Thread(target=self._watch, args=(self._pasta,), daemon=True).start()

    def stop(self) -> None:
        pasta, self._pasta, self._is_cut_off = self._pasta, None, True
        if pasta:
            pasta.kill()
            pasta.wait()

    def close(self) -> None:
        self.stop()
        self._tcp.close()
        self._to_pasta.shutdown(socket.SHUT_RDWR)
        self._mover.join()
        self._to_pasta.close()
        self._pastas_end.close()
        with self._writing:
            os.close(self._tap)
            self._tap = -1

    def _move_frames(self) -> None:
        buffer, poll = memoryview(bytearray(_LARGEST_FRAME)), select.poll()
        for file in (self._tap, self._to_pasta):
            poll.register(file, select.POLLIN)
        while True:
            for file, events in poll.poll():
                if events & (select.POLLHUP | select.POLLERR):
                    return
                try:
                    frame = buffer[: os.readv(file, [buffer])]
                    if file != self._tap:
                        self._send(frame)
                    elif not self._is_cut_off:
                        self._pass_out(frame)
                except OSError as error:  # as on any network, when a queue is full
                    log.debug("a frame was dropped: %r", error)

    def _pass_out(self, frame: memoryview) -> None:
        if layout := tcp.layout_of(frame):
            self._tcp.carry(frame, layout)
        else:
            self._to_pasta.send(frame)

    def _send(self, frame: memoryview) -> None:
        with self._writing:
            try:
                os.write(self._tap, frame)
            except OSError as error:
                log.debug("a frame was dropped: %r", error)

    def _watch(self, pasta: subprocess.Popen[bytes]) -> None:
        assert pasta.stdout
        said = ""
        with pasta.stdout:
            for line in pasta.stdout:
                if b"syslog" not in line:
                    said = line.decode(errors="replace").strip()
                    log.debug("pasta: %s", said)
        status = pasta.wait()
        if self._pasta is pasta:
            self._is_cut_off, self._pasta = True, None
            self._on_end(f"pasta was killed by signal {-status}" if status < 0 else f"pasta failed ({said})")
