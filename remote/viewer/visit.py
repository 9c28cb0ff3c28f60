"""One request for a page: what it asks for, and the store that answers."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import cached_property
from itertools import islice
from typing import NamedTuple, TypeVar
from urllib.parse import parse_qsl, urlencode

from starlette.responses import Response

from overtrace.store.checkpoints import Checkpoint
from overtrace.store.errors import NotFound, Usage
from overtrace.store.objects import object_id
from overtrace.store.revisions import find_revision
from overtrace.store.store import Store
from overtrace.store.traces import Trace
from overtrace.story.db.database import StoryDatabase
from overtrace.story.db.exchange import position

from .rendering import render

MAX_SEARCH = 500

_T = TypeVar("_T")


class Site(NamedTuple):
    title: str
    # Called in a worker thread for each request. It may block.
    open_store: Callable[[], Store]


class Pager(NamedTuple):
    """The addresses of the neighbouring pages. One that does not exist is empty."""

    previous: str
    next: str


class Visit(ExitStack):
    def __init__(self, site: Site, store: Store, query: bytes) -> None:
        super().__init__()
        self.site = site
        self.store = store
        # Values are bytes, as file names are.
        pairs = parse_qsl(query.decode("latin-1"), encoding="latin-1")
        self._query = {key: value.encode("latin-1") for key, value in pairs}

    def path(self, key: str = "path") -> bytes:
        return self._query.get(key, b"").strip(b"/")

    def text(self, key: str) -> str:
        return self._query.get(key, b"").decode(errors="replace").strip()

    def number(self, key: str) -> int:
        """0 if it is absent."""
        if not re.fullmatch(r"[0-9]{0,15}", self.text(key)):
            raise Usage(f"{key} is not a number", "follow a link instead of editing the address")
        return int(self.text(key) or 0)

    @cached_property
    def search(self) -> str:
        typed = os.fsdecode(self._query.get("q", b"")).strip()
        if len(typed) > MAX_SEARCH:
            raise Usage(f"the search is longer than {MAX_SEARCH} characters", "use fewer words")
        return typed

    def portion(self, items: Iterable[_T], size: int) -> tuple[list[_T], Pager]:
        """One page of a list, after the items that the query says to `skip`."""
        skip = self.number("skip")
        found = list(islice(items, skip, skip + size + 1))
        previous, next = (f"?{urlencode({**self._query, 'skip': max(skip + by, 0)})}" for by in (-size, size))
        return found[:size], Pager(previous if skip else "", next if found[size:] else "")

    def trace(self, name: str) -> Trace:
        found = self.store.traces.find(name)
        if found is None:
            raise NotFound(f"no trace is named {name}", "it may have been pruned, or not have arrived yet")
        return found

    def checkpoint(self, key: str) -> Checkpoint:
        if not self.text(key):
            raise Usage(f"the address has no `{key}`", "give a checkpoint's id or a trace's name")
        return find_revision(self.store, self.text(key), self.trace)

    @cached_property
    def database(self) -> StoryDatabase | None:
        """None until there is a story or a memory, since looking must create nothing."""
        folder = self.store.folder
        return self.enter_context(StoryDatabase(folder)) if StoryDatabase.exists(folder) else None

    @cached_property
    def version(self) -> str:
        """Changes whenever a page may have. It is read before the page, so that no change is missed."""
        db = self.store.db
        state = [
            db.rows("SELECT seq FROM sqlite_sequence WHERE name IN ('traces', 'checkpoints', 'amended')"),
            db.rows("SELECT count(*), max(closed), count(closed), total(head), total(base) FROM traces"),
            db.rows("SELECT * FROM holds"),
            db.rows("SELECT max(time) FROM pruned"),
            self.database and position(self.database),
        ]
        return object_id(repr(state).encode())[:8].hex()

    def page(self, template: str, status: int = 200, /, **values: object) -> Response:
        return render(template, status, site=self.site, version=self.version, **values)
