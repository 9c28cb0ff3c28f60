"""Close the open traces whose work has reached the main branch."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TypedDict

from overtrace.ops.core.repo import Repo
from overtrace.store.errors import OvertraceError
from overtrace.store.traces import OPEN, OVERLAY, Trace
from overtrace.system import log

# In the store's folder. It only saves time.
_CACHE = "landing.json"


class _Checked(TypedDict):
    # The main branch's refs with their commits, and the times of the files that hold them.
    tips: dict[str, str]
    stamp: list[int]
    # By trace, the head that had not landed there.
    heads: dict[str, int]


def close_landed(repo: Repo, only: Trace | None = None) -> None:
    """It starts no git process unless a ref or a trace has moved since the last call."""
    store, common = repo.store, repo.worktree.common_dir
    traces = [only] if only else store.traces.open_overlays()
    traces = [
        each for each in traces if (each.state, each.kind) == (OPEN, OVERLAY) and each.head != each.base
    ]
    if common is None or not traces or repo.confined_to is not None:
        return
    checked = _read(store.folder / _CACHE)
    is_current = checked["stamp"] == _stamp(common, checked["tips"])
    if is_current and all(checked["heads"].get(each.uid) == each.head for each in traces):
        return
    try:
        _check(repo, common, traces, checked, is_current)
    except OvertraceError as error:  # then they stay open
        log.warning("cannot tell what has landed: %s", error.message)


def _check(repo: Repo, common: Path, traces: list[Trace], checked: _Checked, is_current: bool) -> None:
    from overtrace.system.durable import replace_file
    from overtrace.worktree.git.main_branch import main_branches

    store = repo.store
    if not is_current:
        stamp, tips = _stamp(common, checked["tips"]), main_branches(repo.worktree)
        checked = {"tips": tips, "stamp": stamp, "heads": checked["heads"] if tips == checked["tips"] else {}}
    tips_now = set(checked["tips"].values())
    waiting = [each for each in traces if checked["heads"].get(each.uid) != each.head]
    # Nothing can have landed on a branch that is where the trace began.
    candidates = [
        each for each in waiting if tips_now - {store.checkpoints.origin(store.traces.base(each)).commit}
    ]
    if candidates:
        from .unlanded import close_if_landed

        # The user may save such a branch without moving the main one, so these are looked at again.
        kept = close_if_landed(repo, candidates, sorted(tips_now))
        waiting = [each for each in waiting if each not in kept]
    still_open = {each.uid for each in store.traces.all(state=OPEN)}
    heads = checked["heads"] | {each.uid: each.head for each in waiting}
    checked["heads"] = {uid: head for uid, head in heads.items() if uid in still_open}
    try:
        replace_file(store.folder / _CACHE, json.dumps(checked).encode())
    except OSError as error:
        log.debug("%s is not saved: %s", _CACHE, error)


def _read(file: Path) -> _Checked:
    try:
        checked: _Checked = json.loads(file.read_bytes())
    except (FileNotFoundError, ValueError):
        return {"tips": {}, "stamp": [], "heads": {}}
    return checked


def _stamp(common: Path, refs: Iterable[str]) -> list[int]:
    """Git replaces a ref's file, which gives it another inode. A new ref changes its folder's time."""
    names = ["packed-refs", "reftable/tables.list", "refs/heads", "refs/remotes", *refs]
    found = []
    for path in (*(common / name for name in names), *sorted(common.glob("refs/remotes/*"))):
        status = path.stat() if os.path.exists(path) else None
        found += [status.st_ino, status.st_mtime_ns] if status else [0, 0]
    return found
