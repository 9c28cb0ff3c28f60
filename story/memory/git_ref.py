"""Exchange memory, with its history, with the git ref of git-as-memory: one commit for each change."""

from __future__ import annotations

import json
import os
import re
import time
from collections.abc import Sequence
from datetime import datetime
from itertools import groupby
from typing import NamedTuple

from overtrace.store.errors import NotFound, Refused, Usage
from overtrace.story.evidence.commits import blob_sizes
from overtrace.worktree.git import objects
from overtrace.worktree.git.command import parse_differences
from overtrace.worktree.git.repository import Worktree
from overtrace.worktree.secrets.scrubber import Scrubber

from .store import (
    FILES,
    LARGEST_MEMORY,
    Change,
    Memory,
    age,
    check_change,
    new_change,
    scrubbed_attachments,
    scrubbed_record,
    store_change,
)

_IDENTITY = b"git-as-memory <git-as-memory@local>"
_SETTINGS = ".git-as-memory"
# JSON's escapes can make a file six times as long as its text.
_LARGEST_FILE = 6 * LARGEST_MEMORY


class Read(NamedTuple):
    changes: list[Change]
    # The memories that were left out, each with the cause.
    skipped: list[str]


class _Commit(NamedTuple):
    id: str
    time: int
    subject: str
    # The blob that each changed path now has, or None.
    files: dict[str, str | None]


def import_ref(memory: Memory, worktree: Worktree, scrubber: Scrubber) -> Read:
    """Add the changes that are new here."""
    if not _tip(worktree, memory.ref):
        raise NotFound(f"git has no {memory.ref}", "fetch that ref, or name another with --ref")
    found, skipped = _read(worktree, memory.ref)
    known = {change["id"] for change in memory.history()}
    news = []
    for change in {each["id"]: each for each in reversed(found) if each["id"] not in known}.values():
        try:
            change["record"] = change["record"] and scrubbed_record(scrubber, change["record"])
            change["source"], change["events"] = scrubbed_attachments(
                scrubber, change["source"], change["events"]
            )
        except Usage as error:
            skipped.append(f"a memory in commit {change['commit'][:12]}: {error.message}")
            continue
        change["message"] = scrubber.excerpt(change["message"])
        news.append(change)
    with memory.database.db.transaction(durable=True):
        for change in reversed(news):
            store_change(memory.database, change)
    return Read(news, skipped)


def export_ref(memory: Memory, worktree: Worktree) -> int:
    """Add a commit for each change that the ref lacks. Returns how many there were."""
    ref, tip = memory.ref, _tip(worktree, memory.ref)
    names = os.fsdecode(worktree.git("ls-tree", "--name-only", tip)).split() if tip else []
    if not set(names) <= {"memories", _SETTINGS}:
        raise Refused(f"{ref} holds files that are not memories", "name a ref of its own with --ref")
    theirs = _read(worktree, ref).changes if tip else []
    known = {change["id"] for change in theirs}
    shown = {change["folder"]: change for change in theirs}
    ours = memory.history()
    # The ref may have a later change than one that it lacks. That one is then put back on top.
    lacking = [change for change in ours if change["id"] not in known]
    newest = {change["folder"]: change for change in sorted([*lacking, *theirs], key=age)}
    pending = []
    for change in [*lacking, *newest.values()]:
        if _files(change) != _files(shown.get(change["folder"])):
            shown[change["folder"]] = change
            pending.append(change)
    commits = [_commit(ref, each["message"], each["order"], each["folder"], _files(each)) for each in pending]
    if not tip:
        began = ours[0]["order"] if ours else time.time_ns() // 10**6
        schema = {f"{_SETTINGS}/schema.json": _schema(ref)}
        commits.insert(0, _commit(ref, "Initialize git-as-memory store", began, _SETTINGS, {**schema}))
    if commits:
        # Git refuses to move the ref if somebody has written to it meanwhile.
        start = f"reset {ref}\nfrom {tip}\n\n".encode() if tip else b""
        worktree.git("fast-import", "--quiet", "--done", stdin=b"".join([start, *commits, b"done\n"]))
    return len(pending)


def _tip(worktree: Worktree, ref: str) -> str | None:
    if worktree.git_dir is None:
        raise Refused(f"{worktree.root} is not a git repository", "run `git init` first")
    return worktree.commit(ref)


def _read(worktree: Worktree, ref: str) -> Read:
    commits = _commits(worktree, ref)
    sizes = blob_sizes(worktree, {blob for commit in commits for blob in commit.files.values() if blob})
    contents = objects.read(worktree, (blob for blob, size in sizes.items() if size <= _LARGEST_FILE))
    state: dict[str, str | None] = {}
    last: dict[str, Change] = {}
    found = Read([], [])
    for commit in commits:
        state |= commit.files
        for folder in dict.fromkeys(path.rpartition("/")[0] for path in commit.files):
            blobs = [state.get(f"{folder}/{name}") for name in FILES.values()]
            if not blobs[0] and folder not in last:
                continue
            try:
                if any(blob and blob not in contents for blob in blobs):
                    raise ValueError("it is too large")
                texts = [contents[blob].decode("utf-8-sig") if blob and blobs[0] else None for blob in blobs]
                last[folder] = _change(ref, folder, commit, texts, last.get(folder))
                found.changes.append(last[folder])
            except (ValueError, RecursionError) as error:
                found.skipped.append(f"{folder} in commit {commit.id[:12]}: {error}")
    return found


def _change(
    ref: str, folder: str, commit: _Commit, texts: Sequence[str | None], before: Change | None
) -> Change:
    record = None if texts[0] is None else json.loads(texts[0])
    if texts[0] is not None and not isinstance(record, dict):
        raise ValueError("it is not a JSON object")
    change = new_change(ref, folder, commit.time * 1000, commit.subject, (record, texts[1], texts[2]), before)
    change["commit"] = commit.id
    check_change(change)
    if record and re.match(r"[2-4]\d{3}-", record["updated_at"]):
        change["order"] = round(datetime.fromisoformat(record["updated_at"]).timestamp() * 1000)
    change["order"] = max(change["order"], before["order"] + 1 if before else 0)
    return change


def _commits(worktree: Worktree, ref: str) -> list[_Commit]:
    listed = worktree.git("rev-list", "--first-parent", "--reverse", ref, "--")
    options = ("-r", "-z", "--root", "--no-renames", "--diff-merges=first-parent", "--format=%H %at %s")
    output = worktree.git("diff-tree", "--stdin", *options, "--", "memories", stdin=listed)
    commits = []
    for line, files in groupby(parse_differences(output), lambda each: each.commit):
        id, seconds, subject = line.split(" ", 2)
        blobs = {os.fsdecode(each.path): each.id if each.mode else None for each in files}
        commits.append(_Commit(id, int(seconds), subject, blobs))
    return commits


def _files(change: Change | None) -> dict[str, str | None]:
    if change is None or change["record"] is None:
        return {}
    texts = (json.dumps(change["record"], indent=2) + "\n", change["source"], change["events"])
    return {f"{change['folder']}/{name}": text for name, text in zip(FILES.values(), texts, strict=True)}


def _commit(ref: str, message: str, milliseconds: int, folder: str, files: dict[str, str | None]) -> bytes:
    """The command of `git fast-import` that leaves exactly these files in a folder."""

    def data(text: str) -> bytes:
        content = text.encode(errors="replace")
        return b"data %d\n%b\n" % (len(content), content)

    parts = [b"commit %b\ncommitter %b %d +0000\n" % (ref.encode(), _IDENTITY, milliseconds // 1000)]
    parts += [data(message + "\n"), f"D {folder}\n".encode()]
    parts += [
        f"M 100644 inline {path}\n".encode() + data(text) for path, text in files.items() if text is not None
    ]
    return b"".join(parts)


def _schema(ref: str) -> str:
    layout = {name.partition(".")[0]: f"memories/<type>/<id>/{name}" for name in FILES.values()}
    schema = {"schema_version": 1, "kind": "git-as-memory", "ref": ref, "layout": layout}
    return json.dumps(schema, indent=2) + "\n"
