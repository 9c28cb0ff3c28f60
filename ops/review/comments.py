"""A reviewer's comments on a trace's lines.

Agents take comments as the user's own words, so a sandbox can read them and mark them done, but never write
or reopen one.
"""

from __future__ import annotations

import os
from typing import TypedDict

from overtrace.ops.core import live
from overtrace.ops.core.repo import Repo
from overtrace.ops.core.sandboxed import sandboxed
from overtrace.ops.core.scrubbing import clean_labels
from overtrace.store import reviews
from overtrace.store.content.times import timestamp
from overtrace.store.errors import NotFound, Usage
from overtrace.store.reviews import Comment
from overtrace.store.store import Store

MAX_COMMENT = 8000
_LONGEST_QUOTE = 300


class CommentData(TypedDict):
    id: int
    trace: str
    # It follows a rename.
    path: str
    # Where the line is now. If it has changed since (`outdated`), where it was.
    line: int
    outdated: bool
    # The comment is on a line that the trace removed, and `line` counts in its base.
    removed: bool
    # The line as the reviewer saw it, and the checkpoint that holds it.
    quote: str | None
    checkpoint: str
    text: str
    created: str
    # "open" or "done".
    state: str
    # Whether a hook has given it to an agent.
    delivered: bool
    # What was said on marking it done.
    reply: str


class CommentsData(TypedDict):
    trace: str
    comments: list[CommentData]


def comment(
    repo: Repo,
    path: str,
    line: int,
    text: str,
    trace: str | None = None,
    at: str | None = None,
    removed: bool = False,
) -> CommentData:
    """Comment on a line. The trace's agent gets it through its next hook, and through MCP.

    `line` counts in the revision `at`: by default the trace's head, or its base for a `removed` line.
    """
    from overtrace.ops.core.revisions import resolve
    from overtrace.ops.core.transitions import require_kept, require_overlay
    from overtrace.store.diff.hunks import text_lines

    store, found, name = repo.store, repo.trace(trace), repo.path(path)
    require_overlay(found, "comment on")
    require_kept(found)
    text = _checked(text, "comment")
    if not text:
        raise Usage("the comment is empty", "write what should change")
    if at:
        state = resolve(repo, at)
    else:
        state = store.traces.base(found) if removed else store.traces.head(live.flush(repo, found))
    entry = store.trees.find(state.tree, name)
    lines = text_lines(store.files, entry) if entry and not entry.is_folder else None
    if lines is None:
        raise NotFound(
            f"{path} is not a text file of {found.name}", f"`overtrace ls {found.name}` lists them"
        )
    if not 1 <= line <= len(lines):
        raise Usage(f"{path} has no line {line}", f"it has {len(lines):,}, counted from 1")
    text = clean_labels(repo, text, {}, found)[0]
    return describe(store, reviews.add_comment(store, found, state.id, name, line, removed, text))


@sandboxed("trace all")
def comments(repo: Repo, trace: str | None = None, all: bool = False) -> CommentsData:
    """A trace's open comments, oldest first. `all` adds those that are done."""
    found = live.flush(repo, repo.trace(trace))
    listed = reviews.comments(repo.store, found, all)
    return {"trace": found.name, "comments": [describe(repo.store, each) for each in listed]}


@sandboxed("id reply")
def comment_done(repo: Repo, id: int, reply: str = "") -> CommentData:
    """Mark a comment as dealt with. `reply` tells the reviewer how."""
    store = repo.store
    trace = store.traces.get(reviews.comment(store, id).trace)
    repo.check_reach(trace.n)
    reviews.set_done(store, id, clean_labels(repo, _checked(reply, "reply"), {}, trace)[0])
    return describe(store, reviews.comment(store, id))


def reopen_comment(repo: Repo, id: int) -> CommentData:
    """Open a comment again. Its agent gets it anew."""
    reviews.reopen(repo.store, reviews.comment(repo.store, id).id)
    return describe(repo.store, reviews.comment(repo.store, id))


def describe(store: Store, comment: Comment) -> CommentData:
    trace = store.traces.get(comment.trace)
    now = store.traces.base(trace) if comment.is_removed else store.traces.head(trace)
    path, quote, line = reviews.place(store, comment, now.tree)
    return {
        "id": comment.id,
        "trace": trace.name,
        "path": os.fsdecode(path),
        "line": line or comment.line,
        "outdated": line is None,
        "removed": bool(comment.is_removed),
        "quote": None if quote is None else quote.decode(errors="replace")[:_LONGEST_QUOTE],
        "checkpoint": comment.checkpoint,
        "text": comment.text,
        "created": timestamp(comment.created),
        "state": "done" if comment.done else "open",
        "delivered": bool(comment.told),
        "reply": comment.reply,
    }


def _checked(text: str, what: str) -> str:
    text = text.replace("\r\n", "\n").strip()
    if len(text) > MAX_COMMENT:
        raise Usage(f"the {what} is longer than {MAX_COMMENT:,} characters", "shorten it")
    return text
