"""The facts about every trace that a list shows, read in a few queries however many traces there are."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from overtrace.store.store import Store
from overtrace.store.traces import Trace

if TYPE_CHECKING:
    from overtrace.store.diff.files import FileChange

_FACTS = """SELECT t.n, lower(hex(head.id)), head.tree, base.tree, head.time, head.step - first.step + 1,
    (SELECT name FROM checkpoints JOIN traces ON traces.n = trace
        WHERE checkpoints.n = first.parent AND trace != t.n),
    t.n IN copies
    FROM traces t JOIN checkpoints head ON head.n = t.head JOIN checkpoints base ON base.n = t.base
    JOIN checkpoints first
        ON first.n = (SELECT n FROM checkpoints WHERE trace = t.n AND step >= 0 ORDER BY step LIMIT 1)"""
# The newest result for the files that each trace holds now.
_TESTS = """SELECT c.trace, value, max(c.n) FROM annotations CROSS JOIN checkpoints c ON c.n = checkpoint
    JOIN traces t ON t.n = c.trace JOIN checkpoints head ON head.n = t.head
    WHERE key = 'tests' AND value IN ('pass', 'fail') AND c.tree = head.tree GROUP BY c.trace"""


class Overview(NamedTuple):
    trace: Trace
    head_id: str
    head_tree: bytes
    base_tree: bytes
    head_time: int
    checkpoints: int
    forked_from: str | None
    # It was received, and its files may still be on the remote.
    is_copy: bool
    tests: str | None
    holders: list[str]


def overviews(store: Store) -> list[Overview]:
    """Oldest first."""
    tests = {trace: value for trace, value, _ in store.db.rows(_TESTS)}
    holders = defaultdict(list)
    for trace, holder in store.db.rows("SELECT trace, holder FROM holds"):
        holders[trace].append(holder)
    facts = {row[0]: row[1:] for row in store.db.rows(_FACTS)}
    return [
        Overview._make((trace, *facts[trace.n], tests.get(trace.n), holders[trace.n]))
        for trace in store.traces.where()
        if trace.n in facts  # or it was made between the two queries
    ]


def line_counts(store: Store, changes: Iterable[FileChange]) -> tuple[int, int]:
    """The lines added and removed, as `diff --stat` counts them."""
    from overtrace.store.diff.patches import file_patches

    added = removed = 0
    for change in changes:
        for hunk in (hunk for part in file_patches(store, change) for hunk in part.hunks or ()):
            added += hunk.tally(b"+")
            removed += hunk.tally(b"-")
    return added, removed
