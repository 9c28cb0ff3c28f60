"""The viewer on a server: a front page, and each repository of the bucket under /view/NAME/."""

from __future__ import annotations

from pathlib import Path
from types import SimpleNamespace

import trio
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.types import ASGIApp, Receive, Scope, Send

from overtrace.remote.backends.buckets import Bucket
from overtrace.remote.format.log import Position, Repository
from overtrace.remote.viewer.app import static, viewer
from overtrace.remote.viewer.rendering import SAFETY, http_status, render
from overtrace.remote.viewer.visit import Site
from overtrace.store.errors import NotFound, OvertraceError

from .auth import refusal_for
from .cache import Cache
from .tokens import EVERY_REPOSITORY, Grant

PAGES = "/view/"


class Repositories:
    """`folder` holds a disposable store for each repository that someone has looked at."""

    def __init__(self, bucket: Bucket, folder: Path) -> None:
        self.bucket = bucket
        self.folder = folder
        self._viewers: dict[str, ASGIApp] = {}

    def routes(self) -> list[BaseRoute]:
        return [
            Route(PAGES, self._front_page),
            # No repository's name starts with a dash.
            Route(PAGES + "-/{name:path}", static),
            Mount(PAGES + "{repository}", self._view),
        ]

    async def _front_page(self, request: Request) -> Response:
        """It leads straight on to a repository that was asked for, or that is the token's only one."""
        grant: Grant = request.scope["grant"]
        names = [name for name in grant.repositories if name != EVERY_REPOSITORY]
        wanted = request.query_params.get("repository", "").strip().lower()
        if len(grant.repositories) == len(names) == 1:
            wanted = wanted or names[0]
        problem = ""
        if wanted:
            try:
                await self._viewer(grant, wanted)
                return RedirectResponse(f"{wanted}/", 303, SAFETY)
            except OvertraceError as error:
                problem = f"{error.message}; {error.hint}"
        site = SimpleNamespace(title="server", controls=None)
        covers_all = EVERY_REPOSITORY in grant.repositories
        return render("repositories", 200, site=site, names=names, covers_all=covers_all, problem=problem)

    async def _view(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            app = await self._viewer(scope["grant"], scope["path_params"]["repository"])
        except OvertraceError as error:
            app = refusal_for(Request(scope), http_status(error), error.code, error.message, error.hint)
        await app(scope, receive, send)

    async def _viewer(self, grant: Grant, name: str) -> ASGIApp:
        grant.require(name)
        if name not in self._viewers:
            repository = Repository(self.bucket, name)
            # A mistyped name must not cost a store.
            if not await trio.to_thread.run_sync(repository.read_log, Position()):
                raise NotFound(f"nothing has been synced to {name} yet", "run `overtrace sync`, then reload")
            self._viewers.setdefault(name, viewer(Site(name, Cache(repository, self.folder / name).open)))
        return self._viewers[name]
