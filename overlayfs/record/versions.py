"""Turn the versions that a cut froze into stored files and trees."""

from __future__ import annotations

from overtrace.overlayfs.layer.content import block_bytes, chunk_bytes
from overtrace.overlayfs.layer.nodes import Block, FileVersion, FolderVersion, Version
from overtrace.store.content.files import CHUNK
from overtrace.store.content.objects import ID_SIZE
from overtrace.store.content.trees import EMPTY, FOLDER, Entry
from overtrace.store.errors import Damaged
from overtrace.store.store import Store

from .freeze import NewVersions

# No object has this id. It stands for a chunk that was found damaged, so that reading the chunk fails and
# `check` names the file, while everything else is still saved.
_LOST = bytes(ID_SIZE)


class Resolver:
    """It keeps its results to itself until `publish`, since they hold only if the commit succeeds."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.entries: dict[FileVersion | FolderVersion, Entry] = {}
        self.block_ids: dict[Block, bytes] = {}
        self._hole: bytes | None = None

    def entry(self, version: Version) -> Entry:
        """Its mode means nothing: that belongs to the name."""
        return version if isinstance(version, Entry) else version.entry or self.entries[version]

    def resolve(self, versions: NewVersions) -> Entry:
        """Store a cut, and return its root."""
        for version in versions:
            if isinstance(version, FolderVersion):
                self.entries[version] = self._store_folder(version)
        return self.entry(versions[-1])

    def store_file(self, version: FileVersion, like: Entry | None) -> Entry:
        if version.entry is None and version not in self.entries:
            like = like if like and not like.is_folder else version.beneath
            ids = self._unchanged_chunks(version)
            count = -(-version.size // CHUNK)
            ids += [b""] * (count - len(ids))
            for position in [at for at, id in enumerate(ids) if not id or at in version.blocks]:
                try:
                    ids[position] = self._store_chunk(version, position, like)
                except Damaged:
                    ids[position] = _LOST
            self.entries[version] = self.store.files.join(ids, version.size, 0, like)
        return self.entry(version)

    def store_block(self, block: Block, like: bytes | None) -> bytes:
        id = block.object or self.block_ids.get(block)
        if id is None:
            id = self.block_ids[block] = self._put(bytes(block_bytes(self.store, block)), like)
        return id

    def chunk_like(self, earlier: Entry | None, position: int) -> bytes | None:
        try:
            has_chunk = earlier and earlier.size > position * CHUNK and earlier.id in self.store.objects
            return self.store.files.chunk_id(earlier, position) if earlier and has_chunk else None
        except Damaged:
            return None

    def publish(self) -> None:
        for version, entry in self.entries.items():
            version.entry = entry
            # What it referred to could otherwise keep the whole history in memory.
            if isinstance(version, FileVersion):
                version.blocks, version.node = {}, None
            else:
                version.edits, version.previous = {}, None

    def _store_folder(self, version: FolderVersion) -> Entry:
        previous = self.entry(version.previous).id if version.previous else EMPTY
        before = self.store.trees.packed(previous)
        edits: dict[bytes, Entry | None] = {}
        for name, edit in version.edits.items():
            if edit is None:
                edits[name] = None
                continue
            mode, inner = edit
            # The version that had the name is the best base for a delta, even where the inode is new.
            is_file = isinstance(inner, FileVersion)
            stored = self.store_file(inner, before.get(name)) if is_file else self.entry(inner)  # type: ignore[arg-type]
            edits[name] = Entry(mode, stored.size, stored.id)
        return Entry(FOLDER, 0, self.store.objects.put(before.edited(edits), previous))

    def _unchanged_chunks(self, version: FileVersion) -> list[bytes]:
        beneath = version.beneath
        if beneath is None or not version.kept:
            return []
        try:
            ids = self.store.files.chunk_ids(beneath)
        except Damaged:
            ids = [_LOST] * -(-beneath.size // CHUNK)
        return ids if version.kept == version.size == beneath.size else ids[: version.kept // CHUNK]

    def _store_chunk(self, version: FileVersion, position: int, like: Entry | None) -> bytes:
        length = min(CHUNK, version.size - position * CHUNK)
        block = version.blocks.get(position)
        if block and length == CHUNK and (id := self.block_ids.get(block) or block.object):
            return id
        data = chunk_bytes(self.store, version.blocks, version.beneath, version.kept, position)
        if not data and length == CHUNK:
            self._hole = self._hole or self.store.objects.put(bytes(CHUNK))
            return self._hole
        if block and len(data) == CHUNK:
            return self.store_block(block, self.chunk_like(like, position))
        return self._put(bytes(data).ljust(length, b"\0"), self.chunk_like(like, position))

    def _put(self, data: bytes, like: bytes | None) -> bytes:
        """The store may have these bytes already, and a write must not come to rest on a damaged copy."""
        id = self.store.objects.put(data, like)
        try:
            self.store.objects.get(id)
        except Damaged:
            self.store.objects.rewrite(data)
        return id
