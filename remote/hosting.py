"""Run an ASGI application on trio until a signal ends it. `serve` and `ui` both do."""

from __future__ import annotations

import logging
import signal
import socket
import ssl
import time
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple, cast
from urllib.parse import urlsplit

import trio
from hypercorn.config import Config
from hypercorn.trio import serve
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from overtrace.store.errors import OvertraceError, Usage

_BACKLOG = 1024


class Served(NamedTuple):
    """One line of the request log. It leaves out the query, which may hold a token."""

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


class Certificate(NamedTuple):
    file: str
    key_file: str


def host(
    app: ASGIApp,
    listen: str,
    on_ready: Callable[[str], None],
    on_request: Callable[[Served], None] = lambda _: None,
    certificate: Certificate | None = None,
) -> None:
    """`listen` is HOST:PORT, where port 0 takes a free one. `on_ready` gets the URL."""
    config = Config()
    config.accesslog = None
    config.errorlog = logging.getLogger("overtrace.hosting")
    config.include_server_header = False
    config.alpn_protocols = ["http/1.1"]
    config.backlog = _BACKLOG
    config.graceful_timeout = 1
    config.keep_alive_timeout = 30
    if certificate:
        config.certfile, config.keyfile = certificate
        config.keyfile_password = ""  # or else OpenSSL prompts for one
        try:
            config.create_ssl_context()
        except (ssl.SSLError, OSError) as error:
            raise Usage(
                f"cannot load the certificate {certificate.file}: {error.strerror}",
                "give a PEM certificate and its unencrypted key",
            ) from None
    config.bind = [f"fd://{_bind(listen).detach()}"]
    trio.run(_run, _logged(app, on_request), config, on_ready)


def _bind(listen: str) -> socket.socket:
    try:
        address = urlsplit(f"//{listen}")
        name, port = address.hostname or "127.0.0.1", address.port
    except ValueError:
        port = None
    if port is None:
        raise Usage(f"{listen} is not HOST:PORT", "for example: --listen 127.0.0.1:8470")
    try:
        listener = socket.create_server(
            (name, port), family=socket.AF_INET6 if ":" in name else socket.AF_INET
        )
    except OSError as error:
        raise OvertraceError(f"cannot listen on {listen}: {error.strerror}", "change --listen") from None
    return listener


async def _run(app: ASGIApp, config: Config, on_ready: Callable[[str], None]) -> None:
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:

        async def signalled() -> None:
            await anext(signals)

        async def run(task_status: trio.TaskStatus[list[str]]) -> None:
            await serve(
                cast(Any, app), config, shutdown_trigger=signalled, task_status=task_status, mode="asgi"
            )

        async with trio.open_nursery() as nursery:
            urls = cast(list[str], await nursery.start(run))
            on_ready(urls[0])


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
            await send(message)

        method, path = scope["method"], scope["path"]
        try:
            await app(scope, receive, counting)
        except Exception:  # hypercorn answers 500 for a request that was left unanswered
            status, fault = status or 500, traceback.format_exc()
        client = scope["client"][0] if scope.get("client") else "-"
        token = scope["grant"].id if "grant" in scope else "-"
        seconds = time.monotonic() - started
        on_request(Served(time.time_ns(), client, token, method, path, status, size, seconds, fault))

    return logged
