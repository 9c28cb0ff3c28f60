"""Write a trace's work into the worktree, or drop it."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from functools import partial

from overtrace.ops.core import live
from overtrace.ops.core.repo import Repo
from overtrace.ops.core.transitions import (
    Outcome,
    Target,
    base_here,
    change_state,
    decoded,
    editing,
    mark,
    move_trace,
    outcome,
    require_kept,
    require_overlay,
)
from overtrace.ops.core.worktree_edit import CREATED, PAIRED, WorktreeEdit
from overtrace.ops.history.merge import MergeData, Merging
from overtrace.ops.stories import queue
from overtrace.store.checkpoints import MAX_ANNOTATION
from overtrace.store.diff.files import file_changes
from overtrace.store.diff.selection import Selection
from overtrace.store.errors import Moved, Refused, Usage
from overtrace.store.merge.lines import Labels
from overtrace.store.merge.trees import merge_trees
from overtrace.store.store import Store
from overtrace.store.traces import ACCEPTED, DISCARDED, UNIT, Trace
from overtrace.store.trees import Entry, is_within

from .guards import protect_policy, protect_uncommitted
from .notices import notices
from .status import ChangeData, describe_change, describe_uncaptured


class AcceptData(MergeData):
    # "accepted", or "open" while some of its changes are pending.
    state: str
    dry_run: bool
    changes: list[ChangeData]
    # What stays in the trace because no checkpoint holds it.
    uncaptured: list[str]
    uncaptured_reasons: dict[str, str]
    notices: list[str]


class DiscardData(Outcome):
    state: str


def accept(
    repo: Repo,
    trace: str | None = None,
    paths: Sequence[str] = (),
    hunks: Sequence[str] = (),
    markers: bool = False,
    drop_uncommitted: bool = False,
    dry_run: bool = False,
) -> AcceptData:
    """Merge the trace's changes, or those named, into the worktree. All of them are written, or none."""
    store = repo.store
    found = repo.trace(trace)
    require_overlay(found, "accept")
    merging = Merging(markers)
    with editing(repo, repo.worktree_of(found)) as edit:
        found = live.settle(repo, found)
        require_kept(found)
        base, head = base_here(store, found).tree, store.traces.head(found).tree
        uncaptured = live.uncaptured(repo, found)
        captured, named = _sort_paths(repo.paths(paths), uncaptured)
        is_only_named = named and not captured and not hunks
        taken = base if is_only_named else Selection(store, base, head, captured, hunks).taken()
        merged = merging.tree(merge_trees(store, base, edit.tree, taken, Labels("the worktree", found.name)))
        if not drop_uncommitted:
            protect_uncommitted(edit, found, taken, merged)
        prepared = edit.prepare(merged, _new_uncaptured(repo, edit, found, named))
        protect_policy(edit, found, prepared.result["paths"], [*captured, *named])
        state = found.state if is_only_named else ACCEPTED
        result = prepared.result
        if not dry_run and (taken != base or named or state != found.state):
            record = partial(_record, store, found, taken, state, named)
            result = edit.commit(prepared, "accept", f"accept {found.name}", record)
        written = file_changes(store, edit.tree, prepared.plan.tree)
    if not dry_run:
        queue.draft(repo, found)
    reasons = describe_uncaptured([each for each in uncaptured if each.path not in named])
    return {
        **merging.data(result),
        "trace": found.name,
        "state": store.traces.get(found.n).state,
        "dry_run": dry_run,
        "changes": list(map(describe_change, written)),
        "uncaptured": list(reasons),
        "uncaptured_reasons": reasons,
        "notices": notices(repo, found, result["paths"]),
    }


def discard(
    repo: Repo, trace: str | None = None, paths: Sequence[str] = (), hunks: Sequence[str] = ()
) -> DiscardData:
    """Drop a trace, or the changes named. Until it is pruned, `undo` brings all of it back."""
    found = repo.trace(trace)
    is_whole = not paths and not hunks
    if not (is_whole and found.kind == UNIT):
        require_overlay(found, "discard")
    result = _discard_trace(repo, found) if is_whole else _discard_part(repo, found, paths, hunks)
    queue.draft(repo, found)
    return {**result, "state": repo.store.traces.get(found.n).state}


def stored_uncaptured(repo: Repo, trace: Trace, paths: Sequence[bytes]) -> dict[bytes, Entry]:
    """Each file at or under these uncaptured paths. Call it inside `Store.pinned`."""
    tops = live.store_uncaptured(repo, trace, paths) if paths else {}
    inner = (
        pair for path, top in tops.items() if top.is_folder for pair in repo.store.trees.walk(top.id, path)
    )
    return {path: entry for path, entry in (*tops.items(), *inner) if not entry.is_folder}


def _sort_paths(paths: list[bytes], uncaptured: list[live.Uncaptured]) -> tuple[list[bytes], list[bytes]]:
    """Captured paths, then uncaptured ones. Naming a folder does not name the ignored files in it."""
    named = [path for path in paths if any(is_within(path, each.path) for each in uncaptured)]
    return [path for path in paths if path not in named], named


def _new_uncaptured(repo: Repo, edit: WorktreeEdit, trace: Trace, paths: list[bytes]) -> dict[bytes, Entry]:
    if len(json.dumps(decoded(paths))) > MAX_ANNOTATION:
        raise Usage("too many uncaptured paths are named at once", "name their folder, or fewer of them")
    if taken := [path for path in paths if not edit.is_free(path)]:
        raise Refused(
            "an uncaptured file is only ever created, and the worktree has something in its place",
            "move that aside, or copy what you need from the trace's mount",
            paths=decoded(taken),
        )
    files = stored_uncaptured(repo, trace, paths)
    if missing := [path for path in paths if not any(is_within(file, path) for file in files)]:
        raise Refused(
            "the trace wrote no file at these paths that can be taken",
            "`overtrace status` lists what it wrote",
            paths=decoded(missing),
        )
    return files


def _record(store: Store, trace: Trace, taken: bytes, state: str, named: list[bytes]) -> Mapping[str, str]:
    now = store.traces.get(trace.n)
    if now.base != trace.base or now.state == DISCARDED:
        raise Moved(f"{trace.name} was pulled or discarded meanwhile, so nothing was written", "try again")
    store.traces.rebase(now, taken)
    new = mark(store, now, "accept", "", state)
    return {PAIRED: new.id, CREATED: json.dumps(decoded(named)) if named else ""}


def _discard_trace(repo: Repo, trace: Trace) -> Outcome:
    if trace.state == DISCARDED:
        head = repo.store.traces.head(trace)
        return outcome(repo.store, trace, head.tree, head)
    return change_state(repo, trace, "discard", "", DISCARDED)


def _discard_part(repo: Repo, trace: Trace, paths: Sequence[str], hunks: Sequence[str]) -> Outcome:
    store = repo.store
    require_kept(trace)
    captured, named = _sort_paths(repo.paths(paths), live.uncaptured(repo, trace))
    if named:
        raise Refused(
            "no checkpoint holds these paths, so dropping them could not be undone",
            f"remove them yourself: overtrace run {trace.name} -- rm -r PATH",
            paths=decoded(named),
        )

    def aim(now: Trace) -> Target:
        base, head = store.traces.base(now).tree, store.traces.head(now).tree
        return Target(Selection(store, base, head, captured, hunks).dropped(), "")

    return move_trace(repo, trace, "discard", aim)
