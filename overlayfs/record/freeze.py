"""Freeze the captured part of a layer. It costs the touched names, and copies no content."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from overtrace.overlayfs.layer.content import MAX_UNSAVED_BYTES, Content
from overtrace.overlayfs.layer.namespace import Layer
from overtrace.overlayfs.layer.nodes import File, FileVersion, Folder, FolderVersion, Later, Node, Version
from overtrace.worktree.policy.classifier import Reason
from overtrace.worktree.policy.names import IGNORE_FILE

from .capture import Capture

NewVersions = list[FileVersion | FolderVersion]
# Whether to leave a file that has unrecorded writes for a later cut.
HoldBack = Callable[[Folder, bytes, File], bool]


class Cutter:
    def __init__(self, layer: Layer, content: Content, capture: Capture) -> None:
        self.layer = layer
        self.content = content
        self.capture = capture
        # The entries of the largest folder in the last cut.
        self.widest = 0

    def cut(self, hold_back: HoldBack) -> NewVersions:
        """The versions that are new, each after those it refers to. The last is the root's.

        Raises `Later` when much has been moved to captured paths, so that a save must come first.
        """
        self.capture.follow_index()
        if not self.layer.root.is_queued:
            return []
        # Everything that can fail comes first, so that a failed cut changes nothing.
        plans: list[tuple[Folder, dict[bytes, Node | None]]] = []
        held: list[tuple[Folder, bytes]] = []
        stack = [self.layer.root]
        while stack:
            folder = stack.pop()
            plan = self._plan(folder, hold_back, held)
            plans.append((folder, plan))
            inner = (node for node in plan.values() if type(node) is Folder)
            stack += [node for node in inner if node.is_queued or node.touched or node.version is None]
        versions: NewVersions = []
        for folder, plan in reversed(plans):
            self._freeze(folder, plan, versions)
        for folder, name in held:
            self.layer.touch(folder, name)
        self.widest = max(len(folder.recorded or ()) for folder, _ in plans)
        self.content.epoch += 1
        return versions

    def _plan(
        self, folder: Folder, hold_back: HoldBack, held: list[tuple[Folder, bytes]]
    ) -> dict[bytes, Node | None]:
        children = self.layer.children(folder)
        recorded = self.capture.recorded(folder)
        if IGNORE_FILE in folder.touched:
            self._reconsider(folder)
        plan: dict[bytes, Node | None] = {}
        for name in list(children if folder.version is None else folder.touched):
            node = children.get(name)
            reason = node and self.capture.reason_to_skip(folder, name, node)
            if reason is Reason.PLACEHOLDER and isinstance(node, Folder):
                _unqueue(node)
            if node is None or reason or not self._is_ours(node):
                if name in recorded:
                    plan[name] = None
            elif type(node) is File and node.version is None and hold_back(folder, name, node):
                held.append((folder, name))
            elif type(node) is File and node.version is None and not self.content.is_quick_to_cut(node):
                raise Later
            else:
                plan[name] = node
        return plan

    def _reconsider(self, top: Folder) -> None:
        """An ignore file has changed, so names that were left out may now belong."""
        stack, freed = [top], []
        while stack:
            folder = stack.pop()
            recorded = self.capture.recorded(folder)
            for name, node in folder.own.items():
                if node and name not in recorded:
                    self.layer.touch(folder, name)
                    if not self.capture.reason_to_skip(folder, name, node):
                        freed.append((folder, name, node))
                elif isinstance(node, Folder):
                    stack.append(node)
        if freed:
            self.capture.retain_if_freed_by_git(top, freed)

    def _is_ours(self, node: Node) -> bool:
        """Copy a dependency that has been moved to a captured path. False if the worktree has lost it."""
        while isinstance(node, File) and node.borrowed:
            if self.content.unsaved_bytes > MAX_UNSAVED_BYTES:
                raise Later
            try:
                with suppress(Later):
                    self.content.copy_up(node)
            except OSError:
                return False
        return True

    def _freeze(self, folder: Folder, plan: dict[bytes, Node | None], versions: NewVersions) -> None:
        recorded = self.capture.recorded(folder)
        edits: dict[bytes, tuple[int, Version] | None] = {}
        for name, node in plan.items():
            if node is None:
                edits[name] = None
                recorded.remove(name)
                continue
            if node.version is None:
                assert isinstance(node, File)
                node.version = version = FileVersion(node)
                versions.append(version)
                self.layer.changed(node)
            edits[name] = node.mode, node.version
            recorded.add(name)
        folder.touched = set()
        folder.is_queued = False
        if edits or folder.version is None:
            folder.version = frozen = FolderVersion(folder.version, edits)
            versions.append(frozen)
            self.layer.changed(folder)


def _unqueue(placeholder: Folder) -> None:
    """Let the next change in the folder queue a cut, since a real file makes it a real folder."""
    stack = [placeholder]
    while stack:
        folder = stack.pop()
        folder.is_queued = False
        stack += [node for node in folder.own.values() if isinstance(node, Folder)]
