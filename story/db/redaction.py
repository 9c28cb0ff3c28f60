"""Forget what stories and memory have quoted from a file that `redact` removes."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from overtrace.store.wording import printable
from overtrace.story.memory.store import store_change
from overtrace.story.types import CODE, Redaction, Story
from overtrace.story.write.unknowns import unknowns
from overtrace.story.write.validator import validate

from . import records
from .database import Body, StoryDatabase

# The fields by which records are found and read, which hold nobody's words.
_NAMES = {
    *("id", "ref", "folder", "commit", "head", "story", "origin", "evidence"),
    *("kind", "type", "state", "section", "role", "fate"),
}


def forget_paths(store_folder: Path, paths: Iterable[bytes], clean: Callable[[str], str]) -> None:
    """`clean` takes the files' secrets out of a text."""
    if not StoryDatabase.exists(store_folder):
        return
    redactions = [Redaction(printable(os.fsdecode(path)), time.time()) for path in paths]
    with StoryDatabase(store_folder) as database:
        with database.db.transaction(durable=True):
            for each in redactions:
                records.save(database, each)
            apply(database, redactions)
            _clean_records(database, clean)
        wipe(database)


def apply(database: StoryDatabase, news: Sequence[Story | Redaction]) -> None:
    """Apply every redaction to these new stories, or to all stories if a redaction is new."""
    redactions = records.typed(Redaction, database.where("redaction"))
    if not redactions:
        return
    ids = [item.id for item in news if isinstance(item, Story)]
    if len(ids) < len(news):
        ids = [id for (id,) in database.db.rows("SELECT id FROM stories")]
    for story in records.load_stories(database, ids):
        if _forget(story, redactions):
            records.save(database, story)


def _clean_records(database: StoryDatabase, clean: Callable[[str], str]) -> None:
    """Each keeps its key and gets a newer version, so that it also replaces the copies in other clones."""

    def cleaned(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: item if key in _NAMES else cleaned(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(cleaned, value))
        return clean(value) if isinstance(value, str) else value

    query = "SELECT kind, key, owner FROM records WHERE kind IN ('story', 'note', 'link', 'memory')"
    for kind, key, owner in database.db.rows(query):
        version, text = database.stored(kind, key)
        if (new := cleaned(old := json.loads(text))) == old:
            continue
        if kind == "memory":
            store_change(database, new, version + 1)
            continue
        for before, after in zip(_events(old), _events(new), strict=True):
            if after != before:
                after["redacted"] = True
        database.put(kind, key, owner, msgspec.json.encode(new).decode(), version=version + 1)


def _events(body: Body) -> list[Body]:
    """A note has one, a story has many, and a link has none."""
    return [body["event"]] if "event" in body else body.get("events", [])


def wipe(database: StoryDatabase) -> None:
    """Leave no copy in the search index, in free pages or in the log."""
    database.db.run("INSERT INTO story_text (story_text) VALUES ('rebuild')")
    database.db.rebuild()


def _forget(story: Story, redactions: Sequence[Redaction]) -> bool:
    def is_covered(paths: Iterable[str], when: float) -> bool:
        return any(
            when <= each.time and f"{path}/".startswith(f"{each.path}/")
            for path in paths
            for each in redactions
        )

    quoting = (each for each in story.events_of(*CODE) if each.kind == "attempt" or "\n" in each.text)
    gone = {event.id for event in quoting if is_covered(event.paths, event.time)}
    has_words = bool(story.vocabulary or story.context) and is_covered(story.paths, story.until)
    if not gone and not has_words:
        return False
    story.events = [event for event in story.events if event.id not in gone]
    # These may repeat a line or a word of the file, and do not say of which.
    story.vocabulary, story.context, story.corrections = [], [], []
    claims = [
        replace(each, evidence=tuple(id for id in each.evidence if id not in gone)) for each in story.claims
    ]
    story.claims = [each for each in validate(story, claims)[0] if each.type != "inferred"]
    story.unknowns = unknowns(story)
    return True
