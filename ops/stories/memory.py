"""Memory. Each result is what `gam` prints for the same command."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import Any, NotRequired, TypedDict

from overtrace.ops.core.repo import Repo
from overtrace.ops.core.sandboxed import sandboxed
from overtrace.ops.core.scrubbing import scrubber_for
from overtrace.store.content.objects import object_id
from overtrace.store.content.times import timestamp
from overtrace.store.errors import Usage
from overtrace.story.db.database import StoryDatabase
from overtrace.story.memory.store import DEFAULT_REF, FILES, Change, Entry, Memory, Record, entry, key_of


class Changed(TypedDict):
    ok: bool
    # The id of the change. Nothing is written to git, except by `memory_export`.
    commit: str
    ref: str
    path: NotRequired[str]
    record: NotRequired[Record]


class Match(TypedDict):
    key: str
    type: str
    id: str
    path: str
    files: NotRequired[list[str]]


class HistoryRow(TypedDict):
    commit: str
    date: str
    subject: str


class Exchanged(TypedDict):
    ok: bool
    ref: str
    commit: str | None
    changes: int
    skipped: list[str]


@sandboxed("ref")
def memory_init(repo: Repo, ref: str = DEFAULT_REF) -> Changed:
    """Memory needs no set-up. This exists because `gam init` does, and names the newest change."""
    with _open(repo, ref) as memory:
        history = memory.history()
    commit = history[-1]["commit"] if history else object_id(ref.encode()).hex()[:40]
    return {"ok": True, "ref": ref, "commit": commit}


@sandboxed("content id type tags confidence source events metadata message ref")
def memory_write(
    repo: Repo,
    content: str,
    id: str | None = None,
    type: str = "semantic",
    tags: Sequence[str] = (),
    confidence: float | None = None,
    source: str | None = None,
    events: str | None = None,
    metadata: Mapping[str, Any] | None = None,
    message: str | None = None,
    ref: str = DEFAULT_REF,
) -> Changed:
    """Writing an id again replaces its content and tags, and keeps whatever else is not given."""
    if not content.strip():
        raise Usage("Missing memory content", "pass text, or use --stdin")
    given: Record = {"id": id or "", "type": type, "content": content, "tags": list(tags)}
    optional = {"metadata": metadata, "confidence": confidence}
    given |= {name: value for name, value in optional.items() if value is not None}
    with _open(repo, ref) as memory:
        return _changed(memory.write(scrubber_for(repo), given, source, events, message or ""))


@sandboxed("all ref")
def memory_list(repo: Repo, all: bool = False, ref: str = DEFAULT_REF) -> list[Entry]:
    """Newest first. `all` includes tombstones."""
    with _open(repo, ref) as memory:
        return list(map(entry, memory.current(all)))


@sandboxed("pattern all files ref")
def memory_glob(
    repo: Repo, pattern: str = "*", all: bool = False, files: bool = False, ref: str = DEFAULT_REF
) -> list[Match]:
    """The memories whose `type/id` or id fits a shell pattern."""
    found = []
    for each in memory_list(repo, all, ref):
        record, folder = each["record"], each["path"].rpartition("/")[0]
        if fnmatchcase(key_of(record), pattern) or fnmatchcase(record["id"], pattern):
            found.append(Match(key=key_of(record), type=record["type"], id=record["id"], path=each["path"]))
            if files:
                has = (True, "sourceMarkdown" in each, "eventsJsonl" in each)
                found[-1]["files"] = sorted(
                    f"{folder}/{name}" for name, kept in zip(FILES.values(), has, strict=True) if kept
                )
    return found


@sandboxed("id type all ref")
def memory_read(
    repo: Repo, id: str, type: str | None = None, all: bool = False, ref: str = DEFAULT_REF
) -> Entry:
    with _open(repo, ref) as memory:
        return entry(memory.get(id, type, all))


@sandboxed("query all ref")
def memory_search(repo: Repo, query: str, all: bool = False, ref: str = DEFAULT_REF) -> list[Entry]:
    """The memories that contain every word, newest first."""
    with _open(repo, ref) as memory:
        return list(map(entry, memory.search(query, all)))


@sandboxed("id type ref")
def memory_history(repo: Repo, id: str, type: str | None = None, ref: str = DEFAULT_REF) -> list[HistoryRow]:
    """Newest first."""
    with _open(repo, ref) as memory:
        found = memory.find(id, type, with_deleted=True)
        changes = memory.history(found["folder"]) if found else []
    return [
        {
            "commit": each["commit"],
            "date": timestamp(each["order"] * 10**6)[:19] + "+00:00",
            "subject": each["message"].partition("\n")[0],
        }
        for each in reversed(changes)
    ]


@sandboxed("id type ref")
def memory_delete(repo: Repo, id: str, type: str | None = None, ref: str = DEFAULT_REF) -> Changed:
    """Leave a tombstone. Writing the id again revives it."""
    with _open(repo, ref) as memory:
        return _changed(memory.remove(id, type, purge=False))


@sandboxed("id type ref")
def memory_purge(repo: Repo, id: str, type: str | None = None, ref: str = DEFAULT_REF) -> Changed:
    """Remove a memory and its tombstone. The history keeps it."""
    with _open(repo, ref) as memory:
        return _changed(memory.remove(id, type, purge=True))


def memory_import(repo: Repo, ref: str = DEFAULT_REF) -> Exchanged:
    """Take in what `gam`'s ref has, history included."""
    from overtrace.story.memory import git_ref

    with _open(repo, ref) as memory:
        changes, skipped = git_ref.import_ref(memory, repo.worktree, scrubber_for(repo))
    tip = repo.worktree.commit(ref)
    return Exchanged(ok=True, ref=ref, commit=tip, changes=len(changes), skipped=skipped)


def memory_export(repo: Repo, ref: str = DEFAULT_REF) -> Exchanged:
    """Add a commit to `gam`'s ref for each change that it lacks. This writes under `.git`."""
    from overtrace.story.memory import git_ref

    with _open(repo, ref) as memory:
        changes = git_ref.export_ref(memory, repo.worktree)
    return Exchanged(ok=True, ref=ref, commit=repo.worktree.commit(ref), changes=changes, skipped=[])


@contextmanager
def _open(repo: Repo, ref: str) -> Iterator[Memory]:
    with StoryDatabase(repo.store.folder) as database:
        yield Memory(database, ref)


def _changed(change: Change) -> Changed:
    ref, commit, record = change["ref"], change["commit"], change["record"]
    if record is None:
        return {"ok": True, "ref": ref, "commit": commit}
    return {"ok": True, "commit": commit, "ref": ref, "path": entry(change)["path"], "record": record}
