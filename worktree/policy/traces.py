"""What a trace captures: the classifier's answer for its files, within the worktree's bounds."""

from __future__ import annotations

import os
import stat
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

from overtrace.store.content.trees import FOLDER, Entry, join
from overtrace.store.store import Store
from overtrace.store.traces import Trace
from overtrace.system.durable import replace_file

from .classifier import Context, Item, Reason
from .gitignore import MAX_IGNORE_FILE, Ignores
from .names import IGNORE_FILE, Role
from .other_ignores import OtherIgnores
from .rules import Kind, Rules

RETAINED_FILE = "retained"


class Place(NamedTuple):
    """A folder of a trace."""

    context: Context
    # Whether the worktree has a folder at this path.
    is_in_worktree: bool


class TraceRules:
    def __init__(self, store: Store, trace: Trace, worktree: Rules, tracked: Container[bytes]) -> None:
        self.store = store
        self.worktree = worktree
        # What the trace's base tree holds is captured again after being removed, whatever its name.
        self.base = store.traces.base(trace).tree
        self.tracked = tracked
        # Paths that count as ignored, although git in the trace has taken their rule away.
        self._retained_file = store.trace_folder(trace) / RETAINED_FILE
        listed = self._retained_file.read_bytes() if self._retained_file.exists() else b""
        self._retained = set(filter(None, listed.split(b"\0")))

    def top(self, root: Item) -> Place:
        return Place(Context.of_repository(b"", self.worktree.root.repository.ignores, root), True)

    def enter(self, place: Place, name: bytes, folder: Item) -> Place:
        path = join(place.context.path, name)
        absolute = self.worktree.absolute(path)
        is_in_worktree = place.is_in_worktree and os.path.isdir(absolute) and not os.path.islink(absolute)
        if is_in_worktree and (scope := self.worktree.scope(path)).is_repository:
            return Place(Context.of_repository(path, scope.repository.ignores, folder), True)
        return Place(place.context.enter(name, folder, path in self._retained), is_in_worktree)

    def enter_moved_repository(self, place: Place, name: bytes, folder: Item) -> Place:
        return Place(Context.of_repository(join(place.context.path, name), Ignores(), folder), False)

    def reason(self, place: Place, name: bytes, item: Item) -> Reason | None:
        """Why a name that the last checkpoint lacks stays out of the next, or None if it goes in."""
        path = join(place.context.path, name)
        context = place.context._replace(is_ignored=True) if path in self._retained else place.context
        reason = context.reason(name, item)
        if reason is Reason.GIT:
            return reason
        if reason is None and place.is_in_worktree:
            reason = self._reason_of_worktree(path, item)
        return None if reason is None or self.store.trees.find(self.base, path) else reason

    def reason_in_tree(self, old: bytes, new: bytes, path: bytes) -> Reason | None:
        """As `reason`, for a path that the tree `new` adds to the checkpoint `old`."""
        item = _Stored(self, b"", Entry(FOLDER, 0, new))
        place = self.top(item)
        for name in path.split(b"/"):
            item = item.child(name)
            if not self.store.trees.find(old, item.path) and (reason := self.reason(place, name, item)):
                return reason
            if item.is_folder:
                place = self.enter(place, name, item)
        return None

    def retain(self, tree: bytes, paths: Iterable[tuple[bytes, bool]]) -> bool:
        """Go on ignoring those files and folders that `tree` ignores. Returns whether there are any."""
        find = self.store.trees.find
        former = OtherIgnores(
            self.worktree, lambda f: stored_ignore_file(self.store, find(tree, join(f, IGNORE_FILE)))
        )
        new = {
            path for path, is_folder in paths if former.ignores(path, is_folder) and path not in self.tracked
        }
        if new:
            self._retained |= new
            replace_file(self._retained_file, b"\0".join(self._retained))
        return bool(new)

    def _reason_of_worktree(self, path: bytes, item: Item) -> Reason | None:
        """A trace cannot bring the user's ignored files into its history by editing `.gitignore`."""
        if not os.path.lexists(self.worktree.absolute(path)):
            return None
        kind, reason, role = self.worktree.judge(path, item.is_folder)
        if kind is Kind.CAPTURED or reason is Reason.PLACEHOLDER:
            return None
        # Nor by `git add`, where the mount shows the user's private content.
        is_private = not item.is_folder and role in (Role.ALLOWED, Role.SETTINGS)
        return reason if is_private or not item.is_tracked() else None


def stored_ignore_file(store: Store, entry: Entry | None) -> bytes:
    is_read = entry and stat.S_ISREG(entry.mode) and entry.size <= MAX_IGNORE_FILE
    return store.files.read(entry) if entry and is_read else b""


class _Stored:
    """The classifier's view of an entry of a tree."""

    def __init__(self, rules: TraceRules, path: bytes, entry: Entry) -> None:
        self.rules = rules
        self.path = path
        self.entry = entry
        self.is_folder = entry.is_folder
        self._tree = rules.store.trees.get(entry.id) if entry.is_folder else {}

    def child(self, name: bytes) -> _Stored:
        return _Stored(self.rules, join(self.path, name), self._tree[name])

    def mode_and_size(self) -> tuple[int, int]:
        return self.entry.mode, self.entry.size

    def is_tracked(self) -> bool:
        return self.path in self.rules.tracked

    def ignore_file(self) -> bytes:
        return stored_ignore_file(self.rules.store, self._tree.get(IGNORE_FILE))

    def has(self, name: bytes) -> bool:
        return name in self._tree

    def children(self) -> Iterator[tuple[bytes, _Stored]]:
        return ((name, self.child(name)) for name in self._tree)
