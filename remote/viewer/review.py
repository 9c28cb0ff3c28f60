"""A diff of an open trace, with its comments and the marks on the files that have been seen."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from overtrace.store import reviews
from overtrace.store.checkpoints import Checkpoint
from overtrace.store.diff.files import FileChange
from overtrace.store.reviews import Comment, Place
from overtrace.store.store import Store
from overtrace.store.traces import Trace


class Placed(NamedTuple):
    comment: Comment
    place: Place


class Review:
    def __init__(self, store: Store, trace: Trace, head: Checkpoint, is_pending: bool) -> None:
        """`is_pending` says that the diff is all of the pending work, so that parts can be accepted."""
        self.trace, self.head, self.is_pending = trace, head, is_pending
        self._store = store
        self._seen = reviews.seen_files(store, trace) if is_pending else {}
        self._comments = reviews.comments(store, trace, with_done=True)
        self._shown: set[int] = set()

    def is_seen(self, change: FileChange) -> bool:
        return self._seen.get(change.path) == reviews.version_of(change.new)

    def comments_on(
        self, change: FileChange, lines: set[tuple[bool, int]]
    ) -> dict[tuple[bool, int], list[Placed]]:
        """Those on these lines. A line is whether it is on the old side, and its number."""
        found = defaultdict(list)
        for comment in self._comments:
            is_old = bool(comment.is_removed)
            if comment.path == (change.old_path if is_old else change.path):
                place = reviews.place(self._store, comment, change.old if is_old else change.new)
                if place.line and (is_old, place.line) in lines:
                    found[is_old, place.line].append(Placed(comment, place))
                    self._shown.add(comment.id)
        return dict(found)

    def other_comments(self) -> list[Placed]:
        """Those that `comments_on` has put beside no line."""
        store, found = self._store, []
        for comment in self._comments:
            if comment.id not in self._shown:
                now = store.traces.base_of(self.head) if comment.is_removed else self.head
                entry = store.trees.find(now.tree, comment.path)
                found.append(Placed(comment, reviews.place(store, comment, entry)))
        return found
