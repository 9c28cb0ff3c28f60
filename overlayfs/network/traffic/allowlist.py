"""The only way out of a namespace that may reach listed hosts alone.

Connections are made from outside, by name. Programs arrive through an HTTP proxy, or directly at a made-up
address that our name server gave them for that name. No packet of theirs ever leaves the namespace.
"""

from __future__ import annotations

import base64
import re
import socket
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from ipaddress import IPv4Address
from typing import Protocol
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import h11

from overtrace.overlayfs.network.host import Host, plain_address
from overtrace.overlayfs.network.kernel.namespace import Namespace
from overtrace.overlayfs.network.policy import PROXY_PORT, Policy, is_address, joined, normal_host, split_rule
from overtrace.system import log

from . import relay

# For programs that ignore the proxy variables. A rule that names a port adds it.
_DIRECT_PORTS = (22, 80, 443)
# RFC 2544's range, which no real host has.
_FIRST_ADDRESS = IPv4Address("198.18.0.1")
# A wildcard allows endless names, and each costs sockets. Past this they work only through the proxy.
_MOST_NAMES = 500
_LARGEST_GREETING = 64 << 10
_TLS_HANDSHAKE = b"\x16\x03"
_HTTP_REQUEST = re.compile(rb"\s*[A-Z]{3,10} [^\r\n]* HTTP/1\.")
_HOST_HEADER = re.compile(rb"^host:[ \t]*(\[[^\]]*\]|[^:\s]*)", re.IGNORECASE | re.MULTILINE)
_FOR_THIS_HOP = (b"host", b"connection", b"proxy-connection", b"proxy-authorization", b"expect")


class Observer(Protocol):
    def reached(self, target: str) -> None: ...
    def refused(self, target: str, option: str) -> None: ...


class Denied(OSError):
    """The argument says why, and what would allow it."""


class Allowlist:
    def __init__(
        self, namespace: Namespace, policy: Policy, host: Callable[[], Host], observer: Observer
    ) -> None:
        self._namespace, self._policy, self._host, self._observer = namespace, policy, host, observer
        self._lock = threading.Lock()
        self._addresses: dict[str, str] = {}
        self._listeners = [relay.Listener(namespace.open_socket, ["127.0.0.1"], PROXY_PORT, self._proxy)]
        self.listening = {("127.0.0.1", PROXY_PORT)}
        for name in {name for name, _ in map(split_rule, policy.hosts) if is_address(name)}:
            self._listen(name, name)

    def lookup(self, asked: str) -> str | None:
        """For the name server."""
        name = normal_host(asked)
        if name is None or name.startswith("*") or name.endswith(".arpa"):
            return None
        if not self._policy.allows(name):
            self._observer.refused(name, f"--allow-host {name}")
            return None
        with self._lock:
            if name not in self._addresses and len(self._addresses) < _MOST_NAMES:
                self._addresses[name] = str(_FIRST_ADDRESS + len(self._addresses))
                self._listen(name, self._addresses[name])
            return self._addresses.get(name)

    def name_at(self, address: str) -> str:
        with self._lock:
            return next((name for name, given in self._addresses.items() if given == address), address)

    def close(self) -> None:
        for listener in self._listeners:
            listener.close()

    def _listen(self, name: str, address: str) -> None:
        for port in {*_DIRECT_PORTS, *(port for _, port in map(split_rule, self._policy.hosts) if port)}:
            if self._policy.allows(name, port):
                serve = partial(self._direct, name, port)
                self.listening.add((address, port))
                try:
                    self._listeners.append(
                        relay.Listener(self._namespace.open_socket, [address], port, serve)
                    )
                except OSError as error:
                    log.warning("%s is reachable only through the proxy: %s", joined(name, port), error)

    def _direct(self, name: str, port: int, client: socket.socket) -> None:
        relay.join(client, self._tunnel(name, port), partial(self._greeting, client, port, b""))

    def _proxy(self, client: socket.socket) -> None:
        parser = h11.Connection(h11.SERVER)
        try:
            request = _next_event(parser, client)
            if not isinstance(request, h11.Request):
                return
            is_tunnel = request.method == b"CONNECT"
            url = urlsplit("//" * is_tunnel + request.target.decode())
            name, port = normal_host(url.hostname or ""), url.port or 80
            if name is None or name.startswith("*") or not (is_tunnel or url.scheme == "http"):
                raise ValueError("it names no host")
            if not is_tunnel:
                self._pass_request(parser, client, request, url._replace(netloc=joined(name, url.port)))
                return
            server = self._tunnel(name, port)
        except (h11.ProtocolError, ValueError) as error:
            _respond(client, "400 Bad Request", f"not a request for a proxy: {error}")
        except Denied as error:
            _respond(client, "403 Forbidden", str(error))
        except OSError as error:
            _respond(client, "502 Bad Gateway", str(error))
        else:
            with server:
                client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
                relay.join(client, server, partial(self._greeting, client, port, parser.trailing_data[0]))

    def _pass_request(
        self, parser: h11.Connection, client: socket.socket, request: h11.Request, url: SplitResult
    ) -> None:
        """Exactly one, since a second on the same connection could name another host."""
        name, port = url.hostname or "", url.port or 80
        upstream = self._upstream("http", name)
        headers = [(b"Host", url.netloc.encode()), (b"Connection", b"close"), *_login(upstream)]
        headers += [pair for pair in request.headers.raw_items() if pair[0].lower() not in _FOR_THIS_HOP]
        target = url if upstream else url._replace(scheme="", netloc="", path=url.path or "/")
        writer = h11.Connection(h11.CLIENT)
        with self._connect(name, port, upstream) as server:
            event: object = h11.Request(method=request.method, target=target.geturl(), headers=headers)
            if parser.they_are_waiting_for_100_continue:
                client.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
            while isinstance(event, h11.Request | h11.Data):
                server.sendall(writer.send(event))
                event = _next_event(parser, client)
            server.sendall(writer.send(h11.EndOfMessage()))
            relay.copy(server, client)

    def _tunnel(self, name: str, port: int) -> socket.socket:
        upstream = self._upstream("https", name)
        server = self._connect(name, port, upstream)
        if upstream is None:
            return server
        try:
            target = joined(name, port).encode()
            request = h11.Request(
                method="CONNECT", target=target, headers=[(b"Host", target), *_login(upstream)]
            )
            server.sendall(h11.Connection(h11.CLIENT).send(request))
            head = b""
            # A byte at a time, since what follows belongs to the client.
            while (
                not head.endswith(b"\r\n\r\n") and len(head) < _LARGEST_GREETING and (byte := server.recv(1))
            ):
                head += byte
            if not re.match(rb"HTTP/1\.. 2", head):
                raise OSError(f"your proxy answered {head.partition(bytes([13]))[0]!r}")
        except OSError:
            server.close()
            raise
        return server

    def _upstream(self, scheme: str, name: str) -> SplitResult | None:
        proxies = dict(self._policy.proxies)
        url = proxies.get(scheme) or proxies.get("all")
        return None if not url or proxy_bypass_environment(name, proxies) else urlsplit(url)

    def _connect(self, name: str, port: int, upstream: SplitResult | None) -> socket.socket:
        """To the host, or to the user's proxy on the way to it."""
        target = joined(name, port)
        if not self._policy.allows(name, port):
            self._deny(name, port)
        if upstream:
            server = socket.create_connection((upstream.hostname, upstream.port or 80))
        else:
            # Resolved once, and the result checked: an allowed name may point at this machine.
            found = [str(each[4][0]) for each in socket.getaddrinfo(name, port, type=socket.SOCK_STREAM)]
            usable = [address for address in found if self._is_open(address, port)]
            if not usable:
                self._deny(found[0], port, target)
            server = relay.connect(socket.socket, usable, port)
        self._observer.reached(target)
        return server

    def _is_open(self, text: str, port: int) -> bool:
        host, address = self._host(), plain_address(text)
        return not host.closes(address) or (host.owns(address) and port in self._policy.host_ports)

    def _deny(self, name: str, port: int, shown: str = "") -> None:
        option = self._host().option_for(name, port) or f"--allow-host {name}"
        target = shown or joined(name, port)
        self._observer.refused(target, option)
        raise Denied(f"{target} is not allowed in this run; `overtrace run {option}` allows it")

    def _greeting(self, client: socket.socket, port: int, data: bytes) -> bytes:
        """The client's first bytes. One server often holds many sites, and these say which is meant."""
        data = data or client.recv(_LARGEST_GREETING)
        names: list[str] = []
        if data == _TLS_HANDSHAKE[:1]:
            data += _more(client, data)
        if data.startswith(_TLS_HANDSHAKE):
            data = _read_client_hello(client, data, names)
        elif _HTTP_REQUEST.match(data):
            while not re.search(rb"\n\r?\n", data):
                data += _more(client, data)
            head = re.split(rb"\n\r?\n", data, maxsplit=1)[0]
            names = [name.decode(errors="replace").strip("[]") for name in _HOST_HEADER.findall(head)]
        for name in map(normal_host, names):
            if name is None:
                raise Denied("the connection names a malformed host")
            if not self._policy.allows(name):
                self._deny(name, port)
        return data


def _read_client_hello(client: socket.socket, data: bytes, names: list[str]) -> bytes:
    """OpenSSL reads the greeting as a server would, and then fails, since it has no certificate."""
    seen: list[str | None] = []
    context, incoming = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.MemoryBIO()
    context.sni_callback = lambda _socket, name, _context: seen.append(name)
    reader = context.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True)
    incoming.write(data)
    with suppress(ssl.SSLError):
        while not seen:
            try:
                reader.do_handshake()
            except ssl.SSLWantReadError:
                data += (more := _more(client, data))
                incoming.write(more)
    if not seen:
        raise Denied("the TLS greeting cannot be read")
    names += filter(None, seen)
    return data


def _more(client: socket.socket, so_far: bytes) -> bytes:
    data = client.recv(_LARGEST_GREETING) if len(so_far) < _LARGEST_GREETING else b""
    if not data:
        raise Denied("the greeting is cut short or too long")
    return data


def _next_event(parser: h11.Connection, client: socket.socket) -> object:
    while (event := parser.next_event()) is h11.NEED_DATA:
        parser.receive_data(client.recv(_LARGEST_GREETING))
    return event


def _login(proxy: SplitResult | None) -> list[tuple[bytes, bytes]]:
    if proxy is None or not proxy.username:
        return []
    login = unquote(f"{proxy.username}:{proxy.password or ''}").encode()
    return [(b"Proxy-Authorization", b"Basic " + base64.b64encode(login))]


def _respond(client: socket.socket, status: str, text: str) -> None:
    body = f"overtrace: {text}\n".encode()
    head = (
        f"HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {len(body)}\r\nConnection: close"
    )
    client.sendall(head.encode() + b"\r\n\r\n" + body)
