"""Mount and unmount traces."""

from __future__ import annotations

import json
import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from overtrace.ops.core import packages
from overtrace.ops.core.repo import Repo
from overtrace.ops.stories import queue
from overtrace.overlayfs.mount import client, fusermount, idle, links, table
from overtrace.store.errors import OvertraceError, Refused
from overtrace.store.sqlite.database import BUSY_SECONDS, Busy
from overtrace.store.traces import OVERLAY, Trace, check_name
from overtrace.system import caller, ipc, log, process, resident
from overtrace.system.log import ignoring
from overtrace.worktree.scan import Scan

from . import residents
from .leaving import Keeping, leave, view_of

# A shorter run has ended before the sidecar would have anything to do, and need not share the cores with it.
_SIDECAR_AFTER_SECONDS = 2


class SpareWanted(NamedTuple):
    # By the monotonic clock. What the worktree held at any time since then will do.
    since: float
    with_network: bool


class MountData(TypedDict):
    trace: str
    path: str
    # The daemon's.
    pid: int
    # What the worktree has and the mount does not show. A folder ends with a slash.
    hidden: list[str]
    unreadable: list[str]
    # What the mount shows from the worktree, and no checkpoint holds.
    dependencies: list[str]
    # Set where an environment outside the worktree has an editable install of it. Imports in the mount need
    # this as `PYTHONPATH`, or they find the worktree's sources.
    python_path: str | None
    # Those that differ between `from_ref` and the worktree, whose packages the trace has.
    lock_files: list[str]
    # Relative paths to other projects that lead nowhere from the mount, and where they should lead.
    missing_siblings: dict[str, str]


class UnmountData(TypedDict):
    trace: str
    # None if it was not mounted.
    path: str | None


def mount(
    repo: Repo,
    trace: str | None = None,
    at: str | None = None,
    allow_other: bool = False,
    from_ref: str | None = None,
) -> MountData:
    """Start or reopen a trace as a folder, and return when that is usable.

    With `from_ref`, a new trace starts from that git ref, without the worktree's uncommitted work.
    """
    name = _name(repo, trace)
    with client.mounting_lock(repo.store, name):
        data = _mount(repo, name, at, allow_other, from_ref, keep=True)
    packages.wait_until_kept(repo, repo.trace(name))
    root = repo.worktree_of(repo.trace(name)).root
    data["missing_siblings"] = _link_siblings(repo, root, Path(data["path"]))
    _attend(repo, repo.trace(name), data["pid"])
    return data


@contextmanager
def mounted(
    repo: Repo,
    trace: str | None = None,
    from_ref: str | None = None,
    spare: SpareWanted | None = None,
    before_mounting: Callable[[], None] = lambda: None,
) -> Iterator[MountData]:
    """Have a trace mounted for a while. The last to leave unmounts it, unless `mount` started it.

    `before_mounting` is called unless the spare has become the trace.
    """
    name = _name(repo, trace)
    with ExitStack() as using:
        with client.mounting_lock(repo.store, name):
            data, was_known = None, repo.find_trace(name) is not None
            is_hideable = bool(spare and caller.remote and from_ref is None)
            if spare and is_hideable and not was_known:
                data = _take_spare(repo, name, spare)
            is_first = data is not None or not (was_known and client.is_served(repo.store, repo.trace(name)))
            if not data:
                before_mounting()
                data = _resume(repo, name) if is_hideable and was_known else None
                data = data or _mount(repo, name, None, False, from_ref, keep=False, is_hideable=is_hideable)
            found = repo.trace(name)
            keeping = None
            if is_hideable and is_first:
                keeping = Keeping(view_of(repo, found, data["hidden"], data["dependencies"]), was_known)
            using.enter_context(client.users_lock(repo.store, found, shared=True))
        # A worker's mount can outlast the run, and the story is due when the run ends.
        attend = partial(_attend, repo, found, os.getpid() if caller.remote else data["pid"])
        attending = threading.Timer(_SIDECAR_AFTER_SECONDS, attend)
        attending.start()
        try:
            yield data
        finally:
            attending.cancel()
            attending.join()
            attend()
            with ExitStack() as mounting, suppress(Refused):
                mounting.enter_context(client.mounting_lock(repo.store, name))
                using.close()
                daemon = client.tell_daemon(repo.store, found, "describe")
                if daemon and daemon["is_kept"]:  # what a sandbox has installed names the worktree
                    client.tell_daemon(repo.store, found, "use_here")
                elif not (daemon and caller.remote and leave(repo, found, daemon["pid"], keeping, mounting)):
                    _unmount(repo, found, force=False)


def mount_spare(repo: Repo, trace: Trace, path: Path) -> None:
    """It is unmounted when this process ends, unless a trace has taken it over."""
    _order_mount(repo, _start_daemon(repo), trace, path, False, False, os.getpid())


def unmount(repo: Repo, trace: str | None = None, force: bool = False) -> UnmountData:
    """Remove a trace's folder and keep the trace. With `force`, programs that still use it get errors."""
    found = repo.trace(trace)
    with client.mounting_lock(repo.store, found.name):
        path = _unmount(repo, found, force)
    return {"trace": found.name, "path": str(path) if path else None}


def _name(repo: Repo, given: str | None) -> str:
    from .new_trace import unused_name

    name = unused_name(repo) if given is None else given
    check_name(name)
    return name


def _mount(
    repo: Repo,
    name: str,
    at: str | None,
    allow_other: bool,
    from_ref: str | None,
    keep: bool,
    is_hideable: bool = False,
) -> MountData:
    fusermount.check()
    trace = repo.find_trace(name)
    wanted = Path(os.path.realpath(repo.cwd / at)) if at else None
    running = client.tell_daemon(repo.store, trace, "describe", keep=keep) if trace else None
    if running and wanted and wanted != Path(running["path"]):
        raise Refused(f"{name} is mounted at {running['path']}", f"first run: overtrace unmount {name}")
    with ExitStack() as stack:
        # Started first, so that its imports run beside the scan.
        starting = None if running else stack.enter_context(_start_daemon(repo))
        from .new_trace import find_mountable, prepare

        find_mountable(repo, name)
        stale = _clear_stale(repo, trace) if trace and not running else None
        path = Path(running["path"]) if running else wanted or stale or _default_path(repo, name)
        if not running:
            _check_mountpoint(repo, path)
        stack.enter_context(packages.not_freed(repo, trace))
        trace, scan, lock_files = prepare(repo, name, from_ref)
        if starting:
            place = _behind_link(repo, path) if is_hideable and not stale else path
            if place != path:
                stack.callback(links.remove_mountpoint, place)
            _order_mount(repo, starting, trace, place, allow_other, keep)
    daemon = client.tell_daemon(repo.store, trace, "describe")
    if daemon is None:
        output = repo.store.trace_folder(trace) / "daemon.log"
        raise OvertraceError(f"the daemon of {trace.name} ended as it started", f"see {output}")
    return describe(repo, trace, daemon, scan, lock_files)


def _take_spare(repo: Repo, name: str, wanted: SpareWanted) -> MountData | None:
    from .new_trace import find_mountable

    path = _default_path(repo, name)
    if not resident.parent or find_mountable(repo, name) or os.path.lexists(path):
        return None
    data: MountData | None = residents.ask_spare(
        repo.home, "give", need=residents.need_of(repo), name=name, link=str(path), **wanted._asdict()
    )
    return data


def _behind_link(repo: Repo, path: Path) -> Path:
    """A mountpoint that can be hidden later, with a symlink in place of this empty folder."""
    try:
        place = links.new_mountpoint(repo.environ)
    except (OSError, OvertraceError) as error:
        log.debug("this mount will not stay warm: %r", error)
        return path
    path.rmdir()
    links.show(place, path)
    return place


def _resume(repo: Repo, name: str) -> MountData | None:
    """Use the trace's idle mount again, if it has one that shows what a new one would."""
    from .new_trace import leave_scan, prepare

    socket, link = repo.store.trace_folder(repo.trace(name)) / idle.SOCKET, _default_path(repo, name)
    if not socket.exists() or os.path.lexists(link):
        return None
    trace, scan, _ = prepare(repo, name)
    data = describe(repo, trace, {"path": str(link), "pid": 0}, scan, [])
    view = view_of(repo, trace, data["hidden"], data["dependencies"])
    with suppress(ipc.NotListening, ipc.NoReply, ipc.OtherVersion):
        if daemon := ipc.call(socket, "resume", {"view": view, "link": str(link)}):
            return {**data, "pid": daemon["pid"]}
    leave_scan(repo, trace, scan)
    return None


def _attend(repo: Repo, trace: Trace, pid: int) -> None:
    if trace.kind == OVERLAY:
        queue.attend(repo, pid, trace)


def describe(repo: Repo, trace: Trace, daemon: Any, scan: Scan, lock_files: list[str]) -> MountData:
    from overtrace.worktree.dependencies.editable import outside_editable

    editable = outside_editable(repo.worktree_of(trace).root, repo.environ)
    return {
        "trace": trace.name,
        "path": daemon["path"],
        "pid": daemon["pid"],
        "hidden": sorted(map(os.fsdecode, scan.hidden)),
        "unreadable": sorted(map(os.fsdecode, scan.unreadable)),
        "dependencies": sorted(map(os.fsdecode, scan.visible)),
        "python_path": editable.python_path(Path(daemon["path"])) if editable else None,
        "lock_files": lock_files,
        "missing_siblings": {},
    }


def _default_path(repo: Repo, name: str) -> Path:
    # No spaces, which a script's first line cannot hold.
    project = re.sub(r"[^\w.-]", "-", repo.worktree.root.name)[:40]
    path = repo.home / "mounts" / f"{project}-{repo.store.folder.name[:6]}" / name
    return path.with_name(f"{name}~") if _is_sibling(path) else path


def _is_sibling(path: Path) -> bool:
    """See `_link_siblings`."""
    return path.is_symlink() and not links.is_spares(path.readlink())


def _link_siblings(repo: Repo, root: Path, mount: Path) -> dict[str, str]:
    """Make `../shared` lead from the mount to where it leads from the worktree. Returns what is missing."""
    from overtrace.worktree.dependencies.siblings import siblings

    missing = {}
    for sibling in siblings(root):
        relative = Path(os.path.relpath(sibling, root))
        if mount.is_relative_to(repo.home / "mounts") and relative.parts.count("..") == 1:
            with suppress(FileExistsError):
                (mount.resolve().parent / relative.parts[1]).symlink_to(root.parent / relative.parts[1])
        if os.path.realpath(mount / relative) != os.path.realpath(sibling):
            missing[str(relative)] = str(sibling)
    return missing


def _check_mountpoint(repo: Repo, path: Path) -> None:
    if path.is_symlink() and links.is_spares(path.readlink()):  # a crash has left it
        path.unlink()
    roots = repo.store.worktrees.roots().values()
    elsewhere = "choose a folder elsewhere, or leave out --at"
    if any(path.is_relative_to(root) for root in (*roots, repo.home / "stores")):
        raise Refused(f"{path} is inside the repository or its store", elsewhere)
    if table.around(path) or os.path.ismount(path):
        raise Refused(f"{path} is in use by another mount", elsewhere)
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise Refused(f"{path} is not an empty folder", f"empty it, or {elsewhere}")
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OvertraceError(f"cannot create {path}: {error.strerror}", elsewhere) from None


def _start_daemon(repo: Repo) -> process.Started:
    return process.start("overtrace.daemons.mount", [], repo.environ)


def _order_mount(
    repo: Repo,
    starting: process.Started,
    trace: Trace,
    path: Path,
    allow_other: bool,
    keep: bool,
    keeper: int | None = None,
) -> None:
    order = {"store": str(repo.store.folder), "trace": trace.n, "root": str(repo.worktree_of(trace).root)}
    order |= {"path": str(path), "allow_other": allow_other, "is_kept": keep, "keeper": keeper}
    process.wait_until_ready(starting, f"the daemon of {trace.name}", json.dumps(order).encode() + b"\n")


def _clear_stale(repo: Repo, trace: Trace) -> Path | None:
    """Remove the mount that a dead daemon left, and say where it was."""
    with client.layer_lock(repo.store, trace, wait=BUSY_SECONDS):
        stale = table.of_trace(repo.store.folder.name, trace.n)
        place = stale[0].shown_at if stale else None
        for each in stale:
            fusermount.unmount(each.path, lazily=True)
            if links.is_spares(each.path):
                links.remove_mountpoint(each.path)
    return place


def _unmount(repo: Repo, trace: Trace, force: bool) -> Path | None:
    found = table.of_trace(repo.store.folder.name, trace.n)
    place = found[0].shown_at if found else None
    if client.is_served(repo.store, trace):
        # A daemon of any version saves and ends once the kernel has unmounted it.
        with suppress(ipc.OtherVersion):
            client.tell_daemon(repo.store, trace, "stop_warming")
            client.tell_daemon(repo.store, trace, "cut")
        try:
            with ExitStack() as alone:
                if not force:
                    alone.enter_context(client.users_lock(repo.store, trace, shared=False))
                is_free = all(client.detach(each, force) for each in found)
        except Busy:
            is_free = False
        if not is_free:
            raise _in_use(trace, found)
        with suppress(ipc.OtherVersion):
            client.tell_daemon(repo.store, trace, "stop")
    _clear_stale(repo, trace)
    packages.release_soon(repo, trace)
    if found and found[0].path.is_relative_to(repo.home / "mounts"):
        with ignoring(OSError):  # someone has put something there since
            found[0].path.rmdir()
    return place


def _in_use(trace: Trace, mounts: list[table.Mounted]) -> Refused:
    from overtrace.overlayfs.mount.users import users

    processes = [user for mount in mounts for user in users(mount)]
    names = ", ".join(f"{user['name']} ({user['pid']})" for user in processes) or "another process"
    return Refused(
        f"{trace.name} is in use by {names}",
        f"`overtrace stop {trace.name}` ends its runs. For other programs, leave the folder and end them, "
        f"or run: overtrace unmount {trace.name} --force",
        processes=processes,
    )
