"""File content. A small file is one object. A larger one is chunks, and an object that lists them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from overtrace.store.errors import Damaged, Refused

from .objects import ID_SIZE, Objects, object_id
from .trees import Entry

# Fixed, not cut by content: a mount knows which offsets were written, so it hashes only those chunks.
CHUNK = 256 << 10
# A list of chunks is one object, held in memory: 32 MB at this size.
MAX_FILE_SIZE = 256 << 30


def split(read: Callable[[int], bytes]) -> Iterator[bytes]:
    """The chunks of a buffered stream."""
    return iter(partial(read, CHUNK), b"")


def identify(chunks: Iterable[bytes]) -> bytes:
    """The id that this content would have, without storing it."""
    ids = [object_id(chunk) for chunk in chunks]
    return ids[0] if len(ids) == 1 else object_id(b"".join(ids))


class Files:
    def __init__(self, objects: Objects) -> None:
        self.objects = objects

    def put(self, data: bytes, mode: int, like: Entry | None = None) -> Entry:
        """Store a file or a symlink's target. `like` is its previous version."""
        return self.put_chunks((data[at : at + CHUNK] for at in range(0, len(data), CHUNK)), mode, like)

    def put_chunks(self, chunks: Iterable[bytes], mode: int, like: Entry | None = None) -> Entry:
        """Every chunk but the last must be `CHUNK` long."""
        earlier = iter(self._earlier_chunks(like))
        ids = []
        size = 0
        for chunk in chunks:
            size += len(chunk)
            if size > MAX_FILE_SIZE:
                raise Refused(f"a file is larger than {MAX_FILE_SIZE >> 30} GiB", "add it to .gitignore")
            ids.append(self.objects.put(chunk, next(earlier, None)))
        return self.join(ids, size, mode, like)

    def join(self, ids: list[bytes], size: int, mode: int, like: Entry | None = None) -> Entry:
        """The file made of these stored chunks."""
        if len(ids) == 1:
            return Entry(mode, size, ids[0])
        return Entry(mode, size, self.objects.put(b"".join(ids), like.id if like else None))

    def chunk_ids(self, entry: Entry) -> list[bytes]:
        if entry.size <= CHUNK:
            return [entry.id] if entry.size else []
        listed = self._listing(entry)
        return [listed[at : at + ID_SIZE] for at in range(0, len(listed), ID_SIZE)]

    def new_chunk_ids(self, old: Entry | None, new: Entry | None) -> set[bytes]:
        """Those that `new` has and `old` lacks. A folder has none."""
        return set(self.chunk_ids(new) if new else ()).difference(self.chunk_ids(old) if old else ())

    def chunk_id(self, entry: Entry, position: int) -> bytes:
        if entry.size <= CHUNK:
            return entry.id
        return self._listing(entry)[position * ID_SIZE : (position + 1) * ID_SIZE]

    def chunks(self, entry: Entry) -> Iterator[bytes]:
        return map(self.objects.get, self.chunk_ids(entry))

    def read(self, entry: Entry) -> bytes:
        """The whole file, in memory. Use `chunks` where it may be large."""
        return b"".join(self.chunks(entry))

    def _listing(self, entry: Entry) -> bytes:
        listed = self.objects.get(entry.id)
        if len(listed) != -(-entry.size // CHUNK) * ID_SIZE:
            raise Damaged(f"file {entry.id.hex()[:12]} has the wrong length", "run `overtrace check`")
        return listed

    def _earlier_chunks(self, like: Entry | None) -> list[bytes]:
        try:
            return self.chunk_ids(like) if like and not like.is_folder and like.id in self.objects else []
        except Damaged:
            return []
