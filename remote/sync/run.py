"""One sync: read the remote's log, merge it, send what it lacks, and tidy up."""

from __future__ import annotations

import random
import time
from contextlib import suppress

from msgspec.msgpack import encode

from overtrace.remote.errors import ReadOnly, Stale
from overtrace.remote.format import facts
from overtrace.remote.format.records import Facts, decode
from overtrace.store.errors import Refused
from overtrace.store.store import Store
from overtrace.worktree.git import objects
from overtrace.worktree.git.repository import Worktree

from . import stories
from .compaction import compact_if_due
from .local import Clone
from .mirror import Mirror
from .receive import receive
from .report import Report, new_report
from .send import Options, Sender, changed_traces

_ATTEMPTS = 12
_ANCHOR = "anchor"


def sync(store: Store, mirror: Mirror, clone: Clone | None, options: Options) -> Report:
    """Only one may run for a store at a time. Stopping it anywhere leaves both sides sound."""
    report = new_report()
    # `Stale` means that another machine wrote first. A random pause keeps two from colliding again.
    for attempt in range(_ATTEMPTS - 1):
        with suppress(Stale):
            return _attempt(store, mirror, clone, options, report)
        time.sleep(random.uniform(0, 0.01 * 1.6**attempt))
    return _attempt(store, mirror, clone, options, report)


def _attempt(store: Store, mirror: Mirror, clone: Clone | None, options: Options, report: Report) -> Report:
    report.update({"waiting": [], "held": [], "unsent": [], "failed": []})
    mirror.refresh()
    after = mirror.position
    if clone and options.checks_project:
        _check_project(mirror, clone.worktree)
    receive(store, mirror, clone, report)
    stories.receive(store, mirror, report)
    if clone is None or not options.sends:
        # Nothing is sent. This notes the traces that the remote has whole, so that its pruning reaches them.
        changed_traces(store, mirror, Options(worktrees=True))
        return report
    extra = {} if after.number else _project(clone.worktree)
    Sender(store, mirror, options, after, report).run(clone.worktree, extra)
    try:
        compact_if_due(store, mirror, has_sent=mirror.position != after)
    except ReadOnly:
        mirror.set_note("compaction", None)
    return report


def _project(worktree: Worktree) -> dict[str, Facts]:
    """An old commit, which every clone of the project will have."""
    anchor = worktree.ancestor(1000)
    return {facts.PROJECT: {_ANCHOR: encode(anchor)}} if anchor else {}


def _check_project(mirror: Mirror, worktree: Worktree) -> None:
    """Two projects that share a remote by mistake would be given each other's code."""
    theirs, agreed = mirror.fact(facts.PROJECT, _ANCHOR)
    if theirs is None or theirs == agreed:
        return
    anchor = decode(theirs, str, "the project's commit")
    if not objects.exists(worktree, anchor) and worktree.commit():
        is_shallow = worktree.git("rev-parse", "--is-shallow-repository")
        if is_shallow.startswith(b"false"):
            raise Refused(
                f"this remote holds the traces of another project: this clone lacks its commit {anchor[:12]}",
                "add the remote with `--repo NAME` to give this project a place of its own, "
                "or with `--repo default` to share that one",
            )
    mirror.agree(facts.PROJECT, {_ANCHOR: theirs})
