"""Tell, in a fraction of a scan's time, what has changed in a worktree since one scan.

Each captured file's change time is compared, which also notices a write through a mapping or another hard
link. Dependencies are too many for that, so their folders are watched.
"""

from __future__ import annotations

import os
import re
import stat
import time
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from overtrace.store.content.trees import join
from overtrace.store.errors import OvertraceError
from overtrace.system.log import ignoring
from overtrace.worktree.git import index_state
from overtrace.worktree.git.repository import Worktree
from overtrace.worktree.policy.names import IGNORE_FILE
from overtrace.worktree.policy.rules import Rules
from overtrace.worktree.scan import Scan
from overtrace.worktree.secrets.private_files import may_hold_private_files

from .events import Happened
from .incremental_scan import POLICY_NAMES
from .inotify import Inotify

# Their times are fine-grained, and every change to them is made on this machine.
_LOCAL = frozenset(b"bcachefs btrfs ext4 f2fs overlay tmpfs xfs zfs".split())
# A write can leave a file's times as they were if it comes within one tick of the filesystem's clock.
_TICK = 20_000_000
# These bound the memory. Editors and bundlers need watches too, so most of the user's limit is left to them.
_MOST_FILES, _MOST_WATCHES, _SHARE_OF_WATCHES = 150_000, 30_000, 4
# What a trace's git folder does not take from these, or takes in another way.
_NOT_COPIED = frozenset(("objects", "lfs", "logs", "modules", "worktrees", "rr-cache"))


class CannotTell(OvertraceError):
    """The worktree is too large, is on a network disk, or was changing."""


class ChangeDetector:
    """Give `enter` to the scan, and the scan to `finish`."""

    def __init__(self, worktree: Worktree) -> None:
        self.worktree = worktree
        self.events = Inotify()
        self._root = bytes(worktree.root)
        self._local = _local_devices()
        # Change times, by path in the worktree.
        self._changed: dict[bytes, int] = {}
        self._others: dict[bytes, object] = {}
        self._checkouts: list[Worktree] = []
        self._git_folders: set[str] = set()
        self._git: object = None
        self._settings: object = None
        self._tops: set[bytes] = set()
        self._has_event = False
        self.events.add(self._root)

    def close(self) -> None:
        self.events.close()

    def enter(self, folder: bytes) -> None:
        absolute = self._root + b"/" + folder
        with ignoring(OSError):  # the scan meets that too
            self._note(folder, os.lstat(absolute))
            for name in os.listdir(absolute):
                with suppress(FileNotFoundError):
                    if name != b".git":
                        self._note(join(folder, name), os.lstat(absolute + b"/" + name))
        if len(self._changed) > _MOST_FILES:
            raise CannotTell("the worktree has too many files", "")

    def finish(self, scan: Scan, rules: Rules, others: Iterable[bytes]) -> None:
        """Call it before anything is taken from git. `others` are more files to follow, by absolute path."""
        files = [*others, *(rules.absolute(path) for path in self._changed if is_policy(path))]
        for path in scan.visible:
            self._changed.pop(path, None)
        # A folder can be ignored by a file of its own.
        files += [rules.absolute(path + IGNORE_FILE) for path in scan.hidden if path.endswith(b"/")]
        # These stay, since a generator's header or a `pyvenv.cfg` makes one show. A log may never rest.
        hidden = {path.rstrip(b"/") for path in scan.hidden}
        if any(changed == -1 and path not in hidden for path, changed in self._changed.items()):
            raise CannotTell("the worktree is changing", "")
        self._note_hidden_folders(scan)
        self._tops = set(map(rules.absolute, scan.visible))
        files += self._watch(self._tops, set(map(rules.absolute, scan.to_keep)), scan.started - _TICK)
        checkouts = index_state.checkouts(self.worktree, scan.nested)
        for path in checkouts:
            files += map(bytes, rules.scope(path).repository.exclude_files)
        self._others = {file: self._version(file) for file in files}
        self._checkouts = list(checkouts.values())
        for checkout in self._checkouts:
            self._git_folders |= {str(checkout.git_dir), str(checkout.common_dir)}
            for hooks in checkout.config(r"^core\.hookspath$").values():
                self._git_folders.add(str(checkout.root / os.path.expanduser(os.fsdecode(hooks))))
        self._git, self._settings = self._read_git(), self._read_settings()
        indexes = [os.fsencode(f"{checkout.git_dir}/index") for checkout in self._checkouts]
        for file in (*files, *indexes):
            with ignoring(OSError):
                if os.stat(file).st_mtime_ns > scan.started - _TICK:
                    raise CannotTell("the worktree is changing", "")

    def has_event(self) -> bool:
        """Whether an event has told of a change. Call it when `events` is readable."""
        for path, happened in self.events.read():
            # At the top, only dependencies and the end of the repository count.
            is_at_top = path.rpartition(b"/")[0] == self._root and not path.endswith(b"/.git")
            self._has_event |= happened is Happened.OVERFLOW or not is_at_top or path in self._tops
        return self._has_event

    def has_same_work(self) -> bool:
        """Whether captured and hidden files, and git's index, refs and hooks, are all as they were."""
        lstat = os.lstat
        try:
            root = os.open(self._root, os.O_PATH)
            try:
                times = [lstat(path or b".", dir_fd=root).st_ctime_ns for path in self._changed]
            finally:
                os.close(root)
            return times == list(self._changed.values()) and self._read_git() == self._git
        except OSError:  # something has gone
            return False

    def has_same_surroundings(self) -> bool:
        """Whether dependencies, and the files that rules and secrets come from, are all as they were."""
        return (
            not self.has_event()
            and all(self._version(file) == version for file, version in self._others.items())
            and self._read_settings() == self._settings
        )

    def _note(self, path: bytes, status: os.stat_result) -> None:
        if stat.S_ISDIR(status.st_mode):
            self._check_device(status)
        self._changed.setdefault(
            path, status.st_ctime_ns if status.st_ctime_ns < time.time_ns() - _TICK else -1
        )

    def _note_hidden_folders(self, scan: Scan) -> None:
        """A file of secrets can appear anywhere in them, and its values must then be withheld."""
        folders = [path[:-1] for path in scan.hidden if path.endswith(b"/")]
        for folder in folders:
            with ignoring(OSError), os.scandir(self._root + b"/" + folder) as entries:  # gone, or closed
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False) and may_hold_private_files(name := entry.name):
                        changed = entry.stat(follow_symlinks=False).st_ctime_ns
                        self._changed[join(folder, name)] = changed if changed < scan.started - _TICK else -1
                        folders.append(join(folder, name))
            if len(self._changed) > _MOST_FILES:
                raise CannotTell("the worktree has too many files", "")

    def _check_device(self, status: os.stat_result) -> None:
        # Btrfs gives each subvolume a number that no mount has.
        if not self._local.get(status.st_dev, True):
            raise CannotTell("the worktree is not on a local disk", "")

    def _watch(self, tops: Iterable[bytes], packages: Container[bytes], since: int) -> list[bytes]:
        """Watch these folders and all under them. Returns the files of whose changes that would not tell.

        Those are the tops that are no folders, and build output that has a hard link elsewhere. Most files of
        `packages` have one, in a store that never writes to them.
        """
        limit = int(Path("/proc/sys/fs/inotify/max_user_watches").read_text()) // _SHARE_OF_WATCHES
        folders: list[tuple[bytes, bool]] = []
        files: list[bytes] = []
        # By device, inode and number of links.
        linked: dict[tuple[int, int, int], list[bytes]] = {}
        for top in tops:
            if stat.S_ISDIR(os.lstat(top).st_mode):
                folders.append((top, top not in packages))
            else:
                files.append(top)
        for folder, is_output in folders:
            if len(folders) > min(limit, _MOST_WATCHES):
                raise CannotTell("the worktree's dependencies have too many folders", "")
            self.events.add(folder)
            self._check_device(status := os.lstat(folder))
            newest = status.st_ctime_ns
            with suppress(PermissionError), os.scandir(folder) as entries:
                for entry in entries:
                    status = entry.stat(follow_symlinks=False)
                    if stat.S_ISDIR(status.st_mode):
                        folders.append((entry.path, is_output))
                    elif is_output and status.st_nlink > 1:
                        linked.setdefault((status.st_dev, status.st_ino, status.st_nlink), []).append(
                            entry.path
                        )
                    # Not the change time, which each new hard link moves.
                    newest = max(newest, status.st_mtime_ns)
            if since < newest < time.time_ns() + _TICK:
                raise CannotTell("the worktree's dependencies are changing", "")
        return files + [paths[0] for (*_, links), paths in linked.items() if len(paths) < links]

    def _version(self, file: bytes) -> object:
        """Of a dependency, without the change time: keeping it gives it a hard link."""
        return _version(file)[: -1 if file in self._tops else None]

    def _read_git(self) -> object:
        folders = list(filter(os.path.isdir, self._git_folders))
        found = {path: version for folder in folders for path, version in _git_files(folder)}
        for folder in folders:
            for objects in filter(os.path.isdir, (f"{folder}/objects", f"{folder}/lfs/objects")):
                found |= {entry.path: entry.stat().st_mtime_ns for entry in os.scandir(objects)}
        return found

    def _read_settings(self) -> object:
        """Git alone knows which files its settings include."""
        return [checkout.git("config", "--list", "--includes", "-z") for checkout in self._checkouts]


def is_policy(path: bytes) -> bool:
    return path.rpartition(b"/")[2] in POLICY_NAMES


def _git_files(folder: str) -> Iterator[tuple[str, object]]:
    waiting = [folder]
    for each in waiting:
        for entry in list(os.scandir(each)):
            if entry.is_dir(follow_symlinks=False):
                waiting += [] if each == folder and entry.name in _NOT_COPIED else [entry.path]
            elif not entry.name.endswith(".lock"):
                yield entry.path, _version(os.fsencode(entry.path))


def _version(file: bytes) -> tuple[int, ...]:
    """Of a symlink, and then of what it leads to. The change time comes last."""
    found: tuple[int, ...] = ()
    with ignoring(OSError):  # it is missing
        for look in (os.lstat, os.stat):
            status = look(file)
            found = (
                *found[:-1],
                status.st_ino,
                status.st_mode,
                status.st_size,
                status.st_mtime_ns,
                status.st_ctime_ns,
            )
    return found


def _local_devices() -> dict[int, bool]:
    rows = re.findall(rb"(?m)^\d+ \d+ (\d+):(\d+) .* - (\S+) ", Path("/proc/self/mountinfo").read_bytes())
    return {os.makedev(int(major), int(minor)): kind in _LOCAL for major, minor, kind in rows}
