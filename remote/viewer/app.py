"""The viewer's routes. Every page lies in one folder and links relatively, so it can be mounted anywhere."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import trio
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from overtrace.store.errors import NotFound, OvertraceError, Refused, Usage

from . import board, files, search, stories, traces
from .commands import Action
from .controls import Notice
from .rendering import SAFETY, STATIC, http_status, plain_page, render
from .visit import Site, Visit

_PAGES: Mapping[str, Callable[[Visit], Response]] = {
    "": board.board,
    "output": board.output,
    "trace": traces.trace,
    "compare": traces.compare,
    "files": files.browse,
    "raw": files.raw,
    "stories": stories.recent,
    "story": stories.story,
    "egress": stories.egress,
    "memory": stories.memory,
    "search": search.everything,
    "version": lambda visit: PlainTextResponse(visit.version, headers=SAFETY),
}
_MEDIA_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
# Bounds the memory that pages take, however many people look.
_AT_ONCE = 4
_MAX_FORM = 256 << 10


def viewer(site: Site) -> ASGIApp:
    """It checks no token: put it behind a `TokenAuth`. A POST to a page acts, and then gives that page."""
    limiter = trio.CapacityLimiter(_AT_ONCE)

    async def page(request: Request) -> Response:
        name, query, notice = request.path_params.get("page", ""), request.scope["query_string"], None
        if site.controls and request.method == "POST":
            try:
                _require_same_origin(request)
                action = Action.of_form(await read_form(request))
            except OvertraceError as error:
                return plain_page(http_status(error), error.message, error.hint)
            notice = await trio.to_thread.run_sync(site.controls.perform, action)
        return await trio.to_thread.run_sync(_answer, site, name, query, notice, limiter=limiter)

    methods = ["GET", "POST"] if site.controls else ["GET"]
    pages = [Route(path, page, methods=methods) for path in ("/", "/{page}")]
    return Starlette(routes=[Route("/-/{name:path}", static), *pages], exception_handlers=ERROR_PAGES)


async def static(request: Request) -> Response:
    """Pages put a hash of all the files in front of the name."""
    name = request.path_params["name"].rpartition("/")[2]
    if name not in STATIC:
        raise HTTPException(404)
    headers = SAFETY | {"cache-control": "private, max-age=31536000, immutable"}
    return Response(STATIC[name], headers=headers, media_type=_MEDIA_TYPES[name.rpartition(".")[2]])


async def read_form(request: Request) -> bytes:
    body = b""
    async for piece in request.stream():
        body += piece
        if len(body) > _MAX_FORM:
            raise Usage(f"the form is larger than {_MAX_FORM >> 10} KiB", "shorten what you typed")
    return body


def _require_same_origin(request: Request) -> None:
    """Another port of this host is the same site, so a browser adds the cookie to its forms too."""
    own = f"{request.url.scheme}://{request.headers.get('host')}"
    if request.headers.get("origin") != own:
        raise Refused("only the viewer's own pages may ask for an action", "use the button on the page")


def _answer(site: Site, name: str, query: bytes, notice: Notice | None) -> Response:
    version = ""
    try:
        with site.open_store() as store, Visit(site, store, name, query, notice) as visit:
            version = visit.version
            if name not in _PAGES:
                raise NotFound("there is no such page", "start from the list of traces")
            return _PAGES[name](visit)
    except OvertraceError as error:
        return render("error", http_status(error), site=site, version=version, error=error, notice=notice)


async def _error_page(request: Request, error: Exception) -> Response:
    """Starlette raises a fault again after this, so that it is logged."""
    if not isinstance(error, HTTPException):
        return plain_page(500, "overtrace failed while answering", "its terminal or log has the cause")
    if error.status_code == 405:
        return plain_page(405, "this address can only be read", "run the command, or use `overtrace ui`")
    return plain_page(error.status_code, "there is no such page", "check the address")


ERROR_PAGES = {HTTPException: _error_page, Exception: _error_page}
