"""Write a trace's work into the worktree, or drop it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from overtrace.ops.core import live, packages
from overtrace.ops.core.expect import expected, require_same_change, require_same_files
from overtrace.ops.core.repo import Repo
from overtrace.ops.core.transitions import (
    Outcome,
    Target,
    decoded,
    mark,
    move_trace,
    outcome,
    ready_to_discard,
    require_kept,
    require_overlay,
)
from overtrace.ops.core.worktree_edit import WorktreeEdit, editing
from overtrace.ops.git.hints import rebase_steps
from overtrace.ops.history.merge import MergeData, Merging
from overtrace.ops.stories import queue
from overtrace.store.checkpoints import Checkpoint
from overtrace.store.content.trees import Entry, is_within
from overtrace.store.diff.files import file_changes
from overtrace.store.diff.selection import Selection
from overtrace.store.errors import Moved, Refused, Usage
from overtrace.store.merge.lines import Labels
from overtrace.store.merge.local_base import base_here
from overtrace.store.merge.trees import merge_trees
from overtrace.store.operations import Operation
from overtrace.store.store import Store
from overtrace.store.traces import ACCEPTED, DISCARDED, UNIT, Trace

from . import submodules
from .guards import protect_from_conflicts, protect_policy, protect_uncommitted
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
    # The rivals that were discarded with it.
    discarded: list[str]


class DiscardData(Outcome):
    """`trace`, `id` and `paths` describe the first trace that was named."""

    state: str
    traces: list[str]


def accept(
    repo: Repo,
    trace: str | None = None,
    paths: Sequence[str] = (),
    hunks: Sequence[str] = (),
    markers: bool = False,
    drop_uncommitted: bool = False,
    dry_run: bool = False,
    expect: str | None = None,
    discard_rivals: bool = False,
) -> AcceptData:
    """Merge the trace's changes, or those named, into the worktree. All of them are written, or none.

    `expect` is the checkpoint that the caller saw. If the chosen changes differ from it, nothing is done.
    With `discard_rivals`, its fellow attempts are stopped and discarded, and one `undo` reverses it all.
    """
    store = repo.store
    found = repo.trace(trace)
    require_overlay(found, "accept")
    merging = Merging(markers, partial(rebase_steps, repo, found))
    seen = expected(repo, found, expect)
    rivals: list[Trace] = []
    if discard_rivals:
        from overtrace.ops.supervise.rivals import rivals_of
        from overtrace.ops.supervise.runs import stop_runs

        rivals = rivals_of(repo, found)
        if not dry_run and any(live.mount_path(repo, each) for each in rivals):
            # An accept that would be refused must stop nobody.
            accept(repo, found.name, paths, hunks, markers, drop_uncommitted, True, expect)
            stop_runs(repo, rivals)
    with editing(repo, repo.worktree_of(found)) as edit:
        found = live.flush(repo, found)
        require_kept(found)
        base, head = base_here(store, found).tree, store.traces.head(found).tree
        uncaptured = live.uncaptured_to_show(repo, found) or []
        captured, named = _sort_paths(repo.paths(paths), uncaptured)
        is_only_named = named and not captured and not hunks
        taken = base if is_only_named else Selection(store, base, head, captured, hunks).taken()
        require_same_change(store, seen, (base, head), taken, None if is_only_named or hunks else captured)
        here = submodules.Scanned(store, edit.worktree, edit.tree)
        absent = set() if hunks else submodules.absent(here, base, taken, captured)
        taken = store.trees.graft(taken, base, absent) if absent else taken
        if not markers:
            protect_from_conflicts(store, found, taken, captured)
        common = submodules.merge_base(here, found, base, taken)
        merged = merging.tree(
            merge_trees(store, common, edit.tree, taken, Labels("the worktree", found.name))
        )
        if not drop_uncommitted:
            protect_uncommitted(edit, found, taken, merged)
        prepared = edit.prepare(merged, _new_uncaptured(repo, edit, found, named))
        protect_policy(edit, found, prepared.result["paths"], [*captured, *named])
        state = found.state if is_only_named else ACCEPTED
        result = prepared.result
        if not dry_run and (taken != base or named or state != found.state or rivals):
            rivals = [ready_to_discard(repo, each) for each in rivals]
            operation = edit.located(Operation.new(store.traces.head(found)))
            record = partial(_record, store, found, taken, state, operation, rivals)
            written_there = merging.noting(operation._replace(created=decoded(named)))
            result = edit.commit(prepared, "accept", f"accept {found.name}", written_there, record)
        written = file_changes(store, edit.tree, prepared.plan.tree)
    for each in () if dry_run else (found, *rivals):
        queue.draft(repo, each)
        packages.release_soon(repo, each)
    reasons = describe_uncaptured([each for each in uncaptured if each.path not in named])
    is_last = store.trees.graft(taken, head, absent) == head
    notes = notices(
        repo, found, result["paths"], decoded(edit.ignored), reasons, decoded(sorted(absent)), is_last
    )
    return {
        **merging.data(result),
        "trace": found.name,
        "state": store.traces.get(found.n).state,
        "dry_run": dry_run,
        "changes": list(map(describe_change, written)),
        "uncaptured": list(reasons),
        "uncaptured_reasons": reasons,
        "notices": notes,
        "discarded": [each.name for each in rivals],
    }


def discard(
    repo: Repo,
    trace: str | Sequence[str] | None = None,
    paths: Sequence[str] = (),
    hunks: Sequence[str] = (),
    expect: str | None = None,
) -> DiscardData:
    """Drop one trace or several, or the changes named in one. Until it is pruned, `undo` brings it all back.

    `expect` is the checkpoint that the caller saw. If the chosen changes differ from it, nothing is done.
    """
    named: Sequence[str | None] = [trace] if isinstance(trace, str) else trace or [None]
    traces = list({each.n: each for each in map(repo.trace, named)}.values())
    found, is_whole = traces[0], not paths and not hunks
    if len(traces) > 1 and (expect or not is_whole):
        raise Usage("paths, --hunk and --expect belong to one trace", "name one trace, or leave them out")
    seen = expected(repo, found, expect)
    result = (
        _discard_whole(repo, traces, seen) if is_whole else _discard_part(repo, found, paths, hunks, seen)
    )
    for each in traces:
        queue.draft(repo, each)
        packages.release_soon(repo, each)
    return {**result, "state": repo.store.traces.get(found.n).state, "traces": [each.name for each in traces]}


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


def _record(
    store: Store, trace: Trace, taken: bytes, state: str, operation: Operation, rivals: list[Trace]
) -> None:
    now = store.traces.get(trace.n)
    if now.base != trace.base or now.state == DISCARDED:
        raise Moved(f"{trace.name} was pulled or discarded meanwhile, so nothing was written", "try again")
    store.traces.rebase(now, taken)
    mark(store, now, "accept", "", state, operation)
    for rival in rivals:
        mark(store, rival, "discard", f"in favour of {trace.name}", DISCARDED, Operation(operation.id))


def _discard_whole(repo: Repo, traces: list[Trace], seen: Checkpoint | None) -> Outcome:
    """The outcome's paths are all that the first trace has changed."""
    store, first = repo.store, traces[0]
    for each in traces:
        if each.kind != UNIT:
            require_overlay(each, "discard")
    if seen:  # before it is unmounted, too
        require_same_files(store, seen, store.traces.head(live.flush(repo, first)).tree, ())
    going = [ready_to_discard(repo, each) for each in traces if each.state != DISCARDED]
    operation = Operation.new()
    with store.db.transaction(durable=True):
        require_same_files(store, seen, store.traces.head(store.traces.get(first.n)).tree, ())
        for each in going:
            mark(store, each, "discard", "", DISCARDED, operation)
    now = store.traces.get(first.n)
    before = store.traces.head(now) if first.state == DISCARDED else store.traces.base(now)
    return outcome(store, now, before.tree, store.traces.head(now))


def _discard_part(
    repo: Repo, trace: Trace, paths: Sequence[str], hunks: Sequence[str], seen: Checkpoint | None
) -> Outcome:
    store = repo.store
    require_overlay(trace, "discard")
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
        selection = Selection(store, base, head, captured, hunks)
        if seen:
            require_same_change(store, seen, (base, head), selection.taken(), None if hunks else captured)
        return Target(selection.dropped(), "", Operation.new())

    return move_trace(repo, trace, "discard", aim)
