"""Let only the holders of a token through to an ASGI application, at a bounded rate."""

from __future__ import annotations

import re
import secrets
import time
from urllib.parse import parse_qsl, unquote

import trio
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from overtrace.remote.viewer.app import read_form
from overtrace.remote.viewer.rendering import plain_page
from overtrace.store.errors import OvertraceError

from .tokens import Grant, OneToken, Tokens, cookie_for

REQUESTS_A_SECOND = 1000
FAILURES_A_SECOND = 10
# Either rate may be used up this many seconds ahead.
BURST_SECONDS = 5
_COOKIE = "overtrace-"
_SIGN_IN = "/sign-in"
_FORM_SECONDS = 30
_HEADERS = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}}


def refusal(status: int, code: str, message: str, hint: str = "") -> Response:
    return _with_headers(JSONResponse({"code": code, "message": message, "hint": hint}, status))


def refusal_for(request: Request, status: int, code: str, message: str, hint: str) -> Response:
    """A browser gets a page. If its token does not reach this far, that page asks for another."""
    if not _wants_page(request):
        return refusal(status, code, message, hint)
    return _with_headers(plain_page(status, message, hint, _address(request) if status == 403 else ""))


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


class TokenAuth:
    """Puts the token's `Grant` in `scope["grant"]`. `/health` alone needs none.

    A program sends `Authorization: Bearer TOKEN`. A browser signs in once, with `?token=TOKEN` or a form, and
    gets a cookie that is not the token and counts only for the `pages`. Browsers send a cookie to every port
    of the host, so it is set for a random path, `/~SESSION/`, which another server there cannot guess. The
    application sees addresses without it. The sign-in page finds the path again in the origin's storage.
    """

    def __init__(self, app: ASGIApp, tokens: Tokens | OneToken, pages: str) -> None:
        self.app = app
        self.tokens = tokens
        self.pages = pages
        self._requests = RateLimit(REQUESTS_A_SECOND)
        self._failures = RateLimit(FAILURES_A_SECOND)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await send({"type": "websocket.close"})
            return
        session, scope["path"] = split_session(scope["path"])
        scope["raw_path"] = split_session(scope["raw_path"].decode("latin-1"))[1].encode("latin-1")
        answer = await self._own_answer(Request(scope, receive), session)
        await (answer or self.app)(scope, receive, send)

    async def _own_answer(self, request: Request, session: str) -> Response | None:
        path = request.scope["path"]
        if path == "/health":
            return JSONResponse({"ok": True})
        offered = request.query_params.get("token") if request.method in ("GET", "HEAD") else None
        target = _address(request)
        if (request.method, path) == ("POST", _SIGN_IN):
            offered, target = await _sign_in_form(request)
        # It starts with `pages`, so that it cannot name another host.
        target = target if target.startswith(self.pages) else self.pages + "".join(target.partition("?")[1:])
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        token = offered or (bearer if scheme.lower() == "bearer" else None)
        cookie = request.cookies.get(_COOKIE + session) if session and path.startswith(self.pages) else None
        try:
            grant = await trio.to_thread.run_sync(self._check, token, cookie)
        except OvertraceError:
            return refusal_for(
                request, 503, "unreachable", "the server cannot read its storage", "try again later"
            )
        if grant is None:
            if not self._failures.allows(request.client.host if request.client else ""):
                return refusal_for(
                    request, 429, "rate", "too many requests without a valid token", "wait a second"
                )
            if not _wants_page(request):
                hint = "send `Authorization: Bearer TOKEN`, or open the address in a browser"
                return refusal(401, "refused", "the token is missing, wrong or revoked", hint)
            why = "That token is wrong, or has been revoked" if token else "Sign in"
            why = "Your token has been revoked, or has expired" if cookie else why
            return _with_headers(plain_page(401, why, self.tokens.advice, target))
        request.scope["grant"] = grant
        if not self._requests.allows(grant.id):
            message = f"more than {REQUESTS_A_SECOND} requests a second"
            return refusal_for(request, 429, "rate", message, "wait a second")
        return _signed_in(request, offered, target) if offered else None

    def _check(self, token: str | None, cookie: str | None) -> Grant | None:
        return self.tokens.check(token) if token else self.tokens.check_cookie(cookie or "")


def split_session(path: str) -> tuple[str, str]:
    """The session that a path starts with, if any, and the rest of it."""
    found = re.match(r"/~([0-9a-f]{32})(?=/)", path)
    return (found[1], path[found.end() :]) if found else ("", path)


def _signed_in(request: Request, token: str, target: str) -> Response:
    session = secrets.token_hex(16)
    answer = RedirectResponse(f"/~{session}{target}", 303, {"cache-control": "no-store"})
    # The name is secret too, since another port could otherwise set a cookie that hides this one.
    name, is_secure = _COOKIE + session, request.url.is_secure
    answer.set_cookie(name, cookie_for(token), path=f"/~{session}/", httponly=True, secure=is_secure)
    return answer


async def _sign_in_form(request: Request) -> tuple[str, str]:
    """The token, and the address to return to."""
    try:
        with trio.fail_after(_FORM_SECONDS):
            form = dict(parse_qsl((await read_form(request)).decode("latin-1")))
    except (OvertraceError, ClientDisconnect, trio.TooSlowError):  # it is answered as a missing token
        form = {}
    # The whole address that `ui` printed will do.
    return form.get("token", "").rpartition("token=")[2].strip(), form.get("next", "")


def _address(request: Request) -> str:
    """Without the token. The query is not parsed, since a value may be a file name that is not UTF-8."""
    pairs = request.scope["query_string"].decode("latin-1").split("&")
    query = "&".join(pair for pair in pairs if unquote(pair.partition("=")[0]) != "token")
    return str(request.scope["raw_path"].decode("latin-1")) + (f"?{query}" if query else "")


def _wants_page(request: Request) -> bool:
    return "text/html" in request.headers.get("accept", "")


def _with_headers(answer: Response) -> Response:
    # The body of the request may be unread, so the connection cannot be used again.
    answer.headers["connection"] = "close"
    answer.headers.update(_HEADERS.get(answer.status_code, {}))
    return answer
