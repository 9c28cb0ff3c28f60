"""One request for a page: what it asks for, and the store that answers."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import NamedTuple, TypeVar
from urllib.parse import parse_qsl

from starlette.responses import Response

from overtrace.store.checkpoints import Checkpoint
from overtrace.store.content.objects import object_id
from overtrace.store.errors import NotFound, Usage
from overtrace.store.queries import browsing
from overtrace.store.queries.revisions import find_revision
from overtrace.store.store import Store
from overtrace.store.traces import Trace
from overtrace.story.db import queries
from overtrace.story.db.database import StoryDatabase
from overtrace.story.db.exchange import position
from overtrace.story.db.queries import StoryData

from .controls import Activity, Controls, Notice
from .rendering import http_status, render, url

MAX_SEARCH = 500

_T = TypeVar("_T")


class Site(NamedTuple):
    title: str
    # Called in a worker thread for each request. It may block.
    open_store: Callable[[], Store]
    # Without them it is read-only.
    controls: Controls | None = None


class Pager(NamedTuple):
    """Which part of a list a page shows."""

    # The addresses of the neighbouring pages. One that does not exist is empty.
    previous: str
    next: str
    # Counted from 1.
    first: int
    last: int
    total: int

    @classmethod
    def of(cls, start: int, size: int, total: int, address: Callable[[int], str]) -> Pager:
        """The page of `size` items after the first `start`. `address` takes where a page starts."""
        end = min(start + size, total)
        previous = address(max(start - size, 0)) if start else ""
        return cls(previous, address(end) if end < total else "", start + 1, end, total)


class Visit(ExitStack):
    def __init__(self, site: Site, store: Store, name: str, query: bytes, notice: Notice | None) -> None:
        super().__init__()
        self.site = site
        self.store = store
        self._name = name
        self._notice = notice
        # Values are bytes, as file names are.
        pairs = parse_qsl(query.decode("latin-1"), encoding="latin-1")
        self._query = {key: value.encode("latin-1") for key, value in pairs}
        # The ids of the files that are in view, which a live update must go on showing.
        # One that ends in `.folded` shows no lines, and must not unfold under the reader.
        self.reading = self._query.pop("reading", b"").decode(errors="replace").split()

    def path(self) -> bytes:
        return self._query.get("path", b"").strip(b"/")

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

    def here(self, **changes: object) -> str:
        """This page's address, with some values changed. An empty one is taken out."""
        return url(self._name or "./", **{**self._query, **changes})

    def portion(self, items: Sequence[_T], size: int, **changes: object) -> tuple[Sequence[_T], Pager]:
        """One page of a list, after the items that the query says to `skip`. Past the end, it is the last."""
        skip = min(self.number("skip"), max(len(items) - 1, 0) // size * size)
        pager = Pager.of(skip, size, len(items), lambda at: self.here(skip=at, **changes))
        return items[skip : pager.last], pager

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

    def stories(self, ids: Iterable[str]) -> list[StoryData]:
        """Each in brief."""
        return [queries.show(self.database, id, brief=True) for id in ids] if self.database else []

    @cached_property
    def activity(self) -> Mapping[int, Activity]:
        return self.site.controls.activity() if self.site.controls else {}

    @cached_property
    def version(self) -> str:
        """Changes whenever a page may have. It is read before the page, so that no change is missed."""
        state = [browsing.state(self.store), self.database and position(self.database), self.activity]
        return object_id(repr(state).encode())[:8].hex()

    def page(self, template: str, status: int = 200, /, **values: object) -> Response:
        if self._notice and self._notice.error:
            status = http_status(self._notice.error)
        common = {"site": self.site, "version": self.version, "notice": self._notice, "here": self.here}
        return render(template, status, **common | values)
