"""A loaded layer, and what commands can ask of it. Arguments and results are JSON."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from overtrace.overlayfs.gitdir.checkout import pointers
from overtrace.overlayfs.layer import clock
from overtrace.overlayfs.layer.apply_tree import Adopter
from overtrace.overlayfs.layer.content import Content
from overtrace.overlayfs.layer.dependencies import Dependencies
from overtrace.overlayfs.layer.namespace import Layer
from overtrace.overlayfs.layer.nodes import File, FileVersion, Folder, Node, path_of
from overtrace.overlayfs.layer.tables import load_layer
from overtrace.overlayfs.layer.venv_launchers import Launchers
from overtrace.overlayfs.record.capture import Capture
from overtrace.overlayfs.record.flush import Saver, write
from overtrace.overlayfs.record.freeze import Cutter
from overtrace.overlayfs.record.processes import Writers
from overtrace.overlayfs.record.recorder import Recorder
from overtrace.overlayfs.record.versions import Resolver
from overtrace.store.checkpoints import Origin
from overtrace.store.content.trees import Entry, join
from overtrace.store.errors import Moved
from overtrace.store.operations import Operation
from overtrace.store.store import Store
from overtrace.store.traces import DISCARDED, OPEN, Trace
from overtrace.worktree.git.repository import Worktree

from .table import PLACES


class Frozen(NamedTuple):
    """Uncaptured files as they were at one moment. Any thread can store them."""

    tops: list[bytes]
    # Each path's mode and content. A folder has none.
    entries: dict[bytes, tuple[int, FileVersion | bytes | None]]

    def store(self, store: Store) -> list[tuple[str, int, int, str]]:
        resolver = Resolver(store)
        edits = {}
        with store.pinned():
            empty = Entry(0, 0, store.trees.put({}))
            for path, (mode, content) in self.entries.items():
                if isinstance(content, FileVersion):
                    edits[path] = resolver.store_file(content, None)._replace(mode=mode)
                else:
                    edits[path] = store.files.put(content, mode) if content else empty._replace(mode=mode)
            tree = store.trees.edit(empty.id, edits)
            found = [(path, store.trees.find(tree, path)) for path in self.tops]
        return [(os.fsdecode(path), e.mode, e.size, e.id.hex()) for path, e in found if e]


class Operations:
    """The caller holds the layer's lock. Loading recovers what a kill left, and catches up with the head."""

    def __init__(self, store: Store, trace: Trace, dependencies: Dependencies) -> None:
        self.store = store
        self.trace = trace
        loaded = load_layer(store, trace)
        self.layer = layer = Layer(store, dependencies, loaded.nodes, loaded.next_inode)
        self.content = Content(layer)
        self.capture = Capture(layer, self.content, trace)
        secrets = dependencies.scrubber
        cutter = Cutter(layer, self.content, self.capture)
        self.recorder = Recorder(layer, self.capture, cutter, Writers(secrets.get))
        self.adopter = Adopter(layer, self.content, self.capture)
        self.launchers = Launchers(self.capture, store.trace_folder(trace) / PLACES)
        for folder in layer.own_folders():
            # Only a cut clears these marks, and none visits a folder while it is ignored.
            folder.touched = set(folder.own)
            if loaded.uncut:
                folder.touched |= self.capture.recorded(folder) - layer.children(folder).keys()
                folder.is_queued = True
        self.saver = Saver(layer, self.content, self.capture, self.recorder)
        for block in loaded.blocks:
            block.dead_rows = self.saver.dead_rows
        if loaded.uncut:
            self.cut_and_save("partial", record=loaded.uncut > 0)
        head = store.traces.head(store.traces.get(trace.n)).tree
        if head != self.tree or loaded.uncut < 0:
            self.adopter.adopt(self.tree, head)
            self.save()
        layer.outdated.clear()

    @property
    def tree(self) -> bytes:
        """The captured files at the last cut, which must have been saved."""
        version = self.layer.root.version
        entry = version if isinstance(version, Entry) else version and version.entry
        assert entry
        return entry.id

    def save(self, record: bool = True) -> None:
        batch = self.saver.collect()
        self.saver.release(batch, write(self.store, self.trace, batch, record=record))

    def cut_and_save(self, cause: str = "edit", record: bool = True) -> None:
        while not self.recorder.cut_all(cause):
            self.save(record)
        self.save(record)

    def adopt(self, tree: str, base: str | None) -> None:
        self.layer.dependencies.pointers = pointers(self.store.trace_folder(self.trace))
        self.adopter.adopt(self.tree, bytes.fromhex(tree))
        self.launchers.fix_git_pointers()
        if base:
            self.capture.rules.base = bytes.fromhex(base)

    def uncaptured(self) -> list[tuple[str, bool, str]]:
        # The pointer of a submodule that the trace has cloned is made again wherever it is needed.
        made = pointers(self.store.trace_folder(self.trace))
        return sorted(each for each in self._uncaptured() if each[1] or os.fsencode(each[0]) not in made)

    def freeze_uncaptured(self, paths: list[str]) -> Frozen:
        """What the trace wrote at and under these paths, without repositories and special files."""
        frozen = Frozen([], {})
        relocation = self.launchers.to_worktree()
        named = ((os.fsencode(path), node) for path, node in self._named(paths))
        stack = [(path, node) for path, node in named if not self.capture.is_placeholder(path, node)]
        frozen.tops.extend(path for path, _ in stack)
        while stack:
            path, node = stack.pop()
            if isinstance(node, Folder):
                frozen.entries[path] = node.mode, None
                inner = ((join(path, name), n) for name, n in node.own.items() if n and name != b".git")
                stack += [each for each in inner if not self.capture.is_placeholder(*each)]
            elif isinstance(node, File) and (stat.S_ISREG(node.mode) or stat.S_ISLNK(node.mode)):
                frozen.entries[path] = (
                    node.mode,
                    self.launchers.moved(path, node, relocation) or FileVersion(node),
                )
        self.content.epoch += 1
        return frozen

    def store_uncaptured(self, paths: list[str]) -> list[tuple[str, int, int, str]]:
        return self.freeze_uncaptured(paths).store(self.store)

    def drop_uncaptured(self, paths: list[str]) -> None:
        for path, _ in list(self._named(paths)):
            above, _, name = os.fsencode(path).rpartition(b"/")
            if isinstance(folder := self.layer.find(above), Folder):
                self.adopter.put(folder, name, None, clock.now())
                self.layer.outdated.append((folder.inode, b""))

    def _uncaptured(self) -> Iterator[tuple[str, bool, str]]:
        stack = [self.layer.root]
        while stack:
            folder = stack.pop()
            for name, node in folder.own.items():
                if node and (reason := self.capture.reason_left_out(folder, name, node)):
                    yield os.fsdecode(path_of(folder, name)), isinstance(node, Folder), reason
                elif isinstance(node, Folder):
                    stack.append(node)

    def _named(self, paths: list[str]) -> Iterator[tuple[str, Node]]:
        for path in paths:
            above, _, name = os.fsencode(path).rpartition(b"/")
            folder = self.layer.find(above)
            node = folder.own.get(name) if isinstance(folder, Folder) else None
            if isinstance(folder, Folder) and node and self.capture.reason_left_out(folder, name, node):
                yield path, node


def check_head(store: Store, trace: Trace, head: int) -> None:
    if store.traces.get(trace.n).head != head:
        raise Moved(f"{trace.name} changed meanwhile", "try again when it is quiet")


def record_move(store: Store, trace: Trace, move: Mapping[str, Any]) -> int:
    """The checkpoint comes first. If the layer is not saved after it, loading catches up."""
    with store.db.transaction(durable=True):
        check_head(store, trace, move["head"])
        if move["base"]:
            store.traces.rebase(
                trace, bytes.fromhex(move["base"]), move["origin"] and Origin(*move["origin"])
            )
        tree, attached = bytes.fromhex(move["tree"]), move["attached"] and bytes.fromhex(move["attached"])
        new = store.traces.append(trace, tree, move["cause"], message=move["message"], attached=attached)
        store.checkpoints.annotate(new, move["annotations"])
        if move["operation"]:
            operation = Operation(*move["operation"])
            store.operations.add(new, operation)
            if operation.state_before == DISCARDED:
                store.traces.set_state(trace, OPEN)
    return new.n


def run_unmounted(
    store: Store, trace: Trace, worktree: Worktree, operation: str, arguments: Mapping[str, Any]
) -> Any:
    if store.layers.state(trace) is None:
        return record_move(store, trace, arguments) if operation == "move" else []
    dependencies = Dependencies(store, trace, worktree)
    dependencies.reset(pointers(store.trace_folder(trace)), None)
    operations = Operations(store, trace, dependencies)
    result = None
    if operation == "move":
        check_head(store, trace, arguments["head"])
        operations.adopter.check(operations.tree, bytes.fromhex(arguments["tree"]))
        result = record_move(store, trace, arguments)
        operations.adopt(arguments["tree"], arguments["base"])
    elif operation not in ("cut", "refresh"):
        result = getattr(operations, operation)(**arguments)
    if operations.saver.has_work:
        operations.cut_and_save()
    return result
