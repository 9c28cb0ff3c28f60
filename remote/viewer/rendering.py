"""Fill templates so that whatever a user or an agent wrote stays text."""

from __future__ import annotations

import os
import re
from pathlib import Path
from urllib.parse import urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup
from starlette.responses import HTMLResponse, Response

from overtrace.store import wording
from overtrace.store.errors import OvertraceError
from overtrace.store.objects import object_id
from overtrace.store.times import timestamp

from . import commands

_HERE = Path(__file__).parent

STATIC = {file.name: file.read_bytes() for file in (_HERE / "static").iterdir()}
_STATIC_HASHES = {name: object_id(content)[:6].hex() for name, content in STATIC.items()}

SAFETY = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
    # What is pruned or redacted must not stay behind in a browser's cache.
    "cache-control": "no-store",
}


def render(template: str, status: int, **values: object) -> Response:
    return HTMLResponse(_TEMPLATES.get_template(f"{template}.html").render(values), status, SAFETY)


def http_status(error: OvertraceError) -> int:
    return {"usage": 400, "refused": 403, "not_found": 404}.get(error.code, 503)


def url(page: str, **query: object) -> str:
    """Empty values are left out."""
    given = {
        key: os.fsencode(value) if isinstance(value, str) else value for key, value in query.items() if value
    }
    return f"{page}?{urlencode(given, safe='/@')}" if given else page


def legible(text: str) -> str:
    """Spell out what is invisible or reorders text, but keep lines and tabs."""
    return text if text.isprintable() else re.sub(r"[^\t\n -~]+", lambda run: wording.escape(run[0]), text)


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
    static=lambda name: f"-/{name}?{_STATIC_HASHES[name]}",
    commands=commands,
    count=wording.count,
    size=wording.size,
    timestamp=timestamp,
)
