"""The bytes of a layer's files: written blocks, over stored or borrowed content."""

from __future__ import annotations

import errno
from collections.abc import Mapping

from overtrace.store.content.files import CHUNK, MAX_FILE_SIZE
from overtrace.store.content.trees import Entry
from overtrace.store.errors import Damaged
from overtrace.store.store import Store

from .namespace import Layer
from .nodes import Block, File, Later, failure

Bytes = bytes | bytearray | memoryview

# With more than this in memory, changes wait for a save.
MAX_UNSAVED_BYTES = 24 << 20
# Chunks of a dependency to copy before other requests are served.
_COPY_STEP = 16
# Blocks that one save may have to turn into objects. Writers wait while it does.
_PROMOTE_STEP = 32


def block_bytes(store: Store, block: Block) -> bytes | bytearray:
    data = block.data
    if data is not None:
        return data
    if block.object:
        return store.objects.get(block.object)
    return store.layers.block(block.row)


def chunk_bytes(
    store: Store, blocks: Mapping[int, Block] | None, beneath: Entry | None, kept: int, position: int
) -> bytes | bytearray:
    """One chunk, without the zeros that may end it."""
    block = blocks.get(position) if blocks else None
    if block:
        return block_bytes(store, block)
    if beneath is None or kept <= position * CHUNK:
        return b""
    return store.objects.get(store.files.chunk_id(beneath, position))[: kept - position * CHUNK]


class Content:
    def __init__(self, layer: Layer) -> None:
        self.layer = layer
        self.store = layer.store
        # Blocks of an earlier epoch are frozen, because a cut or a save refers to them.
        self.epoch = 1
        self.unsaved_bytes = 0
        # Large files that have just become captured, with the positions that are still plain blocks.
        self.promoting: dict[File, list[int]] = {}
        # Once is enough: steady writes could otherwise put a file's cut off for ever.
        self._promoted: set[int] = set()

    def read(self, node: File, offset: int, size: int) -> list[Bytes]:
        """The bytes, in pieces."""
        end = min(offset + size, node.size)
        if node.borrowed:
            return [self._read_borrowed(node, offset, end - offset)] if end > offset else []
        pieces: list[Bytes] = []
        while offset < end:
            position, start = divmod(offset, CHUNK)
            length = min(CHUNK - start, end - offset)
            chunk = chunk_bytes(self.store, node.blocks, node.beneath, node.kept, position)
            # A view of a block that can still change would stop it from growing.
            piece = (memoryview(chunk) if type(chunk) is bytes else chunk)[start : start + length]
            pieces.append(piece)
            if len(piece) < length:
                pieces.append(bytes(length - len(piece)))
            offset += length
        return pieces

    def read_all(self, node: File) -> bytes:
        return b"".join(self.read(node, 0, node.size))

    def write(self, node: File, offset: int, data: Bytes) -> None:
        end = offset + len(data)
        if end > MAX_FILE_SIZE:
            raise failure(errno.EFBIG)
        if node.borrowed:
            self.copy_up(node)
        if offset > node.size:
            self.resize(node, offset)
        # First the step that can fail, so that a failed write changes nothing.
        first, last = offset // CHUNK, (end - 1) // CHUNK
        if first != last and end % CHUNK:
            self._writable(node, last, False)
        buffers = [
            self._writable(node, position, offset <= position * CHUNK and end >= (position + 1) * CHUNK)
            for position in range(first, last + 1)
        ]
        start, done = offset - first * CHUNK, 0
        for buffer in buffers:
            length = min(CHUNK - start, len(data) - done)
            if len(buffer) < start:
                buffer.extend(bytes(start - len(buffer)))
            if len(buffer) == start:
                buffer += data[done : done + length]
            else:
                buffer[start : start + length] = data[done : done + length]
            start, done = 0, done + length
        self.unsaved_bytes += done
        if end > node.size:
            node.size = end
        self._rewritten(node)

    def resize(self, node: File, size: int) -> None:
        if size > MAX_FILE_SIZE:
            raise failure(errno.EFBIG)
        if node.borrowed:
            self.copy_up(node, size)
        # The chunk that is cut or padded is read now, when damage can still be reported to the caller.
        position, length = divmod(min(size, node.size), CHUNK)
        if length:
            del self._writable(node, position, False)[length:]
        if size < node.size:
            node.kept = min(node.kept, size)
            node.shrinks += 1
            if node.blocks:
                gone = [each for each in node.blocks if each * CHUNK >= size]
                node.unsaved = {*(node.unsaved or ()), *gone}
                for each in gone:
                    del node.blocks[each]
        node.size = size
        self._rewritten(node)

    def replace(self, node: File, entry: Entry) -> None:
        """Give the same inode other content, which the last cut already holds."""
        node.unsaved = {*(node.unsaved or ()), *(node.blocks or ())}
        node.blocks = node.borrowed = None
        node.beneath = node.version = entry
        node.mode, node.size, node.kept = entry.mode, entry.size, entry.size
        node.shrinks += 1
        self.layer.changed(node)

    def copy_up(self, node: File, limit: int = MAX_FILE_SIZE) -> None:
        """Take a borrowed file's content into the layer. A large one raises `Later` until it is all there."""
        if node.borrowed is None:
            return
        if node.borrowed.is_pointer:
            raise failure(errno.EPERM)
        first, count = len(node.blocks or ()), -(-min(limit, node.size) // CHUNK)
        self.layer.unsaved_nodes.add(node)
        for position in range(first, min(count, first + _COPY_STEP)):
            data = self._read_borrowed(node, position * CHUNK, CHUNK)
            self._writable(node, position, True).extend(data)
            self.unsaved_bytes += len(data)
        if first + _COPY_STEP < count:
            raise Later
        node.borrowed = None
        node.kept = 0
        self._rewritten(node)

    def is_quick_to_cut(self, node: File) -> bool:
        """Whether a cut of the file would be quick to save. If not, the next saves work towards that."""
        if node.beneath or len(node.blocks or ()) <= _PROMOTE_STEP or node.inode in self._promoted:
            return True
        plain = [at for at, block in (node.blocks or {}).items() if block.row and not block.object]
        if len(plain) > _PROMOTE_STEP:
            self.promoting.setdefault(node, plain)
        return len(plain) <= _PROMOTE_STEP

    def promote(self) -> None:
        """Have some blocks saved again as objects, as if they had just been streamed into a captured file."""
        node, positions = next(iter(self.promoting.items()))
        for position in positions[-_PROMOTE_STEP:]:
            if node.blocks and position in node.blocks and (position + 1) * CHUNK <= node.size:
                try:
                    data = self._writable(node, position, False)
                except Damaged:
                    continue  # the cut deals with it
                data.extend(bytes(CHUNK - len(data)))
                node.blocks[position].is_streamed = True
                self.layer.changed(node)
        del positions[-_PROMOTE_STEP:]
        if not positions:
            del self.promoting[node]
            self._promoted.add(node.inode)

    def _read_borrowed(self, node: File, offset: int, size: int) -> bytes:
        assert node.borrowed
        try:
            return self.layer.dependencies.read(node.borrowed, offset, size)
        except OSError as error:
            if error.errno == errno.ESTALE and node.links:
                self.layer.refresh_dependencies(node.links[0][0])
            raise

    def _writable(self, node: File, position: int, overwritten: bool) -> bytearray:
        if node.blocks is None:
            node.blocks = {}
        old = node.blocks.get(position)
        if old and old.epoch == self.epoch and old.data is not None:
            return old.data
        data = bytearray(
            b"" if overwritten else chunk_bytes(self.store, node.blocks, node.beneath, node.kept, position)
        )
        is_streamed = node.size < (position + 1) * CHUNK and (old.is_streamed if old else not data)
        node.blocks[position] = Block(data, self.epoch, is_streamed)
        if node.unsaved is None:
            node.unsaved = set()
        node.unsaved.add(position)
        self.unsaved_bytes += len(data)
        return data

    def _rewritten(self, node: File) -> None:
        node.version = None
        self.layer.changed(node)
        for folder, name in node.links:
            self.layer.touch(folder, name)
