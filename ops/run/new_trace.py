"""Start a trace from the worktree, or get an existing one ready to be mounted."""

from __future__ import annotations

import marshal
import random
import time
from collections.abc import Callable

from overtrace.ops.core import packages
from overtrace.ops.core.repo import Repo
from overtrace.ops.core.snapshots import origin_of, read_worktree
from overtrace.ops.git.folders import prepare_git
from overtrace.overlayfs.gitdir import hooks
from overtrace.overlayfs.layer.tables import start_layer
from overtrace.overlayfs.mount import client
from overtrace.store.content.promises import make_whole
from overtrace.store.errors import OvertraceError, Refused, Usage
from overtrace.store.gc import prune
from overtrace.store.traces import DISCARDED, OVERLAY, THROWAWAY, WORKTREE, Trace
from overtrace.system.disk import remove_folder
from overtrace.system.log import ignoring
from overtrace.worktree.policy.rules import Rules
from overtrace.worktree.scan import Scan

_COLOURS = "amber blue coral gold green grey ivory jade lilac olive pearl plum red rust sage teal"
_ANIMALS = "crane deer finch fox hare heron lark lynx mole moth newt otter owl seal swift wren"
# A received trace that lacks no more than this gets it when it is mounted, so that work can go on offline.
_FETCHED_UNASKED = 4 << 20
# In a trace's folder, and how long it stands in for a new scan.
_LEFT_SCAN, _LEFT_SCAN_SECONDS = "scan", 30


def unused_name(repo: Repo) -> str:
    name = f"{random.choice(_COLOURS.split())}-{random.choice(_ANIMALS.split())}"
    while repo.store.traces.find(name):
        name += str(random.randrange(10))
    return name


def find_mountable(repo: Repo, name: str) -> Trace | None:
    """The trace with this name, or None if the name is free."""
    trace = repo.find_trace(name)
    if (trace.kind not in (OVERLAY, THROWAWAY)) if trace else name.lower().partition(".")[0] == WORKTREE:
        raise Usage(
            f"{name} names the history of a real folder, which cannot be mounted",
            f"choose another name, or mount a copy of it: overtrace fork {name} NAME",
        )
    if trace and trace.state == DISCARDED:
        raise Refused(
            f"{name} was discarded", f"bring it back with `overtrace undo {name}`, or use another name"
        )
    return trace


def prepare(
    repo: Repo,
    name: str,
    from_ref: str | None = None,
    *,
    kind: str = OVERLAY,
    entering: Callable[[bytes], None] = lambda _: None,
    on_scan: Callable[[Scan, Rules], None] = lambda *_: None,
) -> tuple[Trace, Scan, list[str]]:
    """The trace, with its layer and its private git folders, and the worktree as it is now.

    With `from_ref` it is a new one from that git ref, and the last value lists the lock files that differ.
    """
    store = repo.store
    trace = find_mountable(repo, name)
    worktree = repo.worktree_of(trace) if trace else repo.worktree
    lock_files: list[str] = []
    is_new = trace is None
    had_layer = trace is not None and client.has_layer(store, trace)
    with store.pinned():
        rules = Rules(worktree)
        # A scan reads the settings only if it meets an untracked file. Say now what is wrong with them.
        _ = rules.allowed
        scan = (trace and _left_scan(repo, trace)) or read_worktree(repo, rules, entering)
        on_scan(scan, rules)
        if from_ref is not None:
            from overtrace.ops.git.from_ref import check_start, start_from

            trace, lock_files = start_from(repo, name, check_start(repo, name, from_ref), scan)
        origin = None if trace else origin_of(store, worktree)
        with store.db.transaction():
            trace = trace or store.traces.create(name, scan.tree, worktree.key, kind=kind, origin=origin)
            # A fork starts from the worktree's files too, so that those it shares keep their real times.
            start_layer(store, trace, scan.tree, scan.times)
    packages.hold_still(repo, trace, scan, had_layer)
    prepare_git(repo, trace, scan.nested)
    if is_new:
        hooks.allow_outside(store.trace_folder(trace))
    elif store.checkpoints.was_received(store.traces.head(trace)):
        hooks.forbid_outside(store.trace_folder(trace))
    with ignoring(OvertraceError):  # the first write tries again
        make_whole(store, trace, most=_FETCHED_UNASKED)
    return trace, scan, lock_files


def start_again(repo: Repo, trace: Trace, scan: Scan) -> Trace:
    """Give a spare the base, the layer and the git folders that a new trace would get from this scan."""
    store, origin = repo.store, origin_of(repo.store, repo.worktree)
    with store.db.transaction():
        prune.empty_trace(store, trace)
        trace = store.traces.begin(trace.n, scan.tree, origin=origin)
        start_layer(store, trace, scan.tree, scan.times)
    remove_folder(store.trace_folder(trace) / "git")
    prepare_git(repo, trace, scan.nested)
    hooks.allow_outside(store.trace_folder(trace))
    return trace


def leave_scan(repo: Repo, trace: Trace, scan: Scan) -> None:
    """For a new trace that another process is about to mount, and need not scan for again."""
    (repo.store.trace_folder(trace) / _LEFT_SCAN).write_bytes(marshal.dumps(scan._asdict()))


def _left_scan(repo: Repo, trace: Trace) -> Scan | None:
    file = repo.store.trace_folder(trace) / _LEFT_SCAN
    if not file.exists():
        return None
    content = file.read_bytes()
    file.unlink()
    with ignoring(EOFError, ValueError, TypeError):  # its writer was killed
        scan = Scan(**marshal.loads(content))
        return scan if 0 < time.time_ns() - scan.started < _LEFT_SCAN_SECONDS * 10**9 else None
    return None
