"""Decide what the store keeps, and give the space of the rest back."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import TypedDict

from overtrace.ops.core import live, packages
from overtrace.ops.core.repo import Repo
from overtrace.ops.core.scrubbing import check_name
from overtrace.ops.git.landing import close_landed
from overtrace.ops.git.unlanded import has_only_copies
from overtrace.ops.run.residents import without_spare
from overtrace.ops.run.throwaway import remove_abandoned
from overtrace.ops.supervise.runs import forget_pruned
from overtrace.overlayfs.layer.verify import layer_roots
from overtrace.overlayfs.mount import client
from overtrace.store import units
from overtrace.store.checkpoints import Checkpoint
from overtrace.store.content.promises import make_whole
from overtrace.store.content.times import timestamp
from overtrace.store.errors import Refused, Usage
from overtrace.store.gc import prune
from overtrace.store.gc.references import Ref, table_roots
from overtrace.store.gc.sweep import shrink, sweep
from overtrace.store.merge.accepted import work
from overtrace.store.queries import lookup
from overtrace.store.runs import Runs
from overtrace.store.sqlite.database import Busy
from overtrace.store.store import Store
from overtrace.store.traces import (
    ACCEPTED,
    DISCARDED,
    OPEN,
    OVERLAY,
    REMOTE_WORKTREE,
    THROWAWAY,
    UNIT,
    WORKTREE,
    Trace,
)
from overtrace.system.disk import folder_size, remove_folder
from overtrace.worktree.git.landed import find_landing, last_commit_time, trace_landing
from overtrace.worktree.git.repository import Worktree

DEFAULT_DAYS = 30
MAX_DAYS = 36_500
MAX_HOLDER = 200
_DAY = 86_400 * 10**9
# What a trace wrote outside its checkpoints, yet holds nobody's work.
_REPLACEABLE = ("dependency", "special", "placeholder")
# How many ever older places to try for the cut in a worktree's history.
_ATTEMPTS = 12
# SQLite does not queue writers, so those that wait need a gap between two batches.
_PAUSE_SECONDS = 0.005


class HoldsData(TypedDict):
    trace: str
    holds: list[str]


class KeptData(TypedDict):
    trace: str
    # "held", "mounted", "not landed", "recent", "uncaptured files", "commits or stashes" or "in use".
    reason: str
    # When a recent one will go.
    until: str | None


class GcData(TypedDict):
    dry_run: bool
    pruned: list[str]
    # For each worktree's own trace, how many of its oldest checkpoints went.
    trimmed: dict[str, int]
    # The closed traces that stay.
    kept: list[KeptData]
    objects: int
    freed: int


def hold(repo: Repo, trace: str | None = None, by: str = "user") -> HoldsData:
    """Keep a trace from being pruned, until each of its holders has released it."""
    traces = repo.store.traces
    found = repo.trace(trace)
    check_name(repo, by, "the holder's name")
    make_whole(repo.store, found)  # the remote may hear of the hold too late
    with repo.store.db.transaction(durable=True):
        traces.hold(traces.get(found.n), _holder(by))
    return {"trace": found.name, "holds": traces.holders(found)}


def release(repo: Repo, trace: str | None = None, by: str = "user") -> HoldsData:
    """End one holder's hold. Returns those that remain."""
    traces = repo.store.traces
    found = repo.trace(trace)
    traces.release(found, _holder(by))
    return {"trace": found.name, "holds": traces.holders(found)}


def gc(repo: Repo, dry_run: bool = False, traces: Sequence[str] = (), days: int | None = None) -> GcData:
    """Prune what landed or was discarded more than `days` ago, and give its disk space back.

    Closed traces that are named go now, with their uncaptured files. Nothing else is pruned then.
    """
    store = repo.store
    period = _days(repo, days) * _DAY
    close_landed(repo)
    named = list(dict.fromkeys(map(repo.trace, traces)))
    for trace in named:
        _check_prunable(repo, trace)
    result = GcData(dry_run=dry_run, pruned=[], trimmed={}, kept=[], objects=0, freed=0)
    with without_spare(repo.home), store.lock("prune", shared=dry_run):
        size = 0 if dry_run else folder_size(store.folder)
        for trace in named or store.traces.all():
            if trace.kind in (WORKTREE, REMOTE_WORKTREE):
                _trim(repo, trace, period, result)
            elif named or _is_due(repo, trace, period, result):
                if dry_run or _prune(store, trace):
                    result["pruned"].append(trace.name)
                else:
                    result["kept"].append({"trace": trace.name, "reason": "in use", "until": None})
        if not dry_run:
            remove_abandoned(repo)  # a power cut can leave the forks of `bisect` behind
            _remove_folders(repo)
            with Runs(repo.home) as runs:
                forget_pruned(runs)
            packages.free_unused(repo)
            prune.drop_unused_commands(store)
            result["objects"] = sweep(store, other_roots)
            shrink(store)
            result["freed"] = max(0, size - folder_size(store.folder))
    return result


def other_roots(store: Store) -> list[Ref]:
    """Everything besides checkpoints that keeps objects alive."""
    return [*table_roots(store), *(root for _, root in layer_roots(store))]


def _holder(name: str) -> str:
    if not name.isprintable() or not 0 < len(name) <= MAX_HOLDER:
        raise Usage(f"{name!r} cannot name a holder", f"use up to {MAX_HOLDER} printable characters")
    return name


def _days(repo: Repo, days: int | None) -> int:
    if days is None:
        days = DEFAULT_DAYS
        for settings in (repo.user_settings.table("retention"), repo.settings.table("retention")):
            days = settings.get("days", days)
            if not 0 <= days <= MAX_DAYS:
                raise settings.wrong("days", f"from 0 to {MAX_DAYS}")
    elif not 0 <= days <= MAX_DAYS:
        raise Usage(f"{days} days is out of range", f"give 0 to {MAX_DAYS}")
    return days


def _check_prunable(repo: Repo, trace: Trace) -> None:
    if trace.state == OPEN:
        raise Refused(f"{trace.name} is open", "only an accepted, landed or discarded trace can be pruned")
    if holders := repo.store.traces.holders(trace):
        raise Refused(
            f"{trace.name} is held by {', '.join(holders)}",
            f"end a hold with `overtrace release {trace.name} --by NAME`",
        )
    if live.mount_path(repo, trace):
        raise Refused(f"{trace.name} is mounted", f"run `overtrace unmount {trace.name}` first")


def _is_due(repo: Repo, trace: Trace, period: int, result: GcData) -> bool:
    store = repo.store
    # Nobody accepts a unit: its work is in the worktree already, so landing is what closes it.
    if trace.state == OPEN and (trace.kind != UNIT or units.source(store, trace)):
        return False
    ended = _ended(repo, trace)
    if trace.state == OPEN and ended is None:
        return False
    if trace.state == OPEN and not result["dry_run"]:
        store.traces.close_if_unchanged(trace, ACCEPTED, ended)
    until = None
    if store.traces.holders(trace):
        reason = "held"
    elif ended is None:
        reason = "not landed"
    elif ended + period > time.time_ns():
        reason, until = "recent", timestamp(ended + period)
    elif live.mount_path(repo, trace):
        reason = "mounted"
    elif any(each.reason not in _REPLACEABLE for each in live.uncaptured(repo, trace)):
        reason = "uncaptured files"
    elif trace.kind == OVERLAY and trace.state != DISCARDED and has_only_copies(repo, trace):
        reason = "commits or stashes"
    else:
        return True
    result["kept"].append({"trace": trace.name, "reason": reason, "until": until})
    return False


def _ended(repo: Repo, trace: Trace) -> int | None:
    """When it was discarded or its work landed, whichever happened, and never before it last changed."""
    store = repo.store
    worktree = repo.worktree_of(trace)
    last = max(trace.closed or 0, store.traces.head(trace).time)
    has_nothing_to_land = worktree.git_dir is None or work(store, trace) is None
    if trace.state == DISCARDED or (trace.state == ACCEPTED and has_nothing_to_land):
        return last
    landing = trace_landing(store, worktree, trace)
    return max(last, landing.time) if landing else None


def _prune(store: Store, trace: Trace) -> bool:
    """False if someone has mounted, reopened or held the trace since it was judged."""
    last = store.traces.head(trace).step or 0
    is_long = last > prune.BATCH
    with ExitStack() as held:
        try:
            held.enter_context(client.layer_lock(store, trace, wait=1))
        except Busy:
            return False
        while True:
            with store.db.transaction():
                now = store.traces.get(trace.n)
                has_changed = now.head != trace.head or client.has_uncut_writes(store, trace)
                if now.state == OPEN or has_changed or store.traces.holders(trace):
                    return False
                if not store.layers.drop_batch(trace) and not (
                    is_long and prune.drop_oldest(store, trace, last)
                ):
                    prune.drop_trace(store, trace)
                    prune.record(store, trace)
                    return True
            time.sleep(_PAUSE_SECONDS)


def _trim(repo: Repo, trace: Trace, period: int, result: GcData) -> None:
    store = repo.store
    if store.traces.holders(trace):
        return
    first = store.traces.first(trace)
    cut = _newest_landed(store, repo.worktree_of(trace), trace, time.time_ns() - period)
    # A base that is not the first checkpoint is a cut that was interrupted.
    cut = cut or store.traces.base(trace)
    if (cut.step or 0) > (first.step or 0):
        result["trimmed"][trace.name] = lookup.count_before(store, trace.n, cut.step)
        if not result["dry_run"]:
            prune.start_at(store, trace, cut)


def _newest_landed(store: Store, worktree: Worktree, trace: Trace, before: int) -> Checkpoint | None:
    """A checkpoint such that all the work up to it had landed by that time."""
    base = store.traces.base(trace)
    committed = last_commit_time(worktree, before)
    if committed is None:
        return None
    # Git counts in whole seconds.
    newest = lookup.last_before(store, trace.n, min(before, committed + 10**9))
    step = newest.step or 0 if newest else 0
    since = [store.checkpoints.origin(base).commit]
    for back in (2**attempt - 1 for attempt in range(_ATTEMPTS if step else 0)):
        if (
            base.step is not None
            and step - back > base.step
            and (cut := lookup.at_step(store, trace.n, step - back))
        ):
            landing = find_landing(store, worktree, base.tree, cut.tree, since)
            if landing and landing.time <= before:
                return cut
    return None


def _remove_folders(repo: Repo) -> None:
    """Remove the folders of traces that no longer exist, and the git objects that only they needed."""
    store = repo.store
    pool, unused_pool = store.folder / "pool", store.folder / "pool.unused"
    remove_folder(unused_pool)
    folders = set(store.folder.glob("traces/[0-9]*"))
    with store.db.transaction():  # no trace is being made meanwhile
        known = {store.trace_folder(trace) for trace in store.traces.all()}
        if pool.exists() and not store.traces.all(OVERLAY, THROWAWAY):
            pool.rename(unused_pool)
    for folder in (*folders - known, unused_pool):
        remove_folder(folder)
    if repo.worktree.common_dir and pool.exists():
        from overtrace.overlayfs.gitdir.trim import trim

        trim(pool, repo.worktree.common_dir, known)
