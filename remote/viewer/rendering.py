"""Fill templates so that whatever a user or an agent wrote stays text."""

from __future__ import annotations

import json
import os
import re
from base64 import b64encode
from functools import partial
from hashlib import sha256
from itertools import cycle
from pathlib import Path
from urllib.parse import urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup
from starlette.responses import HTMLResponse, Response

from overtrace.store import wording
from overtrace.store.content.objects import object_id
from overtrace.store.content.times import timestamp
from overtrace.store.errors import OvertraceError

from . import commands

_HERE = Path(__file__).parent

STATIC = {
    file.name: file.read_bytes() for file in sorted([*_HERE.glob("static/*"), *_HERE.glob("vendor/*.js")])
}
# One hash for all, since scripts import each other by relative names.
_STATIC_HASH = object_id(b"".join(STATIC.values()))[:6].hex()
# What a page holds in itself where no file can be fetched.
_INLINE = {"style": STATIC["frame.css"], "script": STATIC["early.js"] + STATIC["sign-in.js"]}

_STATUSES = {"usage": 400, "refused": 403, "not_found": 404, "conflict": 409, "moved": 409}

SAFETY = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    # With `no-referrer`, a form would not name its origin.
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    # What is pruned or redacted must not stay behind in a browser's cache.
    "cache-control": "no-store",
}


def render(template: str, status: int, **values: object) -> Response:
    return HTMLResponse(_TEMPLATES.get_template(f"{template}.html").render(values), status, SAFETY)


def plain_page(status: int, message: str, hint: str, sign_in_to: str = "") -> Response:
    """An error that needs no other file, so it shows at any address and without a token.

    With `sign_in_to`, it asks for a token and then returns to that address.
    """
    policy = SAFETY["content-security-policy"]
    for kind, content in _INLINE.items():
        digest = b64encode(sha256(content).digest()).decode()
        policy = policy.replace(f"{kind}-src 'self'", f"{kind}-src 'sha256-{digest}'")
    inline = {kind: Markup(content.decode()) for kind, content in _INLINE.items()}
    page = render("plain", status, message=message, hint=hint, sign_in_to=sign_in_to, **inline)
    page.headers["content-security-policy"] = policy
    return page


def http_status(error: OvertraceError) -> int:
    return _STATUSES.get(error.code, 503)


def url(page: str, /, **query: object) -> str:
    """Empty values are left out."""
    given = {
        key: os.fsencode(value) if isinstance(value, str) else value for key, value in query.items() if value
    }
    return f"{page}?{urlencode(given, safe='/@')}" if given else page


def legible(text: str) -> str:
    """Spell out what is invisible or reorders text, but keep lines and tabs."""
    return text if text.isprintable() else re.sub(r"[^\t\n -~]+", lambda run: wording.escape(run[0]), text)


def with_code(text: str) -> Markup:
    """What is in backticks becomes code."""
    pieces = legible(text).split("`") if text.count("`") % 2 == 0 and "``" not in text else [legible(text)]
    shapes = cycle([Markup("{}"), Markup("<code>{}</code>")])
    return Markup().join(next(shapes).format(piece) for piece in pieces)


def _finalize(value: object) -> object:
    """Every value passes through here on its way to being escaped for HTML. Bytes are a path."""
    if isinstance(value, bytes):
        return wording.escape(os.fsdecode(value))
    if isinstance(value, str) and not isinstance(value, Markup):
        return legible(value.replace("\r\n", "\n"))
    return value


_TEMPLATES = Environment(
    loader=FileSystemLoader(_HERE / "templates"),
    autoescape=True,
    finalize=_finalize,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals.update(
    url=url,
    static=lambda name: f"-/{_STATIC_HASH}/{name}",
    commands=commands,
    with_code=with_code,
    as_json=partial(json.dumps, indent=2, ensure_ascii=False),
    some=wording.some,
    count=wording.count,
    size=wording.size,
    timestamp=timestamp,
)
