"""Typed notes that agents keep across tasks, with the records and the behaviour of git-as-memory (`gam`).

Every change is a record of its own, so history is append-only and copies merge by taking all changes.
"""

from __future__ import annotations

import json
import re
import time
from typing import Any, NotRequired, TypedDict

from overtrace.store.content.objects import object_id
from overtrace.store.content.times import timestamp
from overtrace.store.errors import NotFound, Refused, Usage
from overtrace.store.wording import printable
from overtrace.story.db import memories
from overtrace.story.db.database import StoryDatabase
from overtrace.system.log import ignoring
from overtrace.worktree.secrets.scrubber import Scrubber

DEFAULT_REF = "refs/git-as-memory/memory/v1"
LARGEST_MEMORY = 1 << 20
LONGEST_NAME = 200
DEEPEST_METADATA = 50
FILES = {"record": "memory.json", "source": "source.md", "events": "events.jsonl"}

Record = dict[str, Any]


class Change(TypedDict):
    """One memory as a write, a delete or a purge left it. A purge has no record."""

    id: str
    ref: str
    folder: str
    # Milliseconds since 1970, and later than the change before it even if the clock says otherwise.
    order: int
    # The commit that it was imported from, or else its id.
    commit: str
    message: str
    record: Record | None
    source: str | None
    events: str | None


class Entry(TypedDict):
    record: Record
    path: str
    sourceMarkdown: NotRequired[str]
    eventsJsonl: NotRequired[str]


class Memory:
    """The memories under one ref's name."""

    def __init__(self, database: StoryDatabase, ref: str = DEFAULT_REF) -> None:
        self.database = database
        self.ref = checked_ref(ref)

    def write(
        self, scrubber: Scrubber, given: Record, source: str | None, events: str | None, message: str
    ) -> Change:
        """`given` has an id, type, content and tags, and may have metadata and confidence."""
        now = time.time_ns() // 10**6
        fields = scrubbed_record(scrubber, given)
        fields["id"] = fields["id"] or _new_id(fields["content"], now)
        source, events = scrubbed_attachments(scrubber, source, events)
        folder = folder_of(fields["type"], fields["id"])
        with self.database.db.transaction(durable=True):
            last = self.last(folder)
            before = (last and last["record"]) or {}
            if before and (before["type"], before["id"]) != (fields["type"], fields["id"]):
                raise Refused(
                    f"{key_of(fields)} would replace {key_of(before)}: both are kept as {folder}",
                    "choose another id",
                )
            order = max(now, last["order"] + 1 if last else 0)
            record: Record = {"schema_version": 1}
            record |= {name: fields[name] for name in ("id", "type", "content", "tags")}
            record["metadata"] = fields.get("metadata", before.get("metadata", {}))
            record |= {"created_at": before.get("created_at", _stamp(order)), "updated_at": _stamp(order)}
            record |= {name: value for name, value in (before | fields).items() if name == "confidence"}
            if last:
                source = last["source"] if source is None else source
                events = last["events"] if events is None else events
            message = scrubber.excerpt(message) or f"Memory: write {key_of(record)}"
            return self._add(new_change(self.ref, folder, order, message, (record, source, events), last))

    def remove(self, id: str, type: str | None, purge: bool) -> Change:
        """Leave a tombstone, or with `purge` nothing but the history."""
        with self.database.db.transaction(durable=True):
            last = self.get(id, type, with_deleted=True)
            record = last["record"] or {}
            order = max(time.time_ns() // 10**6, last["order"] + 1)
            tombstone = record | {"updated_at": _stamp(order), "deleted_at": _stamp(order)}
            files = (None, None, None) if purge else (tombstone, last["source"], last["events"])
            message = f"Memory: {'purge' if purge else 'delete'} {key_of(record)}"
            return self._add(new_change(self.ref, last["folder"], order, message, files, last))

    def find(self, id: str, type: str | None, with_deleted: bool) -> Change | None:
        """By id, by id and type, or by `type/id`."""
        found: list[Change]
        if type:
            found = memories.in_folder(self.database, self.ref, with_deleted, folder_of(type, id))
        else:
            found = memories.with_id(self.database, self.ref, with_deleted, printable(id))
            if not found and "/" in id:
                type, _, id = id.partition("/")
                return self.find(id, type, with_deleted)
        return found[0] if found else None

    def get(self, id: str, type: str | None, with_deleted: bool) -> Change:
        found = self.find(id, type, with_deleted)
        if found is None:
            raise NotFound(f"Memory not found: {id}", "`overtrace memory list --all` shows them")
        return found

    def search(self, query: str, with_deleted: bool) -> list[Change]:
        """The memories that contain every word, even as part of a longer one."""
        return memories.containing(self.database, self.ref, with_deleted, printable(query).lower().split())

    def current(self, with_deleted: bool) -> list[Change]:
        """Newest first."""
        return self.search("", with_deleted)

    def history(self, folder: str | None = None) -> list[Change]:
        """The changes to one memory or to all, oldest first."""
        return sorted(memories.changes(self.database, self.ref, folder), key=age)

    def last(self, folder: str) -> Change | None:
        """The newest change to a memory, which may be its purge."""
        change: Change | None = memories.last_change(self.database, self.ref, folder)
        return change

    def _add(self, change: Change) -> Change:
        store_change(self.database, change)
        return change


def new_change(
    ref: str,
    folder: str,
    order: int,
    message: str,
    files: tuple[Record | None, str | None, str | None],
    before: Change | None,
) -> Change:
    """Its id depends only on what git keeps, so a change is recognised when it comes back from there."""
    record, source, events = files
    purged = before["record"] if before and record is None else None
    id = object_id(json.dumps([ref, folder, *files, purged], sort_keys=True).encode()).hex()[:40]
    return Change(
        id=id, ref=ref, folder=folder, order=order, commit=id,
        message=message, record=record, source=source, events=events,
    )  # fmt: skip


def store_change(database: StoryDatabase, change: Change, version: int | None = None) -> None:
    """Add a change to the history, and show the newest that its memory now has."""
    ref, folder = change["ref"], change["folder"]
    database.put("memory", change["id"], f"{ref} {folder}", json.dumps(change), version=version)
    last = Memory(database, ref).last(folder) or change
    columns: list[object] = []
    if record := last["record"]:
        metadata = json.dumps(record.get("metadata", {}), ensure_ascii=False)
        parts = [record["id"], record["type"], record["content"], " ".join(record.get("tags", [])), metadata]
        columns += [last["id"], record["id"], record["type"], record["updated_at"]]
        columns += [bool(record.get("deleted_at")), "\n".join([*parts, last["source"] or ""]).lower()]
    memories.set_current(database, ref, folder, columns)


def age(change: Change) -> tuple[int, str]:
    return change["order"], change["id"]


def entry(change: Change) -> Entry:
    made = Entry(record=change["record"] or {}, path=f"{change['folder']}/{FILES['record']}")
    if change["source"] is not None:
        made["sourceMarkdown"] = change["source"].rstrip("\n")
    if change["events"] is not None:
        made["eventsJsonl"] = change["events"].rstrip("\n")
    return made


def key_of(record: Record) -> str:
    return f"{record['type']}/{record['id']}"


def folder_of(type: str, id: str) -> str:
    return f"memories/{_segment(type)}/{_segment(id)}"


def _stamp(milliseconds: int) -> str:
    return timestamp(milliseconds * 10**6)


def checked_ref(ref: str) -> str:
    if not re.fullmatch(r"refs(?:/\w[\w.+@-]{0,100}){1,10}", ref, re.ASCII):
        raise Usage(f"{ref!r} is not the full name of a ref", f"for example: {DEFAULT_REF}")
    return ref


def check_record(record: Record) -> None:
    """Raise ValueError unless every command can show and search it."""
    for name in ("id", "type", "content", "updated_at"):
        if not isinstance(record.get(name), str):
            raise ValueError(f"its {name} is not text")
    tags = record.get("tags", [])
    if not isinstance(tags, list) or not all(isinstance(tag, str) for tag in tags):
        raise ValueError("its tags are not a list of text")
    level: list[Any] = [record]
    for _ in range(DEEPEST_METADATA):
        items = [item for each in level if isinstance(each, list) for item in each]
        level = items + [value for each in level if isinstance(each, dict) for value in each.values()]
    if level:
        raise ValueError(f"its metadata is nested more than {DEEPEST_METADATA} deep")
    json.dumps(record, allow_nan=False)


def check_change(change: Change) -> None:
    if not re.fullmatch(r"memories(?:/[\w-][\w.-]*){2}", change["folder"], re.ASCII):
        raise ValueError("it has no place in a ref")
    if not 0 <= change["order"] < 10**14:
        raise ValueError("its time is out of range")
    if change["record"] is not None:
        check_record(change["record"])


def scrubbed_record(scrubber: Scrubber, record: Record) -> Record:
    """Raises `Usage` for a record that cannot be kept."""
    try:
        check_record({"updated_at": ""} | record)
    except ValueError as error:
        raise Usage(f"the memory cannot be kept: {error}", "correct it and try again") from None
    _check_size(json.dumps(record, ensure_ascii=False))
    names = {name: printable(record[name]) for name in ("id", "type")}
    if any(len(name) > LONGEST_NAME for name in names.values()):
        raise Usage(f"a memory's id and type hold at most {LONGEST_NAME} characters", "shorten them")
    if any(map(scrubber.finds_credential, names.values())):
        raise Usage("the memory's id or type holds a secret", "choose another")
    return {
        name: names[name] if name in names else scrubber.clean_data(value) for name, value in record.items()
    }


def scrubbed_attachments(
    scrubber: Scrubber, source: str | None, events: str | None
) -> tuple[str | None, str | None]:
    def clean_line(line: str) -> str:
        with ignoring(ValueError, RecursionError):
            data = json.loads(line)
            cleaned = scrubber.clean_data(data)
            return printable(line) if cleaned == data else json.dumps(cleaned)
        return scrubber.clean(line)

    _check_size((source or "") + (events or ""))
    return source and scrubber.clean(source), events and "\n".join(map(clean_line, events.split("\n")))


def _check_size(text: str) -> None:
    if len(text) > LARGEST_MEMORY:
        raise Usage(f"a memory holds at most {LARGEST_MEMORY:,} characters", "keep the point, not the log")


def _segment(name: str) -> str:
    """`gam` makes up a random name where nothing is left. One that is derived can be found again."""
    plain = re.sub(r"[^A-Za-z0-9._]+", "-", name).strip("-.")
    return plain or object_id(printable(name).encode()).hex()[:32]


def _new_id(content: str, milliseconds: int) -> str:
    import hashlib

    moment = time.strftime("%Y%m%d%H%M%S", time.gmtime(milliseconds // 1000))
    return f"{moment}-{hashlib.sha256(content.encode()).hexdigest()[:12]}"
