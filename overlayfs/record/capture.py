"""Which of a layer's names belong in checkpoints."""

from __future__ import annotations

import stat
from collections.abc import Iterator
from typing import NamedTuple

from overtrace.overlayfs.gitdir.tracked import TrackedPaths
from overtrace.overlayfs.layer.content import Content
from overtrace.overlayfs.layer.namespace import Layer
from overtrace.overlayfs.layer.nodes import File, Folder, Node, path_of
from overtrace.store.content.trees import EMPTY, Entry, join
from overtrace.store.traces import Trace
from overtrace.system import log
from overtrace.worktree.policy.classifier import Reason, is_placeholder
from overtrace.worktree.policy.gitignore import MAX_IGNORE_FILE
from overtrace.worktree.policy.names import AGENT_FOLDERS, IGNORE_FILE, STAGING_FOLDER, is_worktree_pointer
from overtrace.worktree.policy.traces import Place, TraceRules

_STORABLE = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
_LONGEST_POINTER = 8192


class _Scope(NamedTuple):
    epoch: int
    # None for a folder that is not captured.
    place: Place | None


class Capture:
    def __init__(self, layer: Layer, content: Content, trace: Trace) -> None:
        self.layer = layer
        self.content = content
        self.start_again(trace)

    def start_again(self, trace: Trace) -> None:
        """Read the base, the rules and git's indexes afresh."""
        layer, self.trace = self.layer, trace
        self.tracked = TrackedPaths(layer.store.trace_folder(trace), layer.dependencies.rules)
        self.rules = TraceRules(layer.store, trace, layer.dependencies.rules, self.tracked)
        # Git may have changed its index while no daemon was looking.
        self._has_seen_index = False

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
        """An empty file that may be a placeholder counts, since a write would make it a real one."""
        if self._place(folder) is None:
            return False
        reason = self.reason_to_skip(folder, name, node)
        return reason is None or (reason is Reason.PLACEHOLDER and name != STAGING_FOLDER)

    def reason_to_skip(self, folder: Folder, name: bytes, node: Node) -> Reason | None:
        """Why a name stays out of the next cut."""
        if stat.S_IFMT(node.mode) not in _STORABLE:
            return Reason.SPECIAL
        # Even if the last cut had the folder: git makes it before it writes the pointer.
        if type(node) is Folder and self._is_added_worktree(folder, name, node):
            return Reason.WORKTREE
        if type(node) is Folder and self._only_holds_worktrees(folder, name, node):
            return Reason.PLACEHOLDER
        if name in self.recorded(folder):
            return None
        if (place := self._place(folder)) is None:
            return Reason.IGNORED
        return self.rules.reason(place, name, _InLayer(self, join(place.context.path, name), node))

    def reason_left_out(self, folder: Folder, name: bytes, node: Node) -> Reason | None:
        """Why no checkpoint holds a name, or None if the last one does or the next one will."""
        reason = self.reason_to_skip(folder, name, node)
        if isinstance(node, Folder) and self._only_holds_worktrees(folder, name, node):
            return None  # they are listed in its place
        if reason is Reason.DEPENDENCY and node.beneath and node.beneath.id != EMPTY:
            return Reason.IGNORED  # it was moved here from a captured path, so no tool can make it again
        if reason or name in self.recorded(folder) or self._is_awaiting_cut(folder, name):
            return reason
        # It was ignored when it was written. A restore or a move has changed the rules since.
        return None if isinstance(node, Folder) else Reason.IGNORED

    def is_placeholder(self, path: bytes, node: Node) -> bool:
        folder, _, name = path.rpartition(b"/")
        return is_placeholder(folder, name, _InLayer(self, path, node))

    def follow_index(self) -> None:
        """Have the next cut take what git has begun to track, which changes no file of the mount."""
        if not self.tracked.refresh() and self._has_seen_index:
            return
        self._has_seen_index = True
        layer, borrowed = self.layer, self.layer.dependencies.topmost
        folders = {
            layer.root,
            *(found for path in list(borrowed) if isinstance(found := layer.find(path), Folder)),
        }
        stack = list(folders)
        while stack:
            folder = stack.pop()
            names = {name for name, node in folder.own.items() if node}
            names.update(borrowed.get(folder.source, ()) if folder.source is not None else ())
            for name in names:
                is_new = name not in self.recorded(folder)
                if is_new and path_of(folder, name) not in self.tracked:
                    continue
                node = folder.own.get(name) or layer.children(folder).get(name)
                if is_new:
                    layer.rules_epoch += isinstance(node, Folder)
                    self._touch_whole_path(folder, name)
                if isinstance(node, Folder) and node not in folders:
                    folders.add(node)
                    stack.append(node)

    def retain_if_freed_by_git(self, top: Folder, freed: list[tuple[Folder, bytes, Node]]) -> None:
        """The ignore file in `top` has changed. If git did that, what it ignored before stays out."""
        file = self.layer.children(top).get(IGNORE_FILE)
        if isinstance(file, File):
            is_by_git = file.writer is not None and file.writer.name == b"git"
        else:
            is_by_git = self.tracked.is_locked or path_of(top, IGNORE_FILE) not in self.tracked
        if is_by_git:
            before = self.layer.store.traces.head(self.layer.store.traces.get(self.trace.n)).tree
            paths = [(path_of(folder, name), isinstance(node, Folder)) for folder, name, node in freed]
            if self.rules.retain(before, paths):
                self.layer.rules_epoch += 1

    def git_pointer(self, folder: Folder) -> bytes:
        return self.read(folder, b".git", _LONGEST_POINTER)

    def _is_added_worktree(self, above: Folder, name: bytes, folder: Folder) -> bool:
        """One that the base has files of is the user's own, and leaving it out would delete them."""
        if not folder.own.get(b".git") or not is_worktree_pointer(self.git_pointer(folder)):
            return False
        in_base = self.layer.store.trees.find(self.rules.base, path_of(above, name))
        return in_base is None or in_base.id == EMPTY

    def _only_holds_worktrees(self, above: Folder, name: bytes, folder: Folder, depth: int = 3) -> bool:
        """Git makes the folders on the way, such as `.claude/worktrees`, and they would land empty."""
        is_found = False
        for inner, node in folder.own.items() if depth else ():
            if type(node) is Folder and (
                self._is_added_worktree(folder, inner, node)
                or self._only_holds_worktrees(folder, inner, node, depth - 1)
            ):
                is_found = True
            elif node and not (name in AGENT_FOLDERS and self.is_placeholder(path_of(folder, inner), node)):
                return False
        if not is_found or self.layer.store.trees.find(self.rules.base, path_of(above, name)):
            return False
        return self.recorded(folder) <= folder.own.keys()

    def read(self, folder: Folder, name: bytes, limit: int) -> bytes:
        node = self.layer.children(folder).get(name)
        if isinstance(node, File) and stat.S_ISREG(node.mode) and node.size <= limit:
            try:
                return self.content.read_all(node)
            except OSError as error:
                log.debug("%r changed in the worktree: %s", path_of(folder, name), error)
        return b""

    def _touch_whole_path(self, folder: Folder, name: bytes) -> None:
        """An ignored folder stays marked as queued, so a plain touch would stop there."""
        self.layer.touch(folder, name)
        while folder.links:
            folder, name = folder.links[0]
            self.layer.touch(folder, name)

    def _is_awaiting_cut(self, folder: Folder, name: bytes) -> bool:
        return self.layer.root.is_queued and folder.is_queued and name in folder.touched

    def _place(self, folder: Folder) -> Place | None:
        epoch = self.layer.rules_epoch
        scope = folder.scope
        if type(scope) is _Scope and scope.epoch == epoch:
            return scope.place
        self.rules.worktree = self.layer.dependencies.rules
        # From the root down, since folders can nest deeper than Python can recurse.
        waiting = [folder]
        while waiting[-1].links and getattr(waiting[-1].links[0][0].scope, "epoch", None) != epoch:
            waiting.append(waiting[-1].links[0][0])
        for each in reversed(waiting):
            found = each.scope = _Scope(epoch, self._new_place(each))
        return found.place

    def _new_place(self, folder: Folder) -> Place | None:
        if folder is self.layer.root:
            return self.rules.top(_InLayer(self, b"", folder))
        if not folder.links or not self.would_hold(*folder.links[0], folder):
            return None
        parent, name = folder.links[0]
        above = self._place(parent)
        assert above
        item = _InLayer(self, join(above.context.path, name), folder)
        is_repository = folder.source and join(folder.source, b".git") in self.layer.dependencies.pointers
        if is_repository and folder.source != item.path:
            return self.rules.enter_moved_repository(above, name, item)
        return self.rules.enter(above, name, item)


class _InLayer:
    """The classifier's view of a node."""

    __slots__ = ("capture", "is_folder", "node", "path")

    def __init__(self, capture: Capture, path: bytes, node: Node) -> None:
        self.capture = capture
        self.path = path
        self.node = node
        self.is_folder = type(node) is Folder

    def mode_and_size(self) -> tuple[int, int]:
        return self.node.mode, self.node.size

    def is_tracked(self) -> bool:
        return self.path in self.capture.tracked

    def ignore_file(self) -> bytes:
        node = self.node
        return self.capture.read(node, IGNORE_FILE, MAX_IGNORE_FILE) if isinstance(node, Folder) else b""

    def has(self, name: bytes) -> bool:
        return name in self._children()

    def children(self) -> Iterator[tuple[bytes, _InLayer]]:
        for name, node in self._children().items():
            yield name, _InLayer(self.capture, join(self.path, name), node)

    def _children(self) -> dict[bytes, Node]:
        return self.capture.layer.children(self.node) if isinstance(self.node, Folder) else {}
