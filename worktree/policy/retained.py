"""Keep an ignored path ignored when git, and not the user, takes its rule away.

A checkout, stash or reset can replace a `.gitignore` with one that no longer names the user's private files.
Each scan therefore remembers the ignore files that it used, and the next one compares. For rules that came
and went between two scans, or before the first, it asks git's reflogs.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Container, Iterable
from functools import cache, cached_property

from overtrace.store.content.trees import join, parents
from overtrace.store.store import Store
from overtrace.system.disk import status_of
from overtrace.worktree.git import objects
from overtrace.worktree.git.index_state import identity
from overtrace.worktree.git.repository import Worktree

from .gitignore import MAX_IGNORE_FILE
from .ignore_memory import IgnoreFile, IgnoreMemory
from .lost_rules import LostRules
from .names import IGNORE_FILE
from .other_ignores import OtherIgnores
from .rules import Rules, Scope


class Retainer:
    """Goes along with one scan: call `visit` for each folder, `retains` for untracked paths, then `save`."""

    def __init__(self, store: Store, rules: Rules) -> None:
        self.store = store
        self.rules = rules
        self.before = IgnoreMemory.read(store.folder, rules.worktree)
        rules.retain_only(self.before.retained)
        self.accepted = {path: v for path, v in self.before.accepted.items() if v == _version(rules, path)}
        rules.accepted = {each for path in self.accepted for each in (path, *parents(path))}
        self._former = OtherIgnores(rules, self._former_file)
        self._staged = OtherIgnores(rules, self._staged_file)
        self._files = dict(self.before.files)
        self._lost = cache(lambda top: LostRules(rules, top, self.before.moves))
        self._seen_moves = self.before.moves

    def visit(self, scope: Scope, names: Collection[bytes], is_whole: bool) -> None:
        """The scan has listed a captured folder. With `is_whole`, it will visit all that is under it."""
        if scope.path in self.rules.retained:  # git now tracks something in it, so new files may be work
            self.rules.retain_only(
                self.rules.retained - {scope.path} | {join(scope.path, name) for name in names}
            )
        if not is_whole:
            return
        if not scope.path:
            self._seen_moves = frozenset()
        if scope.is_repository:
            self._seen_moves = self._seen_moves.union(self._lost(scope.path).keys)
        content = scope.item.ignore_file() if IGNORE_FILE in names else b""
        if not content:
            self._files.pop(scope.path, None)
        elif content != self._former_file(scope.path):
            self._files[scope.path] = IgnoreFile(content, _index_version(scope))

    def retains(self, scope: Scope, name: bytes, is_folder: bool) -> bool:
        """Ask this of an untracked path that the present rules would capture."""
        path = join(scope.path, name)
        if not self._was_ignored(scope, path, is_folder):
            return False
        self.rules.retained.add(path)
        return True

    def _was_ignored(self, scope: Scope, path: bytes, is_folder: bool) -> bool:
        has_changed = self.before.files and self._former.inside(scope.path) != scope.context.ignores
        if has_changed and self._former.ignores(path, is_folder):
            return not self._was_freed_by_hand(scope, path, is_folder)
        if not self._lost(scope.repository.path).ignored(path, is_folder):
            return False
        return not self._staged.ignores(path, is_folder)  # else the rule is back, and was removed by hand

    def save(self) -> None:
        retained = {path for path in self.rules.retained if self._is_still_needed(path)}
        if IgnoreMemory(self._files, frozenset(retained), self.accepted, self._seen_moves) == self.before:
            return
        with self.store.lock("ignores"):
            # Another scan may have found more meanwhile.
            now = IgnoreMemory.read(self.store.folder, self.rules.worktree)
            retained |= now.retained - self.before.retained
            files = {folder: file for folder, file in self._files.items() if self._exists(folder)}
            accepted = {path: v for path, v in now.accepted.items() if v == _version(self.rules, path)}
            memory = IgnoreMemory(files, frozenset(retained), accepted, self._seen_moves)
            memory.write(self.store.folder, self.rules.worktree)

    def _exists(self, path: bytes) -> bool:
        return os.path.lexists(self.rules.absolute(path))

    def _is_still_needed(self, path: bytes) -> bool:
        if not self._exists(path):
            return False
        is_folder = os.path.isdir(self.rules.absolute(path))
        if not is_folder and path in self.rules.scope(path.rpartition(b"/")[0]).repository.tracked:
            return False
        return not self._remembered.ignores(path, is_folder)

    @cached_property
    def _remembered(self) -> OtherIgnores:
        return OtherIgnores(self.rules, lambda f: self._files[f].content if f in self._files else b"")

    def _was_freed_by_hand(self, scope: Scope, path: bytes, is_folder: bool) -> bool:
        """Whether the user removed the rule. Had git done so, it would also have written its index."""
        if os.path.exists(f"{scope.repository.checkout.git_dir}/index.lock"):
            return False
        files = self.before.files
        versions = {files[folder].index_version for folder in parents(path) if folder in files}
        return versions == {_index_version(scope)} or self._staged.ignores(path, is_folder)

    def _former_file(self, folder: bytes) -> bytes:
        return self.before.files[folder].content if folder in self.before.files else b""

    def _staged_file(self, folder: bytes) -> bytes:
        """The ignore file as git left it."""
        repository, path = self.rules.scope(folder).repository, join(folder, IGNORE_FILE)
        if path in repository.tracked:
            inner = path[len(repository.path) :].lstrip(b"/")
            # In a conflict there is no such version, and the file is git's work.
            return objects.read_blob(repository.checkout, f":0:{os.fsdecode(inner)}", MAX_IGNORE_FILE) or b""
        return self._former_file(folder) if self._exists(path) else b""


def keep_capturing(
    store: Store, worktree: Worktree, written: Iterable[bytes], added: Container[bytes]
) -> list[bytes]:
    """These files have just been written, and an accept `added` some. Returns those that git ignores."""
    rules = Rules(worktree, store.folder).ignore_broken_settings()
    with store.lock("ignores"):
        memory = IgnoreMemory.read(store.folder, worktree)
        reasons = {p: rules.judge(p, False).reason for p in written if p in added or p in memory.accepted}
        if new := {path: _version(rules, path) for path, reason in reasons.items() if reason}:
            memory._replace(accepted={**memory.accepted, **new}).write(store.folder, worktree)
    ignores = OtherIgnores(rules, rules.ignore_file)
    return sorted(path for path in new if ignores.ignores(path, False))


def _version(rules: Rules, path: bytes) -> str:
    status = status_of(rules.absolute(path))
    return f"{status.st_ino}-{status.st_size}-{status.st_mtime_ns}" if status else ""


def _index_version(scope: Scope) -> str:
    return str(identity(f"{scope.repository.checkout.git_dir}/index"))
