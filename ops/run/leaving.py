"""What a worker does with a mount after its last run: hide it at once, then keep it idle or unmount it."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from overtrace.ops.core import packages
from overtrace.ops.core.repo import Repo
from overtrace.overlayfs.mount import client, idle, links, table
from overtrace.overlayfs.mount.users import users
from overtrace.store.content.objects import object_id
from overtrace.store.errors import OvertraceError
from overtrace.store.sqlite.database import Busy
from overtrace.store.traces import OPEN, OVERLAY, Trace
from overtrace.system import ipc, log, resident
from overtrace.system.settings import REPOSITORY_FILE
from overtrace.worktree.dependencies.baseline import Baseline
from overtrace.worktree.git.index_state import identity
from overtrace.worktree.policy.rules import ALLOW_FILES
from overtrace.worktree.secrets.patterns import is_secret_path

from . import residents

# The command prints its summary and exits first.
_AFTER_SECONDS = 0.02


class Keeping(NamedTuple):
    # From `view_of`, as of when the mount began or was resumed.
    view: str
    is_favoured: bool


def view_of(repo: Repo, trace: Trace, hidden: list[str], dependencies: list[str]) -> str:
    """Changes with whatever would make a new mount of the trace show other dependencies than this one."""
    root = repo.worktree_of(trace).root
    ruling: Iterable[str] = (
        REPOSITORY_FILE,
        *ALLOW_FILES,
        *(p for p in hidden if is_secret_path(os.fsencode(p))),
    )
    baseline = Baseline.read(repo.store.trace_folder(trace))
    facts = (
        residents.need_of(repo),
        hidden,
        dependencies,
        baseline,
        [identity(root / each) for each in ruling],
    )
    return object_id(ascii(facts).encode()).hex()


def leave(repo: Repo, trace: Trace, pid: int, keeping: Keeping | None, mounting: ExitStack) -> bool:
    """False for a mount that cannot be hidden. A thread does the rest, and takes the locks over.

    Commands that need the layer wait for its lock meanwhile.
    """
    found = table.of_trace(repo.store.folder.name, trace.n)
    if len(found) != 1 or not links.is_spares(found[0].path) or not (link := found[0].shown_at):
        return False
    try:
        mounting.enter_context(client.users_lock(repo.store, trace, shared=False))
    except Busy:  # another run is using it
        return True
    trace, folder = repo.store.traces.get(trace.n), repo.store.trace_folder(trace)
    keeping = keeping if (trace.kind, trace.state) == (OVERLAY, OPEN) else None
    socket = (folder / client.SOCKET).replace(folder / idle.LEAVING)
    links.hide(found[0].path)
    locks = mounting.pop_all()

    def finish() -> None:
        try:
            with locks:
                ipc.call(socket, "stop_warming", {})
                if keeping and not users(found[0]) and _make_room(repo.home, pid, keeping):
                    assert resident.parent
                    idle.Idle(pid, str(folder / idle.SOCKET), keeping.is_favoured).register(repo.home)
                    ipc.call(socket, "become_idle", {"owner": resident.parent[0], "view": keeping.view})
                elif client.detach(found[0], force=False):
                    ipc.notify(socket, "stop")
                else:
                    links.show(found[0].path, link)
                    socket.replace(folder / client.SOCKET)
        except (OSError, OvertraceError, ipc.NotListening, ipc.NoReply) as error:
            log.debug("the daemon of %s is left to unmount it: %r", trace.name, error)

    threading.Timer(_AFTER_SECONDS, finish).start()
    packages.release_soon(repo, trace)
    return True


def _make_room(home: Path, pid: int, keeping: Keeping) -> bool:
    size, spare = idle.memory_of(pid), residents.ask_spare(home, "size") or 0
    if size > idle.MEMORY or (size + spare > idle.MEMORY and not keeping.is_favoured):
        return False
    if size + spare > idle.MEMORY:
        residents.spare_service(home).stop()
    if other := idle.Idle.find(home):
        other.end()
    return True
