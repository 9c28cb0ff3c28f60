"""Capture a real worktree as a checkpoint of its own trace."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import NamedTuple, Protocol

from overtrace.store import units
from overtrace.store.checkpoints import Origin
from overtrace.store.errors import NotFound
from overtrace.store.sqlite.database import BUSY_SECONDS
from overtrace.store.store import Store
from overtrace.store.traces import WORKTREE, Trace, worktree_id
from overtrace.system.log import ignoring
from overtrace.worktree import registry
from overtrace.worktree.git import index_state
from overtrace.worktree.git.index_state import GitState
from overtrace.worktree.git.repository import Worktree
from overtrace.worktree.policy.rules import Rules
from overtrace.worktree.scan import Progress, Scan, scan
from overtrace.worktree.secrets.patterns import is_secret_path

_NO_GIT = GitState("", "", "", [], [])


class Context(Protocol):
    """What a snapshot needs of a `Repo`."""

    store: Store
    home: Path
    progress: Callable[[str], AbstractContextManager[Progress | None]]


class Snapshot(NamedTuple):
    trace: Trace
    scan: Scan
    rules: Rules


def read_worktree(repo: Context, rules: Rules, entering: Callable[[bytes], None] = lambda _: None) -> Scan:
    with repo.progress("Reading the worktree") as progress:
        found = scan(repo.store, rules, progress=progress, entering=entering)
    _remember_secrets(repo.store, rules, found)
    return found


def _remember_secrets(store: Store, rules: Rules, found: Scan) -> None:
    """What was just captured may repeat a value that has left its hidden file by the time of a sync."""
    files = [rules.absolute(path) for path in sorted(found.hidden) if is_secret_path(path)]
    if not files:
        return
    # Reading them takes longer than a small scan, so it is done only when one has changed.
    versions = b""
    for file in files:
        with ignoring(OSError):  # it has gone since the scan
            versions += b"%b %d\n" % (file, os.stat(file).st_ctime_ns)
    seen = store.folder / f"secret-files.{rules.worktree.trace_name}"
    if not seen.exists() or seen.read_bytes() != versions:
        from overtrace.worktree.secrets.scrubber import Scrubber

        Scrubber(store_folder=store.folder).learn_files(files)
        with ignoring(OSError):  # on a full disk they are read again next time
            seen.write_bytes(versions)


def snapshot(repo: Context, worktree: Worktree, cause: str = "edit") -> Snapshot:
    """Scan the worktree, and add a checkpoint if its files, HEAD or the index have changed."""
    rules = Rules(worktree)
    with scan_lock(repo.store, worktree), repo.store.pinned():
        found = read_worktree(repo, rules)
        return Snapshot(record(repo, worktree, found.tree, found.nested, cause), found, rules)


@contextmanager
def scan_lock(store: Store, worktree: Worktree, wait: float = BUSY_SECONDS) -> Iterator[None]:
    """Scans and writes take turns, so that no scan lands on top of a newer one or sees half a write."""
    if not worktree.root.is_dir():
        raise NotFound(
            f"{worktree.root} is gone",
            "if it has moved, run any overtrace command there; if not, see `overtrace stores --help`",
        )
    with store.lock(f"scan.{worktree.trace_name}", wait=wait):
        if worktree.key in store.worktrees.journals():
            from overtrace.worktree.write.journal import recover

            recover(store, worktree)
        yield


def record(repo: Context, worktree: Worktree, tree: bytes, nested: Iterable[bytes], cause: str) -> Trace:
    """Make a scanned tree the newest checkpoint. Call it under the scan's lock and pin."""
    store = repo.store
    trace = store.traces.find(worktree.trace_name)
    head = store.traces.head(trace) if trace else None
    mark = store.worktrees.git_mark(trace) if trace else None
    old_stamp, old_branch = mark or (None, "")
    checkouts = index_state.checkouts(worktree, nested)
    stamp = index_state.stamp(checkouts)
    before = head.attached if head else None
    if trace and head and (stamp, tree) == (old_stamp, head.tree) and store.checkpoints.origin(head).time:
        return trace
    attached = before if stamp == old_stamp else index_state.capture(store, checkouts, before)
    state = _outermost(store, attached)
    with store.db.transaction():
        if not trace or not head:
            trace = _create(repo, worktree, tree, attached, state)
        elif (tree, attached) != (head.tree, before):
            has_switched = state.branch not in ("", old_branch)
            if has_switched:
                units.start_automatic(store, trace, state.branch)
            # What a checkout changes is nobody's work, so the branch's unit begins after it.
            is_checkout = has_switched and state.commit != _outermost(store, before).commit
            cause = "git" if cause == "edit" and (is_checkout or tree == head.tree) else cause
            present = units.recording(store, trace)
            if is_checkout and present and present.is_automatic:
                new = store.traces.append(trace, tree, cause, attached=attached)
            else:
                new = units.append(store, trace, tree, cause, attached)
            head = new
        store.checkpoints.set_origin(head or store.traces.head(trace), origin_of(store, worktree, state))
        store.worktrees.set_git_mark(trace, stamp, state.branch or old_branch)
    return store.traces.get(trace.n)


def _create(repo: Context, worktree: Worktree, tree: bytes, attached: bytes | None, state: GitState) -> Trace:
    """The history of a folder that `restore` made begins at the checkpoint that it was made from."""
    store = repo.store
    origin = next(iter(store.checkpoints.with_prefix(registry.origin(repo.home, worktree))), None)
    trace = store.traces.create(
        *(worktree.trace_name, origin.tree if origin else tree, worktree.key),
        kind=WORKTREE,
        parent=origin,
        origin=origin_of(store, worktree, state),
        attached=attached,
    )
    if origin and origin.tree != tree:
        store.traces.append(trace, tree, "edit", attached=attached)
    return store.traces.get(trace.n)


def origin_of(store: Store, worktree: Worktree, state: GitState | None = None) -> Origin:
    """For files that have just been read from the worktree. Without `state`, git is asked for its HEAD."""
    head = {"git.commit": state.commit, "git.branch": state.branch} if state else worktree.head()
    place = worktree_id(store.db, worktree.key)
    return Origin(head.get("git.commit", ""), head.get("git.branch", ""), place, time.time_ns())


def _outermost(store: Store, attached: bytes | None) -> GitState:
    states = index_state.load(store, attached)
    if not states or states[0].path:
        return _NO_GIT
    # A branch's name is any bytes, and the database holds text.
    return states[0]._replace(branch=states[0].branch.encode(errors="replace").decode())
