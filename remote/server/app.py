"""The server: a thin shell of tokens and validation around the repositories in one bucket."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO

import msgspec
import trio
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route
from starlette.types import ASGIApp

from overtrace.remote.backends.buckets import Bucket
from overtrace.remote.backends.http import MAX_RANGES
from overtrace.remote.errors import Invalid, ReadOnly, Stale
from overtrace.remote.format.log import Position, Repository, fetch_index
from overtrace.remote.format.packs import MAX_PACK, read_pack
from overtrace.remote.format.records import MAX_RECORD, PACK_NAME, Record
from overtrace.remote.viewer.app import ERROR_PAGES
from overtrace.store.errors import OvertraceError, Refused, Usage

from .auth import TokenAuth, refusal
from .repositories import PAGES, Repositories
from .tokens import Tokens

# Bodies wait on disk, and only this many are in memory at once, however many clients there are.
_AT_ONCE = 4
_IN_MEMORY = 256 << 10
_SILENT_SECONDS = 60
_STATUSES = ((Refused, 403), (Stale, 409), (Invalid, 400), (Usage, 400))

_Handler = Callable[[Request, Repository], Awaitable[Response]]


class _TooLarge(Exception):
    pass


def server(bucket: Bucket, scratch: Path) -> ASGIApp:
    """`scratch` is a folder whose content may be lost at any restart."""
    return TokenAuth(_Server(bucket, scratch).app, Tokens(bucket), PAGES)


class _Server:
    def __init__(self, bucket: Bucket, scratch: Path) -> None:
        self.bucket = bucket
        self.scratch = scratch
        self._limiter = trio.CapacityLimiter(_AT_ONCE)
        # One append at a time, so that only servers race for a number, not all their clients.
        self._append_locks: dict[str, trio.Lock] = defaultdict(trio.Lock)
        self.app = Starlette(
            routes=[
                self._route("GET", "log", self._read_log),
                self._route("POST", "log", self._append),
                self._route("GET", "packs/{pack}", self._read_pack),
                self._route("PUT", "packs/{pack}", self._write_pack),
                self._route("POST", "sweep", self._sweep),
                self._route("POST", "access", self._access),
                *Repositories(bucket, scratch / "views").routes(),
            ],
            exception_handlers=ERROR_PAGES,
        )

    def _route(self, method: str, path: str, handler: _Handler) -> Route:
        async def endpoint(request: Request) -> Response:
            name, grant = request.path_params["repository"], request.scope["grant"]
            try:
                grant.require(name)
                if method != "GET" and grant.read_only:
                    raise ReadOnly("the token is read-only", "ask for one that may write")
                return await handler(request, Repository(self.bucket, name))
            except _TooLarge as error:
                return refusal(413, "invalid", f"the request is larger than {error.args[0] >> 20} MiB")
            except (ClientDisconnect, trio.TooSlowError):
                return refusal(408, "unreachable", "the request was cut off", "sync again")
            except OvertraceError as error:
                status = next((status for kind, status in _STATUSES if isinstance(error, kind)), 503)
                code = "read_only" if isinstance(error, ReadOnly) else error.code
                return refusal(status, code, error.message, error.hint)

        return Route(f"/v1/{{repository}}/{path}", endpoint, methods=[method])

    async def _read_log(self, request: Request, repository: Repository) -> Response:
        after = _position(request)
        return await self._answer(lambda: msgspec.msgpack.encode([repository.read_log(after)]))

    async def _append(self, request: Request, repository: Repository) -> Response:
        after = _position(request)

        def append(record: bytes) -> bytes:
            # A record that names a wrong pack would stop every reader.
            for pack in Record.decode(record).packs:
                fetch_index(repository, pack)
            return msgspec.msgpack.encode(repository.append(after, record))

        with self._spool() as body:
            await _read_body(request, body, MAX_RECORD)
            async with self._append_locks[request.path_params["repository"]]:
                return await self._answer(lambda: append(body.read()))

    async def _read_pack(self, request: Request, repository: Repository) -> Response:
        name = _pack_name(request)
        listed = request.query_params.get("ranges", "")
        if not re.fullmatch(r"[0-9]{1,9}-[1-9][0-9]{0,8}(,[0-9]{1,9}-[1-9][0-9]{0,8})*", listed):
            raise Invalid("the ranges are not START-LENGTH,...")
        ranges = [(int(start), int(length)) for start, length in re.findall(r"(\d+)-(\d+)", listed)]
        if len(ranges) > MAX_RANGES or sum(length for _, length in ranges) > MAX_PACK:
            raise _TooLarge(MAX_PACK)
        return await self._answer(lambda: b"".join(repository.read_pack(name, ranges)))

    async def _write_pack(self, request: Request, repository: Repository) -> Response:
        name = _pack_name(request)

        def write(pack: bytes) -> None:
            for _ in read_pack(pack):  # it checks each object
                pass
            repository.write_pack(name, pack)

        with self._spool() as body:
            await _read_body(request, body, MAX_PACK)
            return await self._answer(lambda: write(body.read()))

    async def _sweep(self, request: Request, repository: Repository) -> Response:
        return await self._answer(repository.sweep)

    async def _access(self, request: Request, repository: Repository) -> Response:
        return Response()

    def _spool(self) -> IO[bytes]:
        return SpooledTemporaryFile(_IN_MEMORY, dir=str(self.scratch))

    async def _answer(self, work: Callable[[], bytes | None]) -> Response:
        def respond() -> Response:
            data = work() or b""
            if len(data) <= _IN_MEMORY:
                return Response(data)
            file = self._spool()
            file.write(data)
            return StreamingResponse(_stream(file), headers={"content-length": str(len(data))})

        return await trio.to_thread.run_sync(respond, limiter=self._limiter)


async def _stream(file: IO[bytes]) -> AsyncIterator[bytes]:
    with file:
        file.seek(0)
        while piece := file.read(_IN_MEMORY):
            yield piece


async def _read_body(request: Request, body: IO[bytes], limit: int) -> None:
    if int(request.headers.get("content-length", 0)) > limit:
        raise _TooLarge(limit)
    with trio.fail_after(_SILENT_SECONDS) as scope:
        async for piece in request.stream():
            body.write(piece)
            if body.tell() > limit:
                raise _TooLarge(limit)
            scope.deadline = trio.current_time() + _SILENT_SECONDS
    body.seek(0)


def _position(request: Request) -> Position:
    number, size, hash = (request.query_params.get(field, "") for field in Position._fields)
    if not all(re.fullmatch(r"[0-9]{0,11}", each) for each in (number, size)):
        raise Invalid("the position in the log is malformed")
    return Position(int(number or 0), int(size or 0), hash)


def _pack_name(request: Request) -> str:
    name: str = request.path_params["pack"]
    if not re.fullmatch(PACK_NAME, name):
        raise Invalid("that is not the name of a pack")
    return name
