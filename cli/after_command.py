"""What follows a command that has opened a store: the daily `gc`, and warnings about work at risk."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from overtrace.system import process
from overtrace.system.log import ignoring

from .invocation import Invocation
from .terminal import styled

if TYPE_CHECKING:
    from overtrace.ops.core.repo import Repo

_GC_SECONDS = 86_400
# Commands after which people look at the state of their work.
_REVIEWS = ("list", "status", "mount", "unmount", "run", "accept")


def after_success(cli: Invocation) -> None:
    if cli.command != "gc":
        # On a full or read-only disk the command that has just succeeded must not fail for this.
        with ignoring(OSError):
            _start_gc_if_due(cli.repo)
    if cli.command == "accept":
        from overtrace.ops.run.residents import after_accept

        after_accept(cli.repo)
    if cli.command in _REVIEWS:
        from overtrace.ops.core.open_store import sync_troubles

        for trouble in sync_troubles(cli.repo.store):
            cli.say(styled("yellow", "warning: "), trouble, "; `overtrace sync` says more")
    if cli.command in (*_REVIEWS, "log"):
        warn_of_earlier_stores(cli, only_open=cli.command not in ("list", "log"))


def warn_of_earlier_stores(cli: Invocation, only_open: bool) -> None:
    from overtrace.worktree import registry

    if not registry.earlier(cli.repo.home, cli.repo.worktree):
        return
    from overtrace.ops.upkeep.stores import describe_earlier, earlier_stores

    for store in earlier_stores(cli.repo):
        if store["traces"] or not only_open:
            cli.warn(describe_earlier(store))


def _start_gc_if_due(repo: Repo) -> None:
    """The log's modification time is that of the last `gc`."""
    log = repo.store.folder / "gc.log"
    if not repo.worktree.root.is_dir():  # without git, nothing tells what has landed
        return
    if not log.exists():
        log.touch()
    elif abs(time.time() - log.stat().st_mtime) > _GC_SECONDS:
        log.replace(log.with_name("gc.log.1"))
        process.start("overtrace.cli", ["-C", repo.worktree.root, "gc"], repo.child_environ, log)
