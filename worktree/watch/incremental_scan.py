"""Keep up with a worktree, at a cost that follows what changed and not how large it is."""

from __future__ import annotations

import os
import time
from pathlib import Path

from overtrace.store.content.trees import EMPTY, is_within, is_within_any
from overtrace.store.errors import OvertraceError
from overtrace.store.store import Store
from overtrace.system.disk import status_of
from overtrace.system.settings import REPOSITORY_FILE
from overtrace.worktree.git import index_state
from overtrace.worktree.git.repository import Worktree
from overtrace.worktree.policy.classifier import Reason
from overtrace.worktree.policy.names import MARKERS
from overtrace.worktree.policy.rules import ALLOW_FILES, Rules
from overtrace.worktree.scan import Progress, scan

from . import commands
from .events import FileEvents, Happened

# Seconds without an event before a scan, and the longest that steady events can put it off. A save is
# several steps that follow each other closely. A file that is still open gets longer, and so does git,
# which writes the files, the index and HEAD in turn.
_DEBOUNCE = {Happened.CHANGED: (0.02, 0.5), Happened.WRITING: (0.25, 1.0)}
_GIT_TIMEOUT = 5.0
# How often to look whether a command that is changing files has ended.
_COMMAND_POLL = 0.1
# Beyond this, a whole scan is as quick as keeping count.
_MOST_PATHS = 20_000
# These change which paths of their folder are captured.
POLICY_NAMES = {b".gitignore", b".git", *MARKERS, *map(os.fsencode, (REPOSITORY_FILE, *ALLOW_FILES))}
# Stands for all of git's own files among the paths that are waiting.
_GIT = b".git"


class IncrementalScanner:
    """Call `listen` when `events` is readable, and `catch_up` when `delay` is zero."""

    def __init__(self, store: Store, worktree: Worktree, events: FileEvents) -> None:
        self.store = store
        self.worktree = worktree
        self.events = events
        self.tree = EMPTY
        self.nested: set[bytes] = set()
        self._root = os.fsencode(worktree.root.as_posix())
        self._rules = Rules(worktree, store.folder)
        self._waiting = {b"": Happened.CHANGED}
        self._closed: set[bytes] = set()
        # When the first and the last event of each kind came, since the last scan.
        self._times = {Happened.CHANGED: (0.0, 0.0)}
        self._git_folders: set[bytes] = set()
        self._indexes: dict[bytes, object] = {}
        self._excludes: dict[bytes, object] = {}
        self._enter(b"")

    def listen(self) -> None:
        """Take in the events that have come."""
        now = time.monotonic()
        events = self.events.read()
        closed = {event.path for event in events if event.happened is Happened.CLOSED}
        for absolute, happened in dict(events).items():
            path = b"" if happened is Happened.OVERFLOW else self._to_scan(absolute)
            if path is not None:
                if absolute in closed:
                    self._closed.add(path)
                happened = happened if happened is Happened.WRITING else Happened.CHANGED
                self._waiting[path] = happened
                self._times[happened] = self._times.get(happened, (now,))[0], now
        if len(self._waiting) > _MOST_PATHS:
            self._waiting = {b"": Happened.CHANGED}
            self._times.setdefault(Happened.CHANGED, (now, now))

    def delay(self) -> float | None:
        """Seconds until the worktree is worth scanning, or None if nothing has changed."""
        if not self._waiting:
            return None
        now = time.monotonic()
        due = min(
            min(self._times[kind][1] + _DEBOUNCE[kind][0], self._times[kind][0] + _DEBOUNCE[kind][1])
            for kind in set(self._waiting.values())
        )
        if now >= due and self._is_git_busy():
            return _DEBOUNCE[Happened.CHANGED][0]
        first = min(first for first, _ in self._times.values())
        if due <= now < first + commands.LONGEST_WAIT and commands.is_being_changed(self.worktree.root):
            return _COMMAND_POLL
        return max(0.0, due - now)

    def catch_up(self, progress: Progress | None = None) -> None:
        """Bring `tree` and `nested` up to date. After a failure, the same paths are still waiting."""
        self.listen()
        self._check_git()
        changed = self._waiting.keys() - {_GIT}
        if b"" in changed:
            self._rules = Rules(self.worktree, self.store.folder)
        else:
            self._rules.forget(changed)
        found = scan(self.store, self._rules, changed, progress, self._enter, self._closed)
        for path in (*found.hidden, *found.visible):
            # A folder that is ignored by its own file is captured again when that file changes.
            if os.path.lexists(self._rules.absolute(path) + b"/.gitignore"):
                self._enter(path.rstrip(b"/"))
        # What the scan went through and did not find is no repository any more.
        self.nested = set(found.nested).union(
            path for path in self.nested if not is_within_any(path, changed)
        )
        self.tree = found.tree
        self._waiting.clear()
        self._closed.clear()
        self._times.clear()
        self._check_git()

    def invalidate(self) -> None:
        """Have the next scan look at everything."""
        self._wait_for(b"")

    def _enter(self, folder: bytes) -> None:
        self.events.add(self._root + b"/" + folder if folder else self._root)

    def _wait_for(self, path: bytes) -> None:
        now = time.monotonic()
        self._waiting[path] = Happened.CHANGED
        self._times.setdefault(Happened.CHANGED, (now, now))

    def _to_scan(self, absolute: bytes) -> bytes | None:
        """The path to scan for an event, or None if it is about nothing that is captured."""
        if absolute.rpartition(b"/")[0] in self._git_folders:
            return _GIT
        if not is_within(absolute, self._root):
            return None
        path = absolute[len(self._root) + 1 :]
        folder, _, name = path.rpartition(b"/")
        if name == b".git":
            self.events.add(absolute)  # a repository in the making, which counts once it has a HEAD
        if path.endswith(b"/.git/HEAD"):
            folder, name = folder.removesuffix(b"/.git"), b".git"
        if name in POLICY_NAMES or not path:
            return folder if not folder or self._may_be_captured(folder) else None
        return path if self._may_be_captured(path) else None

    def _may_be_captured(self, path: bytes) -> bool:
        try:
            absolute = self._rules.absolute(path)
            is_folder = os.path.isdir(absolute) and not os.path.islink(absolute)
            reason = self._rules.judge(path, is_folder).reason
            # The scan has a placeholder folder watched.
            is_wanted = reason is None or (is_folder and reason is Reason.PLACEHOLDER)
            return is_wanted or bool(self.store.trees.find(self.tree, path))
        except OvertraceError:  # the scan will meet it too, and report it
            return True

    def _check_git(self) -> None:
        """Find what a change to an index or to the files of excludes has let in or shut out."""
        folders: set[Path] = set()
        for path, checkout in index_state.checkouts(self.worktree, self.nested).items():
            folders |= index_state.folders(checkout)
            index = index_state.identity(f"{checkout.git_dir}/index")
            policy = [
                Path(f"{checkout.common_dir}/config"),
                *self._rules.scope(path).repository.exclude_files,
            ]
            excludes = list(map(index_state.identity, policy))
            is_reindexed = self._indexes.setdefault(path, index) != index
            if self._excludes.setdefault(path, excludes) != excludes or (path and is_reindexed):
                self._wait_for(path)
            elif is_reindexed:
                old, new = self._rules, Rules(self.worktree, self.store.folder)
                for differing in old.root.repository.tracked ^ new.root.repository.tracked:
                    self._wait_for(differing)
                self._wait_for(_GIT)
                self._rules = new
            self._indexes[path], self._excludes[path] = index, excludes
        self._git_folders = {os.fsencode(folder.as_posix()) for folder in folders}
        for folder in self._git_folders:
            self.events.add(folder)

    def _is_git_busy(self) -> bool:
        """Whether a checkout may be under way. A lock that a crash has left behind stops counting."""
        lock = status_of(f"{self.worktree.git_dir}/index.lock")
        return lock is not None and abs(time.time() - lock.st_mtime) < _GIT_TIMEOUT
