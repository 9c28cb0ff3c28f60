"""Sync with remotes."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Sequence
from contextlib import nullcontext
from typing import TypedDict

from overtrace.ops.core import live
from overtrace.ops.core.open_store import TROUBLE
from overtrace.ops.core.repo import Repo
from overtrace.remote.errors import Invalid
from overtrace.remote.remotes import Address, Remotes
from overtrace.remote.sync.report import Report, Status
from overtrace.remote.sync.run import sync as run_sync
from overtrace.remote.sync.send import Options
from overtrace.store.checkpoints import Checkpoint
from overtrace.store.content.times import timestamp
from overtrace.store.errors import NotFound, OvertraceError, Refused, Usage
from overtrace.store.traces import OVERLAY, Trace
from overtrace.system.durable import replace_file

from .scrub import scrub_held
from .sync_errors import shortfall

# Looking through a trace that is held back is costly, so the background does it this seldom.
_RECHECK_SECONDS = 120


class SyncedData(Report):
    name: str


class SyncData(TypedDict):
    remotes: list[SyncedData]


def sync(
    repo: Repo,
    remote: str | None = None,
    allow: Sequence[str] = (),
    scrub: bool = False,
    trace: str | Sequence[str] = (),
) -> SyncData:
    """Send and receive now, with every remote unless one is named.

    All that can move does, before anything that could not is raised. `allow` lets findings of the secret
    check through for good, by id. `scrub` removes credentials from messages, annotations and command lines.
    With `trace`, only those traces are sent. Everything is still received.
    """
    remotes = Remotes(repo.store.folder, repo.environ)
    addresses = remotes.all() if remote is None else [remotes.get(remote)]
    if not addresses:
        raise NotFound("there is no remote", "add one with `overtrace remote add NAME URL`")
    for id in allow:
        if not re.fullmatch("[0-9a-f]{12}", id):
            raise Usage(f"{id} is not the id of a finding", "`overtrace sync` lists them")
    only = [repo.trace(name) for name in ([trace] if isinstance(trace, str) else trace)]
    for each in only or [t for t in repo.store.traces.with_layers() if t.kind == OVERLAY]:
        live.flush(repo, each)
    data: SyncData = {"remotes": []}
    errors = []
    for address in addresses:
        try:
            report = sync_with(repo, address.name, allow, only=only)
            while scrub and scrub_held(repo, report["held"]):
                report = sync_with(repo, address.name, only=only)
            data["remotes"].append({"name": address.name, **report})
        except OvertraceError as error:
            errors.append(error)
    errors += filter(None, (shortfall(each["name"], each) for each in data["remotes"]))
    if errors:
        errors[0].details["remotes"] = data["remotes"]
        raise errors[0]
    return data


def sync_with(
    repo: Repo, name: str, allow: Sequence[str] = (), in_background: bool = False, only: Sequence[Trace] = ()
) -> Report:
    remotes = Remotes(repo.store.folder, repo.environ)
    with remotes.lock():
        address = remotes.get(name)
        if allow:
            address.allowed = sorted({*address.allowed, *allow})
            remotes.save(address)
        options = Options(
            sends=not address.read_only,
            checks_project=not address.is_named,
            allowed=address.allowed,
            recheck_after=_RECHECK_SECONDS if in_background else 0,
            only=[each.uid for each in only],
            worktrees=address.worktree,
        )
        try:
            showing = nullcontext() if in_background else repo.progress(f"Sending to {name}")
            with remotes.mirror(address) as mirror, showing as progress:
                clone = _Clone(repo, moves_mounts=not in_background)
                report = run_sync(repo.store, mirror, clone, options._replace(progress=progress))
        except OvertraceError as error:
            _note(remotes, address, remotes.status(address), error)
            raise
        status = Status(synced=timestamp(time.time_ns()), error=None, held=report["held"])
        _note(remotes, address, status, shortfall(name, report))
        return report


def _note(remotes: Remotes, address: Address, status: Status, error: OvertraceError | None) -> None:
    remotes.set_status(address, status | {"error": error.message if error else None})
    trouble = remotes.folder_of(address) / TROUBLE
    if isinstance(error, Refused | Invalid):
        replace_file(trouble, os.fsencode(error.message))
    elif error is None:
        trouble.unlink(missing_ok=True)


class _Clone:
    def __init__(self, repo: Repo, moves_mounts: bool) -> None:
        self.repo = repo
        self.worktree = repo.worktree
        self.moves_mounts = moves_mounts

    def scan(self) -> None:
        from overtrace.ops.core.snapshots import read_worktree, scan_lock
        from overtrace.worktree.policy.rules import Rules

        with scan_lock(self.repo.store, self.worktree):
            read_worktree(self.repo, Rules(self.worktree))

    def flush(self, trace: Trace) -> None:
        live.flush(self.repo, trace)

    def move(self, head: Checkpoint, tree: bytes) -> Checkpoint:
        return live.move(self.repo, head, tree, "sync", is_received=True)
