"""Let only the holders of a token through to an ASGI application, at a bounded rate."""

from __future__ import annotations

import time
from urllib.parse import unquote

import trio
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from overtrace.store.errors import OvertraceError

from .tokens import Grant, OneToken, Tokens, cookie_for

REQUESTS_A_SECOND = 1000
FAILURES_A_SECOND = 10
# Either rate may be used up this many seconds ahead.
BURST_SECONDS = 5
_COOKIE = "overtrace-"
# Each costs a read of the storage.
_MOST_COOKIES = 4


def refusal(status: int, code: str, message: str, hint: str = "") -> Response:
    # The body of the request may be unread, so the connection cannot be used again.
    headers = {"connection": "close"} | {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}}.get(
        status, {}
    )
    return JSONResponse({"code": code, "message": message, "hint": hint}, status, headers)


class RateLimit:
    def __init__(self, per_second: float) -> None:
        self._cost = 1 / per_second
        self._paid_until: dict[str, float] = {}

    def allows(self, who: str) -> bool:
        now = time.monotonic()
        until = max(self._paid_until.get(who, now), now)
        if until > now + BURST_SECONDS:
            return False
        if len(self._paid_until) > 10_000:
            self._paid_until.clear()
        self._paid_until[who] = until + self._cost
        return True


class Guard:
    """Puts the token's `Grant` in `scope["grant"]`. `/health` alone needs none.

    A program sends `Authorization: Bearer TOKEN`. A browser opens any page with `?token=TOKEN` once, and
    gets a cookie. It sends a cookie to every port of the host, so this one is not the token, and counts only
    for reading the `pages`.
    """

    def __init__(self, app: ASGIApp, tokens: Tokens | OneToken, pages: str) -> None:
        self.app = app
        self.tokens = tokens
        self.pages = pages
        self._requests = RateLimit(REQUESTS_A_SECOND)
        self._failures = RateLimit(FAILURES_A_SECOND)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            answer = await self._own_answer(Request(scope))
            await (answer or self.app)(scope, receive, send)
        else:
            await send({"type": "websocket.close"})

    async def _own_answer(self, request: Request) -> Response | None:
        if request.scope["path"] == "/health":
            return JSONResponse({"ok": True})
        is_reading = request.method in ("GET", "HEAD")
        offered = request.query_params.get("token") if is_reading else None
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        token = offered or (bearer if scheme.lower() == "bearer" else None)
        cookies = _cookies(request) if is_reading and request.scope["path"].startswith(self.pages) else []
        try:
            grant = await trio.to_thread.run_sync(self._check, token, cookies)
        except OvertraceError:
            return refusal(503, "unreachable", "the server cannot read its storage", "try again later")
        if grant is None:
            if not self._failures.allows(request.client.host if request.client else ""):
                return refusal(429, "rate", "too many requests without a valid token", "wait a second")
            return refusal(401, "refused", "the token is missing, wrong or revoked", "add ?token=TOKEN")
        request.scope["grant"] = grant
        if not self._requests.allows(grant.id):
            return refusal(429, "rate", f"more than {REQUESTS_A_SECOND} requests a second", "wait a second")
        if not offered:
            return None
        # It starts with `pages`, so that the target cannot name another host.
        path = request.scope["raw_path"].decode("latin-1")
        path = path if path.startswith(self.pages) else self.pages
        # Not parsed, since a value may be a file name that is not UTF-8.
        pairs = request.scope["query_string"].decode("latin-1").split("&")
        query = "&".join(pair for pair in pairs if unquote(pair.partition("=")[0]) != "token")
        answer = RedirectResponse(f"{path}?{query}" if query else path, 303, {"cache-control": "no-store"})
        name, is_secure = _cookie_name(request), request.url.is_secure
        answer.set_cookie(name, cookie_for(offered), path=self.pages, httponly=True, secure=is_secure)
        return answer

    def _check(self, token: str | None, cookies: list[str]) -> Grant | None:
        if token:
            return self.tokens.check(token)
        return next(filter(None, map(self.tokens.check_cookie, cookies)), None)


def _cookie_name(request: Request) -> str:
    """One host may run several viewers, whose cookies must not replace each other."""
    return f"{_COOKIE}{request.scope['server'][1]}"


def _cookies(request: Request) -> list[str]:
    """This server's own first. Another in front of the same bucket may have set the right one."""
    names = [name for name in request.cookies if name.startswith(_COOKIE)]
    names.sort(key=lambda name: name != _cookie_name(request))
    return [request.cookies[name] for name in names[:_MOST_COOKIES]]
