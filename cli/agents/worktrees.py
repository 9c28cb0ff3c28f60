"""Give Claude Code an overlay where it asks for a git worktree."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path

from overtrace import api
from overtrace.agents.hook_events import CREATE_WORKTREE, Event
from overtrace.cli.invocation import Invocation
from overtrace.overlayfs.mount import fusermount, table
from overtrace.store.errors import OvertraceError
from overtrace.store.traces import WORKTREE
from overtrace.worktree.git.repository import Worktree

from . import quick_hook

# The first mount of a large repository reads all of it. The plugin allows these hooks 10 minutes.
_TIMEOUT = 590.0
_WORKTREES = "/.claude/worktrees/"


def handle(cli: Invocation, event: Event) -> object:
    quick_hook.set_timeout(_TIMEOUT)
    return _create(cli, event.worktree) if event.kind == CREATE_WORKTREE else _remove(cli, event.worktree)


def _create(cli: Invocation, wanted: str) -> object:
    """Claude Code takes the last line of stdout for the folder. The same name reopens the same trace."""
    name = re.sub(r"[^\w.+-]+", "-", wanted).lstrip(".+-")[:80] or f"claude-{os.urandom(3).hex()}"
    if cli.socket:
        data: Mapping[str, object] = {"path": str(_git_worktree(Path(cli.folder), name))}
    elif not _can_mount():
        # Printing no folder would fail the agent. A checkout of its own serves as well as git's would have.
        data = cli.call(api.restore, revision=WORKTREE)
    else:
        # A subagent of an agent that is in an overlay itself starts from that agent's work.
        if cli.repo.is_mount and not cli.repo.find_trace(name):
            cli.call(api.fork, revision=cli.repo.trace().name, name=name)
        data = cli.call(api.mount, trace=name)
    cli.write(os.fsencode(str(data["path"])) + b"\n")
    return data


def _git_worktree(folder: Path, name: str) -> Path:
    """A sandbox can mount nothing, so it gets what Claude Code would have made, in the trace's own git."""
    checkout = _checkout_at(folder)
    path = Path(str(checkout.root).partition(_WORKTREES)[0] + _WORKTREES + name)
    branch = f"worktree-{name}"
    if not path.exists():
        start = [branch] if checkout.git("branch", "--list", branch) else ["-b", branch]
        checkout.git("worktree", "add", str(path), *start)
    return path


def _checkout_at(folder: Path) -> Worktree:
    return Worktree.at(next((each for each in (folder, *folder.parents) if (each / ".git").exists()), folder))


def _remove(cli: Invocation, path: str) -> object:
    """Only the folder goes. The trace stays open, to be accepted, discarded or mounted again."""
    if cli.socket:
        # Git refuses if it holds uncommitted work, and its branch stays either way.
        main = _checkout_at(Path(path.partition(_WORKTREES)[0]))
        return main.git("worktree", "remove", "--", path).decode() if _WORKTREES in path else None
    mount = table.around(Path(os.path.realpath(path))) if path else None
    if mount is None:
        return None
    cli.folder = str(mount.path)
    os.chdir(mount.path.anchor)
    # By force, since Claude Code itself may still be standing in it.
    return cli.call(api.unmount, force=True)


def _can_mount() -> bool:
    try:
        fusermount.check()
    except OvertraceError:
        return False
    return True
