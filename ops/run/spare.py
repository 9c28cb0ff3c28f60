"""A spare: a throwaway trace of the worktree, mounted out of sight, which the next new trace takes over.

It is made by the same steps as any trace, and is given away only as those steps would make it then. It
catches up with changes to captured files and to git. After any other change it is of no use.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from overtrace.ops.core import packages
from overtrace.ops.core.repo import Repo
from overtrace.ops.core.snapshots import read_worktree
from overtrace.overlayfs.gitdir.exchange import sandbox_folders
from overtrace.overlayfs.mount import client, links
from overtrace.overlayfs.network import client as network
from overtrace.overlayfs.network.policy import Policy
from overtrace.store.diff.trees import changed_paths
from overtrace.store.errors import OvertraceError
from overtrace.store.traces import THROWAWAY
from overtrace.system.disk import remove_folder
from overtrace.system.log import ignoring
from overtrace.worktree.policy.rules import Rules
from overtrace.worktree.scan import Scan
from overtrace.worktree.secrets.private_files import find_private_files
from overtrace.worktree.watch.unchanged import ChangeDetector, is_policy

from . import mount, new_trace, residents, throwaway

# The network's process reads this as it starts.
_RESOLVER = b"/etc/resolv.conf"
_UNCAPTURED = ("hidden", "visible", "to_keep", "unreadable", "nested")
_DELETION_SECONDS = 0.05


class Spare:
    def __init__(self, repo: Repo, name: str, stack: ExitStack) -> None:
        self.repo = repo
        self.need = residents.need_of(repo)
        self.detector = stack.enter_context(closing(ChangeDetector(repo.worktree)))
        self.trace, self.scan, _ = new_trace.prepare(
            repo, name, kind=THROWAWAY, entering=self.detector.enter, on_scan=self._follow
        )
        self.network = stack.enter_context(closing(network.Spare(Policy(), repo.environ)))
        sandbox_folders(repo.store.trace_folder(self.trace))
        self.path = links.new_mountpoint(repo.environ)
        stack.callback(links.remove_mountpoint, self.path)
        mount.mount_spare(repo, self.trace, self.path)
        # When the last check began, and whether the work and its surroundings were the same.
        self._checked = 0.0, False, False

    def check(self, since: float | None = None) -> bool:
        """Whether it may be of use. A check that began after `since` is not repeated."""
        if since is None or self._checked[0] < since:
            detector = self.detector
            self._checked = time.monotonic(), detector.has_same_work(), detector.has_same_surroundings()
        # Traces are listed in the order of their numbers.
        return self._checked[2] and self.repo.store.traces.newest() == self.trace.n

    @property
    def is_current(self) -> bool:
        """As of the last check."""
        return self._checked[1]

    def give(self, name: str, link: Path, with_network: bool) -> mount.MountData | None:
        """Call `check` first. The asker holds the mounting lock of the name. None if it is of no use."""
        store = self.repo.store
        if not (self.is_current or self._catch_up()):
            return None
        daemon = client.tell_daemon(store, self.trace, "adopt", name=name, link=str(link))
        if daemon is None:
            return None
        if with_network:
            with ignoring(OvertraceError):  # the run starts one of its own, and reports why that fails
                self.network.give_to(store.trace_folder(self.trace), 0)
        return mount.describe(self.repo, self.trace._replace(name=name), daemon, self.scan, [])

    def _catch_up(self) -> bool:
        repo, old = self.repo, self.scan
        with repo.store.pinned():
            new = read_worktree(repo, Rules(repo.worktree))
            if (
                any(getattr(old, kind) != getattr(new, kind) for kind in _UNCAPTURED)
                or any(map(is_policy, changed_paths(repo.store.trees, old.tree, new.tree)))
                or self._private_files() != self._private
                or not self.detector.has_same_surroundings()
            ):
                return False
            self.trace, self.scan = new_trace.start_again(repo, self.trace, new), new
        client.tell_daemon(repo.store, self.trace, "replace_base", tree=new.tree.hex(), times=new.times.hex())
        return True

    def _follow(self, scan: Scan, rules: Rules) -> None:
        self._private = self._private_files()
        self.detector.finish(scan, rules, [*self._private, _RESOLVER])

    def _private_files(self) -> set[bytes]:
        return set(find_private_files(self.repo.worktree, self.repo.store.folder))


@contextmanager
def kept(repo: Repo) -> Iterator[Spare]:
    """Leaving removes it, unless it has been given away."""
    throwaway.remove_abandoned(repo)
    name = f"spare-{os.urandom(4).hex()}"
    with throwaway.owning(repo, name, wait=0), ExitStack() as stack:
        try:
            yield Spare(repo, name, stack)
        finally:
            _remove(repo, name)


def _remove(repo: Repo, name: str) -> None:
    store = repo.store
    if not (trace := store.traces.find(name)) or _is_being_deleted(repo):
        return
    throwaway.remove(repo, name)
    (store.folder / "mounting" / f"{name}.lock").unlink(missing_ok=True)
    if repo.worktree.root.is_dir():
        packages.free_soon(repo, trace)


def _is_being_deleted(repo: Repo) -> bool:
    """Then a new file in the data folder would make that fail. Our daemon unmounts when we end."""
    time.sleep(_DELETION_SECONDS)  # the resident process ends as its first file goes
    store = repo.store
    if not store.db.path.exists():
        remove_folder(store.folder)  # whatever making the spare has put back meanwhile
        with ignoring(OSError):  # they are in use
            store.folder.parent.rmdir()
            repo.home.rmdir()
    return not store.db.path.exists() or not residents.spare_ban(repo.home).exists()
