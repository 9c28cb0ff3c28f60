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
        self._places: dict[tuple[int, bytes], Place] = {}

    def is_seen(self, change: FileChange) -> bool:
        return self._seen.get(change.path) == reviews.version_of(change.new)

    def comments_on(
        self, change: FileChange, trees: tuple[bytes, bytes], lines: set[tuple[bool, int]]
    ) -> dict[tuple[bool, int], list[Placed]]:
        """Those on these lines of the diff between `trees`. A line is as in `Row.key`."""
        found = defaultdict(list)
        for comment in self._comments:
            is_old = bool(comment.is_removed)
            path, tree = (change.old_path, trees[0]) if is_old else (change.path, trees[1])
            place = self._place(comment, tree)
            if place.path == path and place.line and (is_old, place.line) in lines:
                found[is_old, place.line].append(Placed(comment, place))
                self._shown.add(comment.id)
        return dict(found)

    def other_comments(self) -> list[Placed]:
        """Those that `comments_on` has put beside no line."""
        store, found = self._store, []
        for comment in self._comments:
            if comment.id not in self._shown:
                now = store.traces.base_of(self.head) if comment.is_removed else self.head
                found.append(Placed(comment, self._place(comment, now.tree)))
        return found

    def _place(self, comment: Comment, tree: bytes) -> Place:
        if (comment.id, tree) not in self._places:
            self._places[comment.id, tree] = reviews.place(self._store, comment, tree)
        return self._places[comment.id, tree]
