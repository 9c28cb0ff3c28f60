"""The folders and files of a checkpoint."""

from __future__ import annotations

import os
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple
from urllib.parse import quote

from starlette.responses import Response, StreamingResponse

from overtrace.remote.viewer.syntax.highlighting import Highlighter, Line
from overtrace.store.checkpoints import Checkpoint
from overtrace.store.content.files import CHUNK
from overtrace.store.content.trees import EMPTY, Entry, join, parents
from overtrace.store.diff.hunks import is_binary
from overtrace.store.diff.lines import split_lines
from overtrace.store.errors import NotFound, Usage
from overtrace.store.queries.browsing import has_every
from overtrace.store.store import Store
from overtrace.story.db import index, queries

from .line_stories import stories_by_line
from .rendering import SAFETY
from .visit import Pager, Visit

# No more of a file is shown, and no larger one is compared.
MAX_TEXT = 4 << 20
ROWS = 1500
ENTRIES = 500
_MAX_IMAGE = 16 << 20
# Without SVG, which can hold scripts.
_IMAGES = {b"png": "png", b"jpg": "jpeg", b"jpeg": "jpeg", b"gif": "gif", b"webp": "webp"}
_STORIES = 20


class Listed(NamedTuple):
    name: bytes
    path: bytes
    entry: Entry
    # "added" or "modified" against the base, or "".
    change: str = ""


class Text(NamedTuple):
    lines: list[Line]
    pager: Pager
    is_cut: bool
    # The id of the story behind a line, by its number.
    stories: dict[int, str]


def image_type(store: Store, path: bytes, entry: Entry | None) -> str | None:
    """Text that is only named like a picture, such as an LFS pointer, must stay readable."""
    kind = _IMAGES.get(path.rpartition(b".")[2].lower())
    is_picture = kind and entry and entry.size <= _MAX_IMAGE and is_binary(store.files, entry)
    return f"image/{kind}" if is_picture else None


def browse(visit: Visit) -> Response:
    store, path = visit.store, visit.path()
    checkpoint, entry = _find(visit)
    trace = store.traces.get(checkpoint.trace)
    is_image = not entry.is_folder and bool(image_type(store, path, entry))
    text = None if entry.is_folder or is_image else _text(visit, path, entry)
    behind = list(dict.fromkeys(text.stories.values())) if text else []
    others = _other_stories(visit, path, behind)
    values = {
        "checkpoint": checkpoint,
        "trace": trace,
        "head": store.traces.head(trace),
        "path": path,
        "name": path.rpartition(b"/")[2],
        "entry": entry,
        "above": [(folder, folder.rpartition(b"/")[2]) for folder in reversed([*parents(path)]) if folder],
        "behind": {story["id"]: story for story in visit.stories(behind)},
        "stories": visit.stories(others[:_STORIES]),
        "more_stories": len(others[_STORIES:]),
    }
    if not entry.is_folder:
        return visit.page("file", text=text, is_image=is_image, most=MAX_TEXT, **values)
    found = (
        _named(store, path, entry, visit.search) if visit.search else _listing(store, checkpoint, path, entry)
    )
    listed, pager = visit.portion(list(found), ENTRIES)
    return visit.page("folder", listed=listed, search=visit.search, pager=pager, **values)


def raw(visit: Visit) -> Response:
    """The exact bytes, as a download unless they are a picture."""
    path, site = visit.path(), visit.site
    _, entry = _find(visit)
    if entry.is_folder:
        raise Usage("a folder cannot be downloaded", "`overtrace restore` writes it to disk")
    # Content that cannot be fetched gives an error page now, and not a download that breaks off.
    next(visit.store.files.chunks(entry), None)

    def chunks() -> Iterator[bytes]:
        with site.open_store() as store:
            yield from store.files.chunks(entry)

    image = image_type(visit.store, path, entry)
    name = quote(path.rpartition(b"/")[2].decode(errors="replace"), safe="")
    headers = SAFETY | {
        "content-security-policy": "default-src 'none'; sandbox",
        "content-disposition": f"{'inline' if image else 'attachment'}; filename*=UTF-8''{name}",
        "content-length": str(entry.size),
    }
    return StreamingResponse(chunks(), headers=headers, media_type=image or "application/octet-stream")


def _find(visit: Visit) -> tuple[Checkpoint, Entry]:
    checkpoint = visit.checkpoint("at")
    entry = visit.store.trees.find(checkpoint.tree, visit.path())
    if entry is None:
        raise NotFound(
            f"{os.fsdecode(visit.path())} is not in {checkpoint.short_id}",
            "it did not exist then, or it is not captured",
        )
    return checkpoint, entry


def _listing(store: Store, checkpoint: Checkpoint, path: bytes, folder: Entry) -> Iterator[Listed]:
    then = store.trees.find(store.traces.base_of(checkpoint).tree, path)
    base = store.trees.get(then.id if then and then.is_folder else EMPTY)
    for name, entry in sorted(store.trees.get(folder.id).items(), key=lambda item: not item[1].is_folder):
        change = "" if base.get(name) == entry else "modified" if name in base else "added"
        yield Listed(name, join(path, name), entry, change)


def _named(store: Store, path: bytes, folder: Entry, search: str) -> Iterator[Listed]:
    words = search.casefold().split()
    for inner, entry in store.trees.walk(folder.id):
        if has_every(words, inner):
            yield Listed(inner, join(path, inner), entry)


def _other_stories(visit: Visit, path: bytes, behind: list[str]) -> list[str]:
    """Those that changed the path and are behind none of the lines shown. Discarded work changed nothing."""
    database = visit.database
    if database is None or not path:
        return []
    ids = queries.touching(database, [os.fsdecode(path)])
    return [id for id in ids if id not in behind and index.state_of(database, id) != "discarded"]


def _text(visit: Visit, path: bytes, entry: Entry) -> Text | None:
    """The page that holds the query's `line`. None for a binary file."""
    if is_binary(visit.store.files, entry):
        return None
    content = b"".join(islice(visit.store.files.chunks(entry), MAX_TEXT // CHUNK))
    lines = split_lines(content)
    skip = max(min(visit.number("line"), len(lines)) - 1, 0) // ROWS * ROWS
    end = min(skip + ROWS, len(lines))
    previous = visit.here(line=skip) if skip else ""
    pager = Pager(previous, visit.here(line=end + 1) if lines[end:] else "", skip + 1, end, len(lines))
    is_cut = entry.size > MAX_TEXT
    stories = {} if is_cut or entry.is_symlink else stories_by_line(visit, path, content, skip + 1, end)
    return Text(Highlighter().lines(path, lines, skip, end), pager, is_cut, stories)
