"""Hold a trace's dependencies still from its start to its close, and free them then."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from overtrace.overlayfs.mount import client
from overtrace.store.sqlite.database import Busy
from overtrace.store.traces import OPEN, Trace
from overtrace.system import process
from overtrace.worktree.dependencies import losses
from overtrace.worktree.dependencies.baseline import Baseline
from overtrace.worktree.dependencies.manifest import Manifest
from overtrace.worktree.dependencies.pool import Pool

from . import live
from .repo import Repo

if TYPE_CHECKING:
    from overtrace.worktree.dependencies.listing import Lister
    from overtrace.worktree.scan import Scan
    from overtrace.worktree.secrets.scrubber import Scrubber

# With no more entries or bytes, or no larger a manifest, the work costs less than starting a process for it.
_FEW_ENTRIES, _FEW_BYTES, _SMALL_MANIFEST = 200, 8 << 20, 32 << 10
_LOCK = "packages"
# A background process can wait for another that is working through a large environment.
_LOCK_SECONDS = 600
# How long a command waits for packages to be kept, and the size of a manifest that takes longer than that.
_KEEPING_SECONDS, _LARGE_MANIFEST = 1.0, 1 << 20


def hold_still(repo: Repo, trace: Trace, scan: Scan, had_layer: bool) -> None:
    """Call it before each mount, with a new scan. A trace that has a baseline keeps it."""
    folder = repo.store.trace_folder(trace)
    baseline = Baseline.read(folder)
    base_time = _base_time(repo, trace)
    if baseline is None:
        # Output belongs to the worktree's sources. An older layer may hold edits that it would hide.
        is_own_output = not had_layer and repo.store.traces.base(trace).tree == scan.tree
        output_time = scan.started if is_own_output else 0
        baseline = _begin(
            folder, scan, Baseline(output_time=output_time, began=scan.started, base_time=base_time)
        )
    elif baseline.is_released:
        baseline = _begin(folder, scan, baseline)
    else:
        baseline = follow_base(repo, trace) or baseline
    if baseline.output_time and base_time < baseline.base_time:  # the trace began with newer sources
        (baseline := baseline._replace(output_time=0)).write(folder)
        live.refresh_dependencies(repo, trace)
    _keep_soon(repo, trace, baseline)


def not_freed(repo: Repo, trace: Trace | None) -> AbstractContextManager[object]:
    """Put it around mounting or forking. Until that is done, a closed trace's packages look unused."""
    is_closed = trace and trace.state != OPEN
    return repo.store.lock(_LOCK, shared=True, wait=_LOCK_SECONDS) if is_closed else nullcontext()


def wait_until_kept(repo: Repo, trace: Trace) -> None:
    """For a command that returns to a script whose next line may be `rm -r node_modules`.

    The trace is already in use by then. Nobody waits for an environment that is known to be large.
    """
    baseline, pool = Baseline.read(repo.store.trace_folder(trace)), Pool(repo.store.folder)
    if not baseline or not baseline.manifest:
        return
    deadline = time.monotonic() + _KEEPING_SECONDS
    while not pool.done_marker(baseline.manifest).exists() and time.monotonic() < deadline:
        if pool.has_manifest_over(_LARGE_MANIFEST):
            return
        time.sleep(0.005)


def renew(repo: Repo, trace: Trace, scan: Scan) -> None:
    """The trace has pulled this scan, and now gets the dependencies that go with it."""
    folder = repo.store.trace_folder(trace)
    if old := Baseline.read(folder):
        now = _base_time(repo, trace)
        new = old._replace(output_time=scan.started, base_time=now)
        pulled = old.replaced_by(new, {now}, _base_times(repo, trace))
        _keep_soon(repo, trace, _begin(folder, scan, pulled))
        wait_until_kept(repo, trace)


def follow_base(repo: Repo, trace: Trace) -> Baseline | None:
    """If the trace has gone back to a base that had other dependencies, give it those again."""
    folder = repo.store.trace_folder(trace)
    if not (old := Baseline.read(folder)) or not old.others:
        return None
    now = _base_time(repo, trace)
    for times, other in old.others:
        if now in times:
            (baseline := old.replaced_by(other, set(times), _base_times(repo, trace))).write(folder)
            live.refresh_dependencies(repo, trace)
            return baseline
    return None


def lost(repo: Repo, trace: Trace, checks_files: bool) -> list[str]:
    """What the trace had at its start, and has no more because the worktree changed it."""
    folder, pool = repo.store.trace_folder(trace), Pool(repo.store.folder)
    baseline = Baseline.read(folder)
    if not baseline or not baseline.manifest:
        return []
    paths = losses.noted_losses(pool, baseline.manifest, folder)
    if checks_files:
        paths += losses.find_losses(pool, baseline.manifest, repo.worktree_of(trace).root)
    return losses.package_names(paths)


def release_soon(repo: Repo, trace: Trace) -> None:
    """Free the packages of a trace that may just have been closed or unmounted."""
    baseline = Baseline.read(repo.store.trace_folder(trace))
    if baseline and baseline.manifests and not _is_in_use(repo, trace):
        free_soon(repo, trace)


def free_soon(repo: Repo, trace: Trace) -> None:
    manifests = Pool(repo.store.folder).folder / "manifests"
    if not manifests.exists():
        return
    with suppress(Busy, FileNotFoundError):  # another process is at work there
        if sum(file.stat().st_size for file in manifests.iterdir()) <= _SMALL_MANIFEST:
            free_unused(repo, wait=0)
            return
    _start(repo, trace, "free")


def keep_all(repo: Repo, trace: Trace, once_kept: Callable[[], object] = lambda: None) -> None:
    from overtrace.worktree.dependencies.keeping import keep, take_checksums

    with repo.store.lock(_LOCK, shared=True, wait=_LOCK_SECONDS):
        baseline = Baseline.read(repo.store.trace_folder(trace))
        if baseline and baseline.manifest and not baseline.is_released:
            keep(lister := _lister(repo, trace, baseline))
            once_kept()
            take_checksums(lister.pool, baseline.manifest)


def free_unused(repo: Repo, wait: float = _LOCK_SECONDS) -> None:
    """Remove what no open or mounted trace has, or can go back to."""
    store, pool = repo.store, Pool(repo.store.folder)
    if not pool.folder.exists():
        return
    with store.lock(_LOCK, wait=wait):
        found = {
            t: baseline for t in store.traces.all() if (baseline := Baseline.read(store.trace_folder(t)))
        }
        used = {name for trace, each in found.items() if _is_in_use(repo, trace) for name in each.manifests}
        for trace, baseline in found.items():
            if baseline.manifest and baseline.manifest not in used:
                released = baseline._replace(tops=(), manifest="", is_released=True, others=())
                released.write(store.trace_folder(trace))
            elif not baseline.manifests <= used:
                baseline._replace(others=()).write(store.trace_folder(trace))
        manifests = filter(None, (Manifest.read(pool.manifest_file(name)) for name in used))
        files = {name for each in manifests for _, entry in each.files() for name in pool.names(entry)}
        pool.create()
        pool.remove_all_but(used, files)


def _is_in_use(repo: Repo, trace: Trace) -> bool:
    is_open = (now := repo.store.traces.with_number(trace.n)) is not None and now.state == OPEN
    return is_open or client.is_served(repo.store, trace)


def _base_time(repo: Repo, trace: Trace) -> int:
    traces = repo.store.traces
    return repo.store.checkpoints.origin(traces.base(traces.get(trace.n))).time


def _base_times(repo: Repo, trace: Trace) -> set[int]:
    """The origin time of each base that the trace has had."""
    traces = repo.store.traces
    return {repo.store.checkpoints.origin(each).time for each in traces.bases(traces.get(trace.n))}


def _begin(folder: Path, scan: Scan, rest: Baseline) -> Baseline:
    """Take the scan's packages."""
    tops = tuple(map(os.fsdecode, scan.to_keep))
    manifest = os.urandom(8).hex() if tops else ""
    baseline = rest._replace(packages_time=scan.started, tops=tops, manifest=manifest, is_released=False)
    baseline.write(folder)
    return baseline


def _keep_soon(repo: Repo, trace: Trace, baseline: Baseline) -> None:
    pool, name = Pool(repo.store.folder), baseline.manifest
    if not name or pool.checksums(name).file.exists():
        return
    # With a manifest, another process is at it, or was killed.
    is_quick = not pool.manifest_file(name).exists() and not pool.has_manifest_over(_SMALL_MANIFEST)
    if not (is_quick and _keep_few(repo, _lister(repo, trace, baseline))):
        _start(repo, trace, "keep")


def _keep_few(repo: Repo, lister: Lister) -> bool:
    """False if there is too much to keep while a command waits."""
    from overtrace.worktree.dependencies.keeping import keep, list_all, take_checksums

    if not (found := list_all(lister, _FEW_ENTRIES)):
        return False
    with repo.store.lock(_LOCK, shared=True, wait=_LOCK_SECONDS):
        keep(lister, found)
        return take_checksums(lister.pool, lister.baseline.manifest, _FEW_BYTES)


def _start(repo: Repo, trace: Trace, job: str) -> None:
    arguments = [job, str(repo.worktree_of(trace).root), str(trace.n)]
    output = repo.store.folder / "packages.log"
    process.start("overtrace.daemons.packages", arguments, repo.child_environ, output)


def _lister(repo: Repo, trace: Trace, baseline: Baseline) -> Lister:
    from overtrace.worktree.dependencies.listing import Lister
    from overtrace.worktree.policy.rules import Rules

    worktree, folder = repo.worktree_of(trace), repo.store.folder

    @cache
    def scrubber() -> Scrubber:
        from overtrace.worktree.secrets.scrubber import Scrubber

        return Scrubber.for_worktree(worktree, repo.environ, folder)

    return Lister(Rules(worktree, folder).ignore_broken_settings(), baseline, Pool(folder), scrubber)
