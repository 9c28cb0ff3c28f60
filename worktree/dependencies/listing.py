"""List a worktree's folder as it was at a baseline, from what has not changed since.

A file's ctime says when it last changed, but a new hard link changes it too. A folder's ctime says when it
last gained or lost a name, so in an unchanged folder the mtime of a package's file is enough.
"""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Callable, Container
from typing import TYPE_CHECKING, NamedTuple

from overtrace.store.content.trees import join
from overtrace.system import log
from overtrace.worktree.policy.names import Role, is_git_name
from overtrace.worktree.policy.rules import Kind, Rules, read_start

from .baseline import Baseline
from .manifest import Dependency
from .pool import Pool

if TYPE_CHECKING:
    from overtrace.worktree.secrets.scrubber import Scrubber

BUILT = (Role.OUTPUT, Role.GENERATED)
# Larger settings stay hidden, and larger generated source is not searched for secrets.
_LARGEST_SCRUBBED = 1 << 20
# A time further ahead than this comes from a wrong clock, and not from a recent change.
_CLOCK_SLACK = 10**9
# How far to search a changed folder for something old, before taking it that there is something.
_MOST_SEARCHED = 2000
# For a folder of output that may have lost files. A rule of make that names the folder then runs again.
_LONG_AGO = 10**9


class Listed(NamedTuple):
    entries: list[Dependency]
    # The entries that would show if they had not changed.
    changed: list[Dependency]
    has_folder_changed: bool


class Lister:
    def __init__(
        self, rules: Rules, baseline: Baseline, pool: Pool, scrubber: Callable[[], Scrubber]
    ) -> None:
        self.rules = rules
        self.baseline = baseline
        self.pool = pool
        self.scrubber = scrubber

    def list(
        self,
        folder: bytes,
        trusts_links: bool,
        skipped: Container[bytes] = (),
        only: Container[bytes] | None = None,
    ) -> Listed:
        """`trusts_links` puts a new ctime with an old mtime down to our own hard link.

        Use it only soon after the baseline: later, the link may be that of a newer trace.
        """
        absolute = self.rules.absolute(folder).rstrip(b"/")
        try:
            # A symlink could lead anywhere, even into the mount that this process serves.
            names = os.listdir(absolute) if stat.S_ISDIR(os.lstat(absolute).st_mode) else []
            wanted = (name for name in names if name not in skipped and (only is None or name in only))
            found = [self._entry(folder, name) for name in wanted]
            # Last, so that it covers the time of the listing.
            has_changed = _is_after(os.lstat(absolute).st_ctime_ns, self.baseline.packages_time)
        except OSError as error:
            log.debug("cannot list %r: %s", absolute, error)
            return Listed([], [], True)
        listed = Listed([], [], has_changed)
        for entry in filter(None, found):
            path = join(folder, entry.name)
            if not self._is_old(path, entry, trusts_links, has_changed):
                listed.changed.append(entry)
            elif shown := self._as_shown(path, entry):
                listed.entries.append(shown)
        return listed

    def _entry(self, folder: bytes, name: bytes) -> Dependency | None:
        if is_git_name(name):
            return None
        absolute = self.rules.absolute(join(folder, name))
        try:
            status = os.lstat(absolute)
            mode = status.st_mode
            kind, _, role = self.rules.scope(folder).judge(name, stat.S_ISDIR(mode))
            if kind is not Kind.VISIBLE or not role or (role in BUILT and not self.baseline.output_time):
                return None
            target = os.readlink(absolute) if stat.S_ISLNK(mode) else None
        except OSError as error:
            log.debug("%r has gone, or is not ours to read: %s", absolute, error)
            return None
        if target is None and not stat.S_ISREG(mode) and not stat.S_ISDIR(mode):
            return None
        times = status.st_mtime_ns, status.st_ctime_ns
        return Dependency(name, role, mode, status.st_size, *times, status.st_ino, target)

    def _is_old(self, path: bytes, entry: Dependency, trusts_links: bool, has_folder_changed: bool) -> bool:
        since = self.baseline.output_time if entry.role in BUILT else self.baseline.packages_time
        if not _is_after(entry.ctime, since):
            return True
        is_written = _is_after(entry.mtime, since)
        may_be_linked = (
            trusts_links and entry.role is not Role.OUTPUT and since == self.baseline.packages_time
        )
        if not entry.is_folder:
            return may_be_linked and not is_written and (not has_folder_changed or self.pool.has_link(entry))
        if may_be_linked and not has_folder_changed:
            return True
        # A new ctime with an old mtime: the folder was moved here, with whatever it held.
        return is_written and self._holds_something_old(path, since)

    def _holds_something_old(self, folder: bytes, since: int) -> bool:
        waiting, searched = [self.rules.absolute(folder)], 0
        for each in waiting:
            try:
                with os.scandir(each) as entries:
                    for entry in entries:
                        searched += 1
                        changed = entry.stat(follow_symlinks=False).st_ctime_ns
                        if searched > _MOST_SEARCHED or not _is_after(changed, since):
                            return True
                        waiting += [entry.path] if entry.is_dir(follow_symlinks=False) else []
            except OSError as error:
                log.debug("cannot search %r: %s", each, error)
        return False

    def _as_shown(self, path: bytes, entry: Dependency) -> Dependency | None:
        if (
            entry.is_folder
            and entry.role is Role.OUTPUT
            and _is_after(entry.ctime, self.baseline.output_time)
        ):
            return entry._replace(mtime=_LONG_AGO)
        if not entry.has_bytes_on_disk or entry.role not in (Role.SETTINGS, Role.GENERATED):
            return entry
        if entry.size > _LARGEST_SCRUBBED:
            return entry if entry.role is Role.GENERATED else None
        data = read_start(self.rules.absolute(path), _LARGEST_SCRUBBED)
        if entry.role is Role.GENERATED:
            return None if self.scrubber().holds_secret(data) else entry
        content = self.scrubber().clean_settings(data)
        return entry._replace(content=content, size=len(content))


def _is_after(changed: int, since: int) -> bool:
    return since < changed < time.time_ns() + _CLOCK_SLACK
