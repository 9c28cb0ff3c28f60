"""What a revision names: an id or its prefix, TRACE, TRACE~N, TRACE@base or TRACE@KEY=VALUE."""

from __future__ import annotations

import re

from overtrace.store.checkpoints import Checkpoint
from overtrace.store.errors import NotFound, Usage
from overtrace.store.traces import WORKTREE, Trace

from . import live
from .repo import Repo


def resolve(repo: Repo, revision: str | None = None) -> Checkpoint:
    """A trace is brought up to date first. Its name may be left out, as in `~2` and `@base`."""
    parts = re.fullmatch(r"(?s)([^~@]*)(?:@(.+?))?(?:~(\d{0,18}))?", revision or "")
    if parts is None:
        raise Usage(
            f"{revision!r} is not a revision", "use an id, TRACE, TRACE~N, TRACE@base or TRACE@KEY=VALUE"
        )
    name, mark, back = parts.groups()
    found = _by_id(repo, name) if name and mark is None else None
    if found is None:
        trace = live.settle(repo, repo.trace(name or None))
        found = repo.store.traces.head(trace) if mark is None else _marked(repo, trace, mark)
    return found if back is None else _earlier(repo, found, int(back or 1))


def _by_id(repo: Repo, prefix: str) -> Checkpoint | None:
    if prefix.lower() == WORKTREE or repo.store.traces.find(prefix):
        return None
    found = [c for c in repo.store.checkpoints.with_prefix(prefix) if repo.confined_to in (None, c.trace)]
    if len(found) > 1:
        ids = [checkpoint.id for checkpoint in found]
        raise Usage(f"{prefix} names several checkpoints", f"use one of: {', '.join(ids)}", candidates=ids)
    if not found and re.fullmatch(r"[0-9a-fA-F]{4,}", prefix):
        raise NotFound(f"no checkpoint or trace matches {prefix}", "`overtrace log TRACE` lists checkpoints")
    return found[0] if found else None


def _marked(repo: Repo, trace: Trace, mark: str) -> Checkpoint:
    if mark == "base":
        return repo.store.traces.base(trace)
    key, equals, value = mark.partition("=")
    if not equals:
        raise Usage(f"@{mark} is neither @base nor @KEY=VALUE", f"for example: {trace.name}@tests=pass")
    found = next(repo.store.checkpoints.line(trace.n, {key: value}), None)
    if found is None:
        raise NotFound(
            f"no checkpoint of {trace.name} has {mark}", f"`overtrace log {trace.name}` shows the annotations"
        )
    return found


def _earlier(repo: Repo, start: Checkpoint, steps: int) -> Checkpoint:
    if steps == 0:
        return start
    found = repo.store.checkpoints.where("trace = ? AND step = ?", start.trace, (start.step or 0) - steps)
    if not found:
        name = repo.store.traces.get(start.trace).name
        raise NotFound(
            f"{name} has no checkpoint {steps} before {start.short_id}", f"`overtrace log {name}` lists them"
        )
    return found[0]
