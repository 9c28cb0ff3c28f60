"""The queries behind the viewer's pages."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from overtrace.store.checkpoints import SHORTEST_PREFIX, Checkpoint
from overtrace.store.store import Store
from overtrace.store.traces import THROWAWAY, Trace

# For each trace, the checkpoints that others were forked from, with those others.
Forks = dict[int, list[tuple[Checkpoint, Trace]]]

_TESTED = """EXISTS (SELECT 1 FROM annotations
    WHERE checkpoint = c.n AND key = 'tests' AND value IN ('pass', 'fail'))"""


class Result(NamedTuple):
    """The last test run with one result, in a stretch of a trace's line."""

    stretch: int
    value: str
    step: int
    id: str


def state(store: Store) -> list[object]:
    """Changes whenever something that a page shows does."""
    queries = (
        "SELECT seq FROM sqlite_sequence WHERE name IN ('traces', 'checkpoints', 'amended', 'comments')",
        "SELECT count(*), max(closed), count(closed), total(head), total(base) FROM traces",
        "SELECT * FROM holds",
        "SELECT max(time) FROM pruned",
        "SELECT max(done), count(done), total(length(told)), total(length(text || reply)) FROM comments",
        "SELECT count(*), group_concat(version) FROM seen_files",
    )
    return [store.db.rows(query) for query in queries]


def forks(store: Store) -> Forks:
    found: Forks = defaultdict(list)
    has_parent = "(SELECT parent FROM checkpoints WHERE trace = traces.n AND step = 0)"
    for trace in store.traces.where(f"kind != ? AND {has_parent}", THROWAWAY):
        if source := store.traces.source(trace):
            found[source.trace].append((source, trace))
    return found


def previous(store: Store, checkpoint: Checkpoint) -> Checkpoint | None:
    """Its parent, if that is in the same trace and has not been pruned."""
    return store.checkpoints.first("c.n = ? AND trace = ?", checkpoint.parent, checkpoint.trace)


def last_tested(store: Store, trace: Trace, tree: bytes) -> Checkpoint | None:
    """The newest with a result for these files, or else the newest with any result."""
    condition = f"trace = ? AND {_TESTED} ORDER BY tree = ? DESC, step DESC"
    return store.checkpoints.first(condition, trace.n, tree)


def last_prompt(store: Store, trace: Trace) -> str:
    query = """SELECT value FROM checkpoints CROSS JOIN annotations ON checkpoint = n
        WHERE trace = ? AND key = 'prompt' ORDER BY step DESC LIMIT 1"""
    return store.db.value(query, trace.n) or ""


def results(store: Store, trace: Trace, first: int, stride: int) -> list[Result]:
    """Stretches are `stride` steps long, and counted from the step `first`."""
    # With max(), SQLite takes the other columns from the row that has the maximum.
    query = """SELECT (step - ?2) / ?3, value, max(step), lower(hex(id))
        FROM checkpoints CROSS JOIN annotations ON checkpoint = n
        WHERE trace = ?1 AND step >= 0 AND key = 'tests' AND value IN ('pass', 'fail') GROUP BY 1, 2"""
    return list(map(Result._make, store.db.rows(query, trace.n, first, stride)))


def has_every(words: Sequence[str], *fields: str | bytes | None) -> bool:
    """The words must be casefolded."""
    text = "\n".join([os.fsdecode(field) for field in fields if field]).casefold()
    return all(word in text for word in words)


def matching_steps(store: Store, trace: Trace, search: str) -> Sequence[int]:
    """Oldest first."""
    if not search:
        return range(store.traces.first(trace).step or 0, (store.traces.head(trace).step or 0) + 1)
    return _matching(store, search, "step", "trace = ? AND step >= 0 ORDER BY step", trace.n)


def matching_checkpoints(store: Store, search: str) -> list[int]:
    """The `n` of each, newest first. A unit's copy stands in for the worktree's original."""
    condition = """c.n NOT IN (SELECT original FROM unit_copies)
        AND trace IN (SELECT n FROM traces WHERE kind != ?) ORDER BY c.n DESC"""
    return _matching(store, search, "c.n", condition, THROWAWAY)


def _matching(store: Store, search: str, column: str, condition: str, *values: object) -> list[int]:
    """Among the checkpoints that have every word. KEY=VALUE finds an annotation."""
    words = search.casefold().split()

    def has_words(*row: Any) -> bool:
        n, id, paths, *texts = row
        others = [word for word in words if len(word) < SHORTEST_PREFIX or not id.startswith(word)]
        if paths is None:
            paths = b"\0".join(store.checkpoints.paths(store.checkpoints.get(n)))
        return has_every(others, paths, *texts)

    # SQL's own matching knows the case of ASCII letters only, and stops at the NUL between two paths.
    store.db.connection.create_scalar_function("has_words", has_words)
    label = "key || '=' || value" if "=" in search else "value"
    labels = f"(SELECT group_concat({label}, ' ') FROM annotations WHERE checkpoint = c.n)"
    query = f"""SELECT {column} FROM checkpoints c LEFT JOIN commands ON commands.n = c.command
        WHERE has_words(c.n, lower(hex(id)), paths, cause, message, name, line, {labels}) AND {condition}"""
    return [value for (value,) in store.db.rows(query, *values)]
