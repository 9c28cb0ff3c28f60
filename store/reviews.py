"""What a reviewer leaves on a trace: comments on lines, and marks on the files that they have seen."""

from __future__ import annotations

import json
import time
from collections.abc import Sequence
from typing import NamedTuple

from overtrace.store.content.trees import Entry

from .errors import NotFound
from .store import Store
from .traces import Trace

_MOST_TOLD = 50


class Comment(NamedTuple):
    """schema.sql explains the fields."""

    id: int
    trace: int
    checkpoint: str
    path: bytes
    line: int
    is_removed: bool
    text: str
    created: int
    done: int | None
    reply: str
    told: list[str]


class Place(NamedTuple):
    """Where a comment's line is in some state of its trace."""

    # It differs from the comment's if the file has been renamed.
    path: bytes
    # What the line said. None once its checkpoint is pruned, or its file redacted.
    quote: bytes | None
    # None if the line has changed or gone.
    line: int | None


def add_comment(
    store: Store, trace: Trace, checkpoint: str, path: bytes, line: int, is_removed: bool, text: str
) -> Comment:
    with store.db.transaction(durable=True):
        id = store.db.run(
            "INSERT INTO comments VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, NULL, '', '[]')",
            *(trace.n, checkpoint, path, line, is_removed, text, time.time_ns()),
        )
    return comment(store, id)


def comment(store: Store, id: int) -> Comment:
    found = _where(store, "id = ?", id) if 0 < id < 1 << 63 else []
    if not found:
        raise NotFound(f"there is no comment {id}", "`overtrace comments --all` lists them")
    return found[0]


def comments(store: Store, trace: Trace, with_done: bool = False) -> list[Comment]:
    """Oldest first."""
    return _where(store, "trace = ? AND (done IS NULL OR ?)", trace.n, with_done)


def open_comment_counts(store: Store) -> dict[int, int]:
    """By trace."""
    return dict(store.db.rows("SELECT trace, count(*) FROM comments WHERE done IS NULL GROUP BY trace"))


def set_done(store: Store, id: int, reply: str) -> None:
    store.db.run("UPDATE comments SET done = ?, reply = ? WHERE id = ?", time.time_ns(), reply, id)


def reopen(store: Store, id: int) -> None:
    """Its agent is told again."""
    store.db.run("UPDATE comments SET done = NULL, reply = '', told = '[]' WHERE id = ?", id)


def note_told(store: Store, comments: Sequence[Comment], listeners: Sequence[str]) -> None:
    rows = [(json.dumps([*each.told, *listeners][-_MOST_TOLD:]), each.id) for each in comments]
    store.db.run_many("UPDATE comments SET told = ? WHERE id = ?", rows)


def place(store: Store, comment: Comment, tree: bytes) -> Place:
    """Follow the comment's file and line into `tree`, another state of its trace."""
    from .diff.files import file_changes
    from .diff.hunks import text_lines
    from .diff.lines import diff_lines

    path, states = comment.path, store.checkpoints.with_prefix(comment.checkpoint)
    then = store.trees.find(states[0].tree, path) if states else None
    before = text_lines(store.files, then) or []
    if comment.line > len(before):
        return Place(path, None, None)
    quote, shift, entry = before[comment.line - 1].rstrip(b"\r\n"), 0, store.trees.find(tree, path)
    if entry is None or entry.is_folder:
        changed = file_changes(store, states[0].tree, tree, [path])
        moved = (
            (each.path, each.new) for each in changed if each.old_path == path and each.kind == "renamed"
        )
        path, entry = next(moved, (path, None))
    if entry != then:
        for edit in diff_lines(before, text_lines(store.files, entry) or []):
            if edit.old_start < comment.line <= edit.old_end:
                return Place(path, quote, None)
            if edit.old_end < comment.line:
                shift = edit.new_end - edit.old_end
    return Place(path, quote, comment.line + shift)


def seen_files(store: Store, trace: Trace) -> dict[bytes, str]:
    """Each path, with the `version_of` it that was seen."""
    return dict(store.db.rows("SELECT path, version FROM seen_files WHERE trace = ?", trace.n))


def set_seen(store: Store, trace: Trace, path: bytes, version: str) -> None:
    """An empty version takes the mark off."""
    if version:
        store.db.run("INSERT OR REPLACE INTO seen_files VALUES (?, ?, ?)", trace.n, path, version)
    else:
        store.db.run("DELETE FROM seen_files WHERE trace = ? AND path = ?", trace.n, path)


def version_of(entry: Entry | None) -> str:
    return f"{entry.mode:o}-{entry.id[:8].hex()}" if entry else "deleted"


def _where(store: Store, condition: str, *values: object) -> list[Comment]:
    rows = store.db.rows(f"SELECT * FROM comments WHERE {condition} ORDER BY id", *values)
    return [Comment._make((*row[:-1], json.loads(row[-1]))) for row in rows]
