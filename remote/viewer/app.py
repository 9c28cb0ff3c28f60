"""The viewer's routes. Every page lies in one folder and links relatively, so it can be mounted anywhere."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import trio
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp

from overtrace.store.errors import NotFound, OvertraceError

from . import files, search, stories, traces
from .rendering import SAFETY, STATIC, http_status, render
from .visit import Site, Visit

_PAGES: Mapping[str, Callable[[Visit], Response]] = {
    "": traces.overview,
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


def viewer(site: Site) -> ASGIApp:
    """It checks no token: put it behind a `Guard`."""
    limiter = trio.CapacityLimiter(_AT_ONCE)

    async def page(request: Request) -> Response:
        name, query = request.path_params["page"], request.scope["query_string"]
        return await trio.to_thread.run_sync(_answer, site, name, query, limiter=limiter)

    return Router([Route("/-/{name}", static), Route("/{page:path}", page)])


async def static(request: Request) -> Response:
    name = request.path_params["name"]
    if name not in STATIC:
        return PlainTextResponse("not found", 404, SAFETY)
    # Pages name each file with a hash of its content.
    headers = SAFETY | {"cache-control": "private, max-age=31536000, immutable"}
    return Response(STATIC[name], headers=headers, media_type=_MEDIA_TYPES[name.rpartition(".")[2]])


def _answer(site: Site, name: str, query: bytes) -> Response:
    version = ""
    try:
        if name not in _PAGES:
            raise NotFound("there is no such page", "start from the list of traces")
        with site.open_store() as store, Visit(site, store, query) as visit:
            version = visit.version
            return _PAGES[name](visit)
    except OvertraceError as error:
        return render("error", http_status(error), site=site, version=version, error=error)
