"""Forget the code that stories have quoted from a file that `redact` removes."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec.structs import replace

from overtrace.store.wording import printable
from overtrace.story.types import CODE, Redaction, Story
from overtrace.story.write.unknowns import unknowns
from overtrace.story.write.validator import validate

from . import records
from .database import StoryDatabase


def forget_paths(store_folder: Path, paths: Iterable[bytes]) -> None:
    if not StoryDatabase.exists(store_folder):
        return
    redactions = [Redaction(printable(os.fsdecode(path)), time.time()) for path in paths]
    with StoryDatabase(store_folder) as database:
        with database.db.transaction(durable=True):
            for each in redactions:
                records.save(database, each)
            apply(database, redactions)
        wipe(database)


def apply(database: StoryDatabase, news: Sequence[Story | Redaction]) -> None:
    """Apply every redaction to these new stories, or to all stories if a redaction is new."""
    redactions = records.typed(Redaction, database.where("redaction"))
    if not redactions:
        return
    ids = [item.id for item in news if isinstance(item, Story)]
    if len(ids) < len(news):
        ids = [id for (id,) in database.db.rows("SELECT id FROM stories")]
    for id in ids:
        story = records.load_story(database, id)
        if _forget(story, redactions):
            records.save(database, story)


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
