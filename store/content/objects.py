"""Bytes named by their BLAKE3 hash, compressed whole or as a delta against an earlier version."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

import zstandard
from blake3 import blake3

from overtrace.store.errors import Damaged
from overtrace.store.sqlite.database import Database

from .segments import Extent, Segments

ID_SIZE = 32
BY_ID = "substr(id, 1, 5) = substr(?1, 1, 5) AND id = ?1"

# Reading an object unpacks its whole chain of deltas. These bound that work.
MAX_DEPTH = 200
MAX_CHAIN_BYTES = 16 << 20
# New objects wait in memory, so that hashing and compression happen outside the write lock.
PENDING_BYTES = 8 << 20
CACHE_BYTES = 16 << 20

_FORMAT = zstandard.FORMAT_ZSTD1_MAGICLESS
_WHOLE = zstandard.ZstdCompressionParameters(format=_FORMAT, compression_level=1, write_content_size=False)


def object_id(data: bytes | bytearray) -> bytes:
    return blake3(data).digest()


class _Pending(NamedTuple):
    data: bytes
    packed: bytes
    base: bytes | None
    depth: int
    # Where `packed` has gone, in place of the row.
    extent: Extent | None = None


class Objects:
    """New objects reach the database with the next commit. Hold `Store.pinned` until they are referenced."""

    def __init__(self, db: Database) -> None:
        self.db = db
        self.segments = Segments(db)
        # Called with an id that the database lacks. It may store the object, for example from a remote.
        self.fetch: Callable[[bytes], None] = lambda _: None
        self._pending: dict[bytes, _Pending] = {}
        self._pending_bytes = 0
        self._cache: dict[bytes, bytes] = {}
        self._cache_bytes = 0
        self._compressor = zstandard.ZstdCompressor(compression_params=_WHOLE)
        self._decompressor = zstandard.ZstdDecompressor(format=_FORMAT)
        db.before_commit = self._insert_pending
        db.after_commit = self.drop_pending

    def __contains__(self, id: bytes) -> bool:
        return self._depth(id) is not None

    def put(self, data: bytes, like: bytes | None = None) -> bytes:
        """Store `data`, as a delta against the object `like` where that pays."""
        id = object_id(data)
        if id not in self:
            delta = self._delta(data, like) if like else None
            self._pending[id] = new = delta or self._spilled(self._whole(data))
            # What is in a segment costs the commit little, and each commit costs the segment a sync.
            self._pending_bytes += (len(data) // 8 if new.extent else len(data)) + 200
            if like:
                self._remember(id, data)  # what has changed once tends to change again
            if self._pending_bytes > PENDING_BYTES:
                self.flush()
        return id

    def get(self, id: bytes) -> bytes:
        """The object's bytes, checked against its id."""
        data = self._cache.get(id)
        if data is not None:
            return data
        if id in self._pending:
            return self._pending[id].data
        data = self.load(id)
        if data is None:
            self.fetch(id)
            data = self._pending[id].data if id in self._pending else self.load(id)
        if data is None:
            raise _damaged(id, "is missing from the store")
        self._remember(id, data)
        return data

    def load(self, id: bytes) -> bytes | None:
        """Read from the database itself, or return None if it has no such row."""
        try:
            return self._load(id)
        except Damaged:  # pruning may have erased an extent between the row's read and its own
            return self._load(id)

    def _load(self, id: bytes) -> bytes | None:
        row = self.db.row(f"SELECT n, base, size, data FROM objects WHERE {BY_ID}", id)
        if row is None:
            return None
        n, base, size, packed = row
        try:
            data = self._unpack_chain(id) if base else self._unpack(self._frame(n, packed), size, None)
        except (zstandard.ZstdError, TypeError, OverflowError, MemoryError) as error:
            raise _damaged(id, "cannot be unpacked") from error
        if object_id(data) != id:
            raise _damaged(id, "does not match its hash")
        return data

    def size(self, id: bytes) -> int | None:
        """The unpacked size, or None if the database has no such row."""
        size: int | None = self.db.value(f"SELECT size FROM objects WHERE {BY_ID}", id)
        return size

    def rewrite(self, data: bytes, like: bytes | None = None) -> None:
        """Store an object afresh, in its old row if it has one. `like` must be older than that row."""
        id = object_id(data)
        new = (self._delta(data, like) if like else None) or self._whole(data)
        with self.db.transaction():
            base = self.db.value(f"SELECT n FROM objects WHERE {BY_ID}", new.base) if new.base else None
            n = self.db.value(f"SELECT n FROM objects WHERE {BY_ID}", id)
            row = (n, id, base, new.depth, len(data), new.packed)
            self.db.run("INSERT OR REPLACE INTO objects VALUES (?, ?, ?, ?, ?, ?)", *row)
            self.db.run("UPDATE extents SET object = NULL WHERE object = ?", n)  # REPLACE fires no trigger

    def remove(self, ids: Iterable[bytes]) -> None:
        with self.db.transaction():
            self.db.run_many(f"DELETE FROM objects WHERE {BY_ID}", ((id,) for id in ids))

    def packed(self, id: bytes) -> tuple[bytes, int, bytes | None] | None:
        """The object as it is stored: its zstd frame, its size, and the object that it is a delta against."""
        base = "(SELECT b.id FROM objects b WHERE b.n = objects.base)"
        row = self.db.row(f"SELECT n, data, size, {base} FROM objects WHERE {BY_ID}", id)
        return (self._frame(*row[:2]), row[2], row[3]) if row else None

    def flush(self) -> None:
        """Commit the waiting objects, unless a transaction is open, whose commit will take them."""
        if self._pending:
            self.segments.sync()
            with self.db.transaction():
                pass

    def drop_pending(self) -> None:
        self._pending.clear()
        self._pending_bytes = 0

    def drop_cache(self) -> None:
        self._cache.clear()
        self._cache_bytes = 0

    def _depth(self, id: bytes) -> int | None:
        if id in self._pending:
            return self._pending[id].depth
        depth: int | None = self.db.value(f"SELECT depth FROM objects WHERE {BY_ID}", id)
        return depth

    def _whole(self, data: bytes) -> _Pending:
        return _Pending(data, self._compressor.compress(data), None, 0)

    def _spilled(self, new: _Pending) -> _Pending:
        extent = self.segments.append(new.packed)
        return _Pending(new.data, b"", None, 0, extent) if extent else new

    def _frame(self, n: int, packed: bytes) -> bytes:
        return packed or self.segments.read("object", n)

    def _delta(self, data: bytes, like: bytes) -> _Pending | None:
        depth = self._depth(like)
        if depth is None or depth >= min(MAX_DEPTH, MAX_CHAIN_BYTES // (len(data) + 1)):
            return None
        try:
            base = self.get(like)
        except Damaged:
            return None  # new work must not depend on a damaged object
        if len(base) < 8:  # zstd's smallest dictionary
            return None
        # The tables must be large enough to index all of the base, or matches far back are missed.
        window = max(10, (len(base) + len(data)).bit_length())
        parameters = zstandard.ZstdCompressionParameters(
            format=_FORMAT,
            write_content_size=False,
            strategy=zstandard.STRATEGY_FAST,
            window_log=window,
            hash_log=min(window - 3, 22),
            min_match=6,
        )
        compressor = zstandard.ZstdCompressor(compression_params=parameters, dict_data=_dictionary(base))
        packed = compressor.compress(data)
        return _Pending(data, packed, like, depth + 1) if len(packed) < len(data) * 0.9 else None

    def _unpack_chain(self, id: bytes) -> bytes:
        chain: list[tuple[bytes, int]] = []
        data = None
        # One statement, so that pruning in another process cannot change the chain halfway.
        links = self.db.each(
            f"""WITH RECURSIVE chain AS (
                    SELECT n, id, base, size, data FROM objects WHERE {BY_ID} UNION ALL
                    SELECT o.n, o.id, o.base, o.size, o.data FROM objects o, chain WHERE o.n = chain.base
                    LIMIT {MAX_DEPTH + 1}
                ) SELECT n, id, size, data FROM chain""",
            id,
        )
        for n, link, size, packed in links:
            if chain and (data := self._cache.get(link)) is not None:
                break
            chain.append((self._frame(n, packed), size))
        del links
        for packed, size in reversed(chain):
            data = self._unpack(packed, size, data)
        return data or b""

    def _unpack(self, packed: bytes, size: int, base: bytes | None) -> bytes:
        decompressor = self._decompressor
        if base is not None:
            decompressor = zstandard.ZstdDecompressor(dict_data=_dictionary(base), format=_FORMAT)
        return decompressor.stream_reader(packed).read(size)

    def _remember(self, id: bytes, data: bytes) -> None:
        if self._cache_bytes > CACHE_BYTES:
            self.drop_cache()
        self._cache[id] = data
        self._cache_bytes += len(data) + 200

    def _insert_pending(self) -> None:
        whole: list[tuple[bytes, _Pending]] = []
        others: list[tuple[bytes, _Pending]] = []
        for id, new in self._pending.items():
            (others if new.base or new.extent else whole).append((id, new))
        # Another process may have stored the same object meanwhile.
        insert = f"""INSERT INTO objects SELECT NULL, ?1, ?2, ?3, ?4, ?5
            WHERE NOT EXISTS (SELECT 1 FROM objects WHERE {BY_ID})"""
        self.db.run_many(insert, ((id, None, 0, len(new.data), new.packed) for id, new in whole))
        for id, new in others:
            if new.extent:
                n = self.db.value(f"{insert} RETURNING n", id, None, 0, len(new.data), b"")
                self.segments.add(new.extent, "object", n)
                continue
            base = self.db.row(f"SELECT n, depth FROM objects WHERE {BY_ID}", new.base)
            if base and base[1] < MAX_DEPTH:
                self.db.run(insert, id, base[0], base[1] + 1, len(new.data), new.packed)
            else:
                self.db.run(insert, id, None, 0, len(new.data), self._compressor.compress(new.data))


def _dictionary(base: bytes) -> zstandard.ZstdCompressionDict:
    return zstandard.ZstdCompressionDict(base, dict_type=zstandard.DICT_TYPE_RAWCONTENT)


def _damaged(id: bytes, problem: str) -> Damaged:
    return Damaged(f"object {id.hex()[:12]} {problem}", "run `overtrace check --repair`", object=id.hex())
