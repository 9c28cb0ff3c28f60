"""Run an ASGI application on trio until a signal ends it. `serve` and `ui` both do."""

from __future__ import annotations

import signal
import socket
import ssl
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, cast
from urllib.parse import urlsplit

import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext
from hypercorn.utils import repr_socket_addr
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from overtrace.store.errors import OvertraceError, Usage
from overtrace.system.log import ignoring

from .auth import split_session

_BACKLOG = 1024
_IDLE_SECONDS = 30


class Served(NamedTuple):
    """One line of the request log. It leaves out the session, and the query, which may hold a token."""

    time: int
    client: str
    token: str
    method: str
    path: str
    status: int
    size: int
    seconds: float
    # The traceback of a fault in the application.
    fault: str


def host(
    app: ASGIApp,
    listen: str,
    on_ready: Callable[[str], None],
    on_request: Callable[[Served], None],
    tls_cert: str | None = None,
    tls_key: str | None = None,
) -> None:
    """`listen` is HOST:PORT, where port 0 takes a free one. `on_ready` gets the URL."""
    config = Config()
    config.accesslog = config.errorlog = None
    config.include_server_header = False
    config.alpn_protocols = ["http/1.1"]
    config.keep_alive_timeout = config.ssl_handshake_timeout = _IDLE_SECONDS
    if tls_cert:
        config.certfile, config.keyfile = tls_cert, tls_key or tls_cert
        config.keyfile_password = ""  # or else OpenSSL prompts for one
    try:
        tls = config.create_ssl_context()
    except OSError as error:
        raise Usage(
            f"cannot load the certificate {config.certfile}: {error.strerror}",
            "give a PEM certificate and its unencrypted key",
        ) from None
    with _bind(listen) as bound:
        trio.run(_run, _logged(app, on_request), config, bound, tls, on_ready)


def _bind(listen: str) -> socket.socket:
    try:
        address = urlsplit(f"//{listen}")
        name, port = address.hostname or "127.0.0.1", address.port
    except ValueError:
        port = None
    if port is None:
        raise Usage(f"{listen} is not HOST:PORT", "for example: --listen 127.0.0.1:8470")
    try:
        family = socket.AF_INET6 if ":" in name else socket.AF_INET
        return socket.create_server((name, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise OvertraceError(
            f"cannot listen on {listen}: {error.strerror}", "choose another address or port"
        ) from None


async def _run(
    app: ASGIApp,
    config: Config,
    bound: socket.socket,
    tls: ssl.SSLContext | None,
    on_ready: Callable[[str], None],
) -> None:
    """Hypercorn's own loop would end the whole server for an error in one connection."""
    context = WorkerContext(None)
    streams: set[trio.SocketStream] = set()

    async def converse(plain: trio.SocketStream) -> None:
        stream = trio.SSLStream(plain, tls, server_side=True, https_compatible=True) if tls else plain
        streams.add(plain)
        # `_logged` has reported the application's faults. What is left is a client that broke the protocol.
        with ignoring(Exception):
            await TCPServer(ASGIWrapper(cast(Any, app)), config, context, cast(Any, {}), cast(Any, stream))
        streams.remove(plain)

    listener = trio.SocketListener(trio.socket.from_stdlib_socket(bound))
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        async with trio.open_nursery() as nursery:
            await nursery.start(trio.serve_listeners, converse, [listener])
            on_ready(f"{'https' if tls else 'http'}://{repr_socket_addr(bound.family, bound.getsockname())}")
            await anext(signals)
            for stream in streams:  # a send to a client that does not read cannot be cancelled
                stream.socket.close()
            nursery.cancel_scope.cancel()


def _logged(app: ASGIApp, on_request: Callable[[Served], None]) -> ASGIApp:
    async def logged(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await app(scope, receive, send)
            return
        started, status, size, fault = time.monotonic(), 0, 0, ""

        async def counting(message: Message) -> None:
            nonlocal status, size
            status = message.get("status", status)
            size += len(message.get("body", b""))
            if message["type"] == "http.response.start" or message.get("more_body"):
                await send(message)
            else:
                await _finish(message, receive, send)

        method, path = scope["method"], split_session(scope["path"])[1]
        try:
            await app(scope, receive, counting)
        except trio.BusyResourceError:  # the client hung up while the answer was on its way
            pass
        except Exception:  # hypercorn answers 500 for a request that was left unanswered
            status, fault = status or 500, traceback.format_exc()
        client = scope["client"][0] if scope.get("client") else "-"
        token = scope["grant"].id if "grant" in scope else "-"
        seconds = time.monotonic() - started
        on_request(Served(time.time_ns(), client, token, method, path, status, size, seconds, fault))

    return logged


async def _finish(last: Message, receive: Receive, send: Send) -> None:
    """Hypercorn cannot end an answer while its queue is full of a request's unread body."""

    async def discard() -> None:
        while True:
            await receive()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(discard)
        with suppress(trio.BusyResourceError):
            await send(last)
        nursery.cancel_scope.cancel()
