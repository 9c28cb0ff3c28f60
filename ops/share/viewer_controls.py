"""What `ui` knows beyond the store: runs, previews, the worktree and git."""

from __future__ import annotations

import os
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial

from overtrace.ops.core import live
from overtrace.ops.core.repo import Repo
from overtrace.ops.review.status import describe_uncaptured
from overtrace.ops.stories.query import stories_behind
from overtrace.ops.supervise.compare import compare
from overtrace.ops.supervise.runs import live_runs, ports_of
from overtrace.remote.viewer.commands import Action
from overtrace.remote.viewer.controls import Activity, Notice
from overtrace.store.errors import OvertraceError
from overtrace.store.runs import RUN, Runs
from overtrace.store.traces import Trace
from overtrace.story.db.database import StoryDatabase
from overtrace.system import log

from .viewer_actions import perform

# Looking for conflicts scans the worktree, so an answer is used for this long.
_CONFLICT_SECONDS = 10


class LocalControls:
    """The viewer's `Controls`."""

    def __init__(self, repo: Repo) -> None:
        # Each thread needs its own. A page's paths are from the root.
        self._open = partial(Repo, repo.worktree.root, repo.environ)
        self._home, self._store = repo.home, repo.store.folder.name
        self._conflicts = lru_cache(64)(self._find_conflicts)

    def perform(self, action: Action) -> Notice:
        self._conflicts.cache_clear()
        try:
            with self._open() as repo:
                return perform(repo, action)
        except OvertraceError as error:
            return Notice(error.message, [error.hint], error=error)

    def activity(self) -> Mapping[int, Activity]:
        running, latest = defaultdict(list), defaultdict(list)
        with Runs(self._home) as runs:
            for run in live_runs(runs, self._store):
                running[run.trace].append(run)
            for run in runs.latest_of_each_sort(self._store):
                latest[run.trace].append(run)
        found = {}
        for n, own in latest.items():
            ports = ports_of(self._home, self._store, n) if running[n] else []
            found[n] = Activity(
                running[n] or own[-1:],
                [(port["port"], port["url"]) for port in ports],
                batch=next((run.batch for run in own if run.batch), None),
                last_run=next((run for run in reversed(own) if run.kind == RUN), None),
                has_output=any(run.detached for run in own),
            )
        return found

    def conflicts(self, traces: Sequence[Trace]) -> Mapping[str, Sequence[str]]:
        return self._conflicts(tuple(traces), int(time.monotonic() / _CONFLICT_SECONDS))

    def uncaptured(self, trace: Trace) -> Mapping[str, str]:
        try:
            with self._open() as repo:
                return describe_uncaptured(live.uncaptured_to_show(repo, trace) or [])
        except OvertraceError as error:  # the diff must show without them
            log.warning("cannot list what %s has not captured: %s", trace.name, error.message)
            return {}

    def output(self, trace: Trace) -> str:
        from overtrace.ops.supervise.output import output  # here, since it loads only on Linux

        with self._open() as repo:
            return output(repo, trace.name)["text"]

    def blame(
        self, database: StoryDatabase, path: bytes, content: bytes, first: int, last: int
    ) -> Mapping[str, Sequence[int]]:
        try:
            with self._open() as repo:
                stories = stories_behind(repo, database, path, content, [(first, last)], brief=True)
        except OvertraceError as error:  # the file must show without them
            log.warning("cannot blame %s: %s", os.fsdecode(path), error.message)
            return {}
        return {
            story["id"]: [line for start, end in story["lines"] for line in range(start, end + 1)]
            for story in stories
        }

    def _find_conflicts(self, traces: tuple[Trace, ...], _period: int) -> Mapping[str, Sequence[str]]:
        try:
            with self._open() as repo:
                rows = compare(repo, [trace.name for trace in traces])["traces"]
        except OvertraceError as error:  # the board must show without them
            log.warning("cannot look for conflicts: %s", error.message)
            return {}
        return {row["name"]: row["conflicts"] for row in rows}
