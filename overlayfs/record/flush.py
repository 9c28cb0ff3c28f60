"""Bring the database up to date with a layer, in one transaction.

`Saver.collect` and `Saver.release` run on the layer's thread and are quick. `write` does the hashing,
compression and SQL between them, on any thread, and can be tried again after a failure.
"""

from __future__ import annotations

import stat
from contextlib import nullcontext
from itertools import islice
from typing import NamedTuple

from overtrace.overlayfs.layer.content import Content
from overtrace.overlayfs.layer.namespace import Layer
from overtrace.overlayfs.layer.nodes import Block, File, FileVersion, Folder, Node, Version
from overtrace.store.checkpoints import KEPT_PATHS
from overtrace.store.content.files import CHUNK
from overtrace.store.content.segments import SMALLEST, Extent
from overtrace.store.content.trees import EMPTY, Entry
from overtrace.store.diff.trees import changed_paths
from overtrace.store.errors import Damaged, OvertraceError
from overtrace.store.layers import LAST_POSITION
from overtrace.store.store import Store
from overtrace.store.traces import Trace
from overtrace.system import log
from overtrace.worktree.secrets.patterns import is_secret_name

from .capture import Capture
from .recorder import Cut, Recorder
from .versions import Resolver

# With this much in large blocks, a segment pays for its syncs. So does erasing this much of deleted ones.
_WORTH_A_SEGMENT = 1 << 20


class _NodeState(NamedTuple):
    # The columns of `layer_nodes` from `inode` to `ctime`.
    attributes: tuple[int, ...]
    beneath: Entry | None
    kept: int
    times: bytes | None
    source: bytes | None
    version: Version | None
    # The positions whose rows change.
    blocks: dict[int, Block | None]
    is_captured: bool
    # Whether an earlier save has given it rows.
    is_stored: bool


class Batch(NamedTuple):
    cuts: list[Cut]
    nodes: list[_NodeState]
    # Folder, name and inode.
    links: list[tuple[int, bytes, int | None]]
    unlinks: list[tuple[int, bytes]]
    forgotten: list[int]
    dead_blocks: list[int]
    root: Version | None
    next_inode: int
    has_uncut: bool
    # Whether a file that is named like a secret has changed.
    has_secrets: bool


class Written(NamedTuple):
    resolver: Resolver
    rows: dict[Block, int]


class Saver:
    def __init__(self, layer: Layer, content: Content, capture: Capture, recorder: Recorder) -> None:
        self.layer = layer
        self.content = content
        self.capture = capture
        self.recorder = recorder
        # The rows of blocks that nothing in memory refers to any more.
        self.dead_rows: list[int] = []
        self._saved_as_uncut = layer.root.is_queued

    @property
    def has_work(self) -> bool:
        layer = self.layer
        return bool(
            layer.unsaved_nodes
            or layer.unsaved_links
            or layer.forgotten
            or self.recorder.cuts
            or self.dead_rows
            or self.content.promoting
            or self._saved_as_uncut != layer.root.is_queued
        )

    def collect(self) -> Batch:
        layer = self.layer
        if self.content.promoting:
            self.content.promote()
        nodes = list(map(self._state, layer.unsaved_nodes))
        for node in layer.unsaved_nodes:
            node.is_stored = True
            if isinstance(node, File):
                node.unsaved = None
        links, unlinks = [], []
        for folder, name in layer.unsaved_links:
            if name in folder.own and folder.inode in layer.nodes:
                child = folder.own[name]
                links.append((folder.inode, name, child.inode if child else None))
            else:
                unlinks.append((folder.inode, name))
                if name not in (folder.recorded or ()) and folder.version is None:
                    folder.touched.discard(name)  # no cut visits an ignored folder to do this
        dead = [self.dead_rows.pop() for _ in range(len(self.dead_rows))]
        batch = Batch(
            *(self.recorder.cuts, nodes, links, unlinks, layer.forgotten, dead),
            *(layer.root.version, layer.next_inode, layer.root.is_queued),
            has_secrets=any(is_secret_name(name) for node in layer.unsaved_nodes for _, name in node.links),
        )
        self.recorder.cuts, layer.forgotten = [], []
        layer.unsaved_nodes, layer.unsaved_links = set(), set()
        self.content.epoch += 1
        self.content.unsaved_bytes = 0
        self._saved_as_uncut = batch.has_uncut
        return batch

    def release(self, batch: Batch, written: Written) -> None:
        """Let go of what the database now holds."""
        for block, row in written.rows.items():
            block.row, block.dead_rows, block.data = row, self.dead_rows, None
        for block, id in written.resolver.block_ids.items():
            block.object, block.data = id, None
        saved_whole = {state.version for state in batch.nodes if type(state.version) is FileVersion}
        newest = {v.node: v for v in written.resolver.entries if isinstance(v, FileVersion) and v.node}
        for node, version in newest.items():
            if node.inode in self.layer.nodes:
                self._rest_on(node, version, written.resolver.entries[version], version in saved_whole)
        written.resolver.publish()

    def _state(self, node: Node) -> _NodeState:
        rdev = node.rdev if isinstance(node, File) else 0
        times = (node.atime, node.mtime, node.ctime)
        attributes = (node.inode, node.mode, node.uid, node.gid, rdev, node.size, *times)
        if isinstance(node, Folder):
            return _NodeState(
                attributes, node.beneath, 0, node.times, node.source, node.version, {}, False, True
            )
        assert isinstance(node, File)
        present = node.blocks or {}
        blocks = {position: present.get(position) for position in node.unsaved or ()}
        is_captured = node.size >= CHUNK and stat.S_ISREG(node.mode) and self.capture.holds(node)
        return _NodeState(
            attributes, node.beneath, node.kept, None, None, node.version, blocks, is_captured, node.is_stored
        )

    def _rest_on(self, node: File, version: FileVersion, entry: Entry, saved_whole: bool) -> None:
        """Put a stored version beneath its file, in place of the blocks that it took in."""
        blocks = node.blocks or {}
        if node.shrinks == version.shrinks:
            node.blocks = {at: b for at, b in blocks.items() if version.blocks.get(at) is not b} or None
            node.beneath, node.kept = entry, entry.size
            if node.version is version:
                node.version = entry
            outdated = set() if saved_whole else blocks.keys() - (node.blocks or {}).keys()
        else:
            # The file keeps its blocks, whose rows went if it was saved as that version.
            outdated = set(blocks) if saved_whole else set()
        if outdated:
            node.unsaved = outdated.union(node.unsaved or ())
            self.layer.unsaved_nodes.add(node)


def write_mounted(store: Store, trace: Trace, batch: Batch, durable: bool) -> Written:
    """`write`, for a daemon, which is where large content comes from."""
    sizes = (len(block.data or b"") for state in batch.nodes for block in state.blocks.values() if block)
    is_large = sum(size for size in sizes if size >= SMALLEST) >= _WORTH_A_SEGMENT
    with store.segments.writing() if is_large else nullcontext():
        written = write(store, trace, batch, durable)
    try:
        store.segments.reclaim(at_least=_WORTH_A_SEGMENT)
    except (OSError, OvertraceError) as error:  # the batch is stored, so it must not be tried again
        log.warning("deleted content could not be erased yet: %s", error)
    return written


def write(store: Store, trace: Trace, batch: Batch, durable: bool = False, record: bool = True) -> Written:
    """Without `record`, the cuts change the layer's tree but make no checkpoints."""
    with store.pinned():
        resolver = Resolver(store)
        # Not the layer's own tree, which is behind until a restore has been saved.
        before = store.traces.head(store.traces.get(trace.n)).tree if batch.cuts else EMPTY
        checkpoints = []
        for cut in batch.cuts:
            tree = resolver.resolve(cut.versions).id
            if tree != before and record:
                paths = list(islice(changed_paths(store.trees, before, tree), KEPT_PATHS + 1))
                checkpoints.append((cut, tree, paths))
                if cut.writer and not batch.has_secrets:
                    cut.writer.describe()  # it keeps the result, so that the transaction is short
            before = tree
        for state in batch.nodes:
            if state.is_captured and not state.version:
                _store_streamed(resolver, state)
        extents = _append_blocks(store, batch, resolver)
        store.segments.sync()
        with store.db.transaction(durable):
            _write_names(store, trace, batch, resolver)
            rows = _write_blocks(store, trace, batch, resolver, extents)
            if batch.has_secrets:
                _remember_secrets(store, trace)
            for cut, tree, paths in checkpoints:
                process = cut.writer.describe() if cut.writer else None
                store.traces.append(trace, tree, cut.cause, process=process, when=cut.time, paths=paths)
            root = resolver.entry(batch.root).id if batch.root else EMPTY
            store.layers.set_state(trace, root, batch.next_inode, batch.has_uncut if record else -1)
        return Written(resolver, rows)


def _remember_secrets(store: Store, trace: Trace) -> None:
    """From then on every scrubber of this store knows those of the trace's own `.env`."""
    from overtrace.worktree.secrets.scrubber import Scrubber

    try:
        Scrubber(store_folder=store.folder).learn_trace(store, trace.n)
    except Damaged as error:  # that must not cost the other files their save
        log.warning("a file of secrets cannot be read: %s", error.message)


def _store_streamed(resolver: Resolver, state: _NodeState) -> None:
    """A cut will want these chunks as objects, so write them once and not twice."""
    for position, block in state.blocks.items():
        if block and block.is_streamed and len(block.data or b"") == CHUNK:
            resolver.store_block(block, resolver.chunk_like(state.beneath, position))


def _write_names(store: Store, trace: Trace, batch: Batch, resolver: Resolver) -> None:
    store.layers.drop_nodes(trace, batch.forgotten)
    store.layers.drop_links(trace, batch.unlinks)
    store.layers.put_links(trace, batch.links)
    rows = []
    for attributes, beneath, kept, times, source, version, _, _, _ in batch.nodes:
        cut = None
        if version and stat.S_ISDIR(attributes[1]):
            cut = resolver.entry(version).id
        elif version:
            beneath = resolver.entry(version)
            kept = beneath.size
        below = (beneath.id, beneath.size) if beneath else (None, 0)
        rows.append((*attributes, *below, kept, times, source, cut))
    store.layers.put_nodes(trace, rows)


def _append_blocks(store: Store, batch: Batch, resolver: Resolver) -> dict[Block, Extent | None]:
    """The blocks that need a row, and where the large ones have gone."""
    return {
        block: store.segments.append(block.data)
        for state in batch.nodes
        if not state.version
        for block in state.blocks.values()
        if block and block.data is not None and block not in resolver.block_ids
    }


def _write_blocks(
    store: Store, trace: Trace, batch: Batch, resolver: Resolver, extents: dict[Block, Extent | None]
) -> dict[Block, int]:
    """Returns the rows of the new blocks."""
    rows = {block: store.layers.add_block(block.data or b"", extent) for block, extent in extents.items()}
    # Each is an inode and a range of its positions.
    replaced = [(inode, 0, LAST_POSITION) for inode in batch.forgotten]
    chunks = []
    for state in batch.nodes:
        inode = state.attributes[0]
        if state.version:
            if state.is_stored and not stat.S_ISDIR(state.attributes[1]):
                replaced.append((inode, 0, LAST_POSITION))
            continue
        for position, block in state.blocks.items():
            if state.is_stored:
                replaced.append((inode, position, position))
            if block:
                id = block.object or resolver.block_ids.get(block)
                chunks.append((inode, position, None if id else rows.get(block, block.row), id))
    store.layers.drop_chunks(trace, replaced)
    store.layers.put_chunks(trace, chunks)
    store.layers.drop_replaced(trace, batch.dead_blocks)
    return rows
