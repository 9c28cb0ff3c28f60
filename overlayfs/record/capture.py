"""Which of a layer's names belong in checkpoints."""

from __future__ import annotations

import os
import stat
from typing import NamedTuple

from overtrace.overlayfs.layer.content import Content
from overtrace.overlayfs.layer.namespace import IGNORE_FILE, Layer
from overtrace.overlayfs.layer.nodes import File, Folder, Node
from overtrace.store.trees import EMPTY, Entry, join
from overtrace.worktree.policy.gitignore import MAX_IGNORE_FILE, Ignores
from overtrace.worktree.policy.rules import (
    ENVIRONMENT_FILE,
    MARKERS,
    Kind,
    ignores_everything,
    is_dependency_name,
    is_environment_name,
    is_git_name,
    is_scratch_name,
)
from overtrace.worktree.secrets.patterns import is_secret_path

_STORABLE = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)


class _Scope(NamedTuple):
    epoch: int
    path: bytes
    is_captured: bool
    # None where the folder is ignored, and is captured only because git tracks something in it.
    ignores: Ignores | None
    # Whether the worktree has a folder at this path.
    is_in_worktree: bool


class Capture:
    def __init__(self, layer: Layer, content: Content, base: bytes) -> None:
        self.layer = layer
        self.content = content
        # The trace's base tree. What it holds is captured again after being removed, whatever its name.
        self.base = base

    def recorded(self, folder: Folder) -> set[bytes]:
        """The names that the folder had in the last cut."""
        if folder.recorded is None:
            version = folder.version
            folder.recorded = set(self.layer.store.trees.get(version.id if type(version) is Entry else EMPTY))
        return folder.recorded

    def holds(self, node: Node) -> bool:
        """Whether a cut made now would take the node."""
        return any(self.would_hold(folder, name, node) for folder, name in node.links)

    def would_hold(self, folder: Folder, name: bytes, node: Node) -> bool:
        return self._scope(folder).is_captured and not self.reason_to_skip(folder, name, node)

    def reason_to_skip(self, folder: Folder, name: bytes, node: Node) -> str | None:
        """Why a name in a captured folder stays out, in the words of `live.Uncaptured`."""
        if stat.S_IFMT(node.mode) not in _STORABLE:
            return "special"
        if name in self.recorded(folder):
            return None
        if is_git_name(name):
            return "git"
        scope = self._scope(folder)
        path = join(scope.path, name)
        is_folder = type(node) is Folder
        if not is_folder and is_secret_path(path):
            reason = "secret"
        elif not is_folder and is_scratch_name(name):
            reason = "scratch"
        elif self._is_ignored(scope, path, node) or self._is_kept_out_by_worktree(scope, path, is_folder):
            is_marked = isinstance(node, Folder) and any(m in self.layer.children(node) for m in MARKERS)
            in_dependency = any(is_dependency_name(part, True) for part in scope.path.split(b"/"))
            is_dependency = is_marked or in_dependency or is_dependency_name(name, is_folder)
            reason = "dependency" if is_dependency else "ignored"
        else:
            return None
        return None if self.layer.store.trees.find(self.base, path) else reason

    def _is_ignored(self, scope: _Scope, path: bytes, node: Node) -> bool:
        if scope.ignores is None or scope.ignores.match(path, type(node) is Folder):
            return True
        return isinstance(node, Folder) and (
            ignores_everything(self._ignore_file(node)) or self._is_new_environment(path, node)
        )

    def _is_new_environment(self, path: bytes, folder: Folder) -> bool:
        return (
            is_environment_name(path.rpartition(b"/")[2])
            and ENVIRONMENT_FILE in self.layer.children(folder)
            and not self.layer.store.trees.find(self.base, join(path, ENVIRONMENT_FILE))
        )

    def _is_kept_out_by_worktree(self, scope: _Scope, path: bytes, is_folder: bool) -> bool:
        """A trace cannot bring the user's ignored files into its history by editing `.gitignore`."""
        rules = self.layer.dependencies.rules
        exists = scope.is_in_worktree and os.path.lexists(rules.absolute(path))
        return exists and rules.classify(path, is_folder) is not Kind.CAPTURED

    def _ignore_file(self, folder: Folder) -> bytes:
        node = self.layer.children(folder).get(IGNORE_FILE)
        if isinstance(node, File) and stat.S_ISREG(node.mode) and node.size <= MAX_IGNORE_FILE:
            try:
                return self.content.read_all(node)
            except OSError:  # a dependency that has just changed
                pass
        return b""

    def _scope(self, folder: Folder) -> _Scope:
        epoch = self.layer.rules_epoch
        scope = folder.scope
        if type(scope) is _Scope and scope.epoch == epoch:
            return scope
        # From the root down, since folders can nest deeper than Python can recurse.
        waiting = [folder]
        while waiting[-1].links and getattr(waiting[-1].links[0][0].scope, "epoch", None) != epoch:
            waiting.append(waiting[-1].links[0][0])
        for each in reversed(waiting):
            found = each.scope = self._new_scope(each, epoch)
        return found

    def _new_scope(self, folder: Folder, epoch: int) -> _Scope:
        rules = self.layer.dependencies.rules
        if folder is self.layer.root:
            at_root = rules.root.repository.ignores.with_file(b"", self._ignore_file(folder))
            return _Scope(epoch, b"", True, at_root, True)
        if not folder.links or not self.would_hold(*folder.links[0], folder):
            return _Scope(epoch, b"", False, None, False)
        parent, name = folder.links[0]
        above = self._scope(parent)
        path = join(above.path, name)
        ignores = above.ignores if above.ignores and not above.ignores.match(path, True) else None
        if folder.source and join(folder.source, b".git") in self.layer.dependencies.pointers:
            # A repository inside the worktree follows its own ignore files only.
            ignores = rules.scope(path).repository.ignores if path == folder.source else Ignores()
        if self._is_new_environment(path, folder):  # a cut came before the file that marks it
            ignores = None
        if ignores is not None:
            ignores = ignores.with_file(path, self._ignore_file(folder))
        return _Scope(epoch, path, True, ignores, above.is_in_worktree and _is_folder(rules.absolute(path)))


def _is_folder(path: bytes) -> bool:
    try:
        return stat.S_ISDIR(os.lstat(path).st_mode)
    except OSError:
        return False
