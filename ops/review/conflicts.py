"""A trace's unresolved conflicts: those that `--markers` wrote, and those at which git inside it stopped."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterator

from overtrace.store.checkpoints import Checkpoint
from overtrace.store.content.trees import join
from overtrace.store.git_layout import descriptions
from overtrace.store.store import Store
from overtrace.store.traces import OVERLAY, Trace

_STOPPED = "git stopped at a conflict in it"
# The git commands that can write conflict markers.
_MERGES = re.compile(
    r" (?:merge\S*|rebase|pull|cherry-pick|revert|stash|am|apply|--merge|--conflict\S*|-m)(?: |\Z)"
)


def pending_conflicts(store: Store, trace: Trace) -> list[tuple[bytes, str]]:
    """Each path with its reason. Most traces have none, and load no merge code."""
    found = dict(_unmerged(store, trace, store.traces.head(trace)))
    merging = set(filter(_MERGES.search, store.checkpoints.command_lines("git")))
    if merging and trace.kind == OVERLAY:
        from overtrace.store.merge.conflicts import written_by_git

        found.update(dict.fromkeys(written_by_git(store, trace, merging), _STOPPED))
    if store.operations.has_conflicts():
        from overtrace.store.merge.conflicts import pending

        found.update(pending(store, trace))
    return sorted(found.items())


def _unmerged(store: Store, trace: Trace, head: Checkpoint) -> Iterator[tuple[bytes, str]]:
    """Editing the markers out resolves one, even before `git add`: accept takes files, not the index."""
    described = descriptions(store, head.attached) if trace.kind == OVERLAY else ()
    # Usually nothing is staged, and the code that reads git's state is slow to import.
    if all(b'"staged": []' in store.files.read(file) for _, _, file in described):
        return
    from overtrace.worktree.git.trace_state import load

    stages = defaultdict(set)
    for checkout, stored in load(store, head.attached).items():
        for entry in stored.state.staged:
            if entry.stage:
                stages[join(os.fsencode(checkout), os.fsencode(entry.path))].add(entry.stage)
    for path, present in stages.items():
        from overtrace.store.merge.conflicts import marker_count

        base = store.traces.base(trace).tree
        if marker_count(store, head.tree, path) > marker_count(store, base, path):
            yield path, _STOPPED
        elif not {2, 3} <= present and store.trees.find(head.tree, path) != store.trees.find(base, path):
            yield path, "git stopped because one side deleted it"
