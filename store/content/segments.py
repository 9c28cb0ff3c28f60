"""Large content, kept in plain files beside the database.

SQLite writes everything twice, to its log and then to the database, a page at a time. So when a mount saves
a lot at once, the large pieces go end to end into one new file, a segment, and the table `extents` says where
each lies. A segment is on the disk before a row refers to it, and a row is gone from the disk before its
bytes are, so a power cut finds no row without its bytes.
"""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple

from overtrace.store.errors import DiskFull
from overtrace.store.sqlite.database import Database

# A smaller piece takes only a few of SQLite's pages.
SMALLEST = 16 << 10
_UNUSED = "object IS NULL AND block IS NULL"
# FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE
_PUNCH_HOLE = 3
_WRITEBACK_STEP = 1 << 20

Owner = Literal["object", "block"]


class Extent(NamedTuple):
    segment: int
    start: int
    length: int


class Segments:
    def __init__(self, db: Database) -> None:
        self.db = db
        self.folder = db.path.with_name("segments")
        self.is_writing = False
        # The segment that is being written, and how much of it is written, on its way to the disk, and there.
        self._file = self._number = -1
        self._written = self._started = self._synced = 0

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Let `append` fill one segment. The transactions that refer to it must end inside."""
        self.is_writing = True
        try:
            yield
        finally:
            self.is_writing = False
            if self._file >= 0:
                os.close(self._file)
                self._file = -1
                if not self.db.row("SELECT 1 FROM extents WHERE segment = ? LIMIT 1", self._number):
                    self._path(self._number).unlink(missing_ok=True)

    def append(self, data: bytes | bytearray) -> Extent | None:
        """None if the data belongs in its row. Otherwise pass the extent to `add`."""
        if not self.is_writing or len(data) < SMALLEST:
            return None
        with self._translated():
            if self._file < 0:
                self._create()
            start, rest = self._written, memoryview(data)
            while rest:
                count = os.pwrite(self._file, rest, self._written)
                self._written, rest = self._written + count, rest[count:]
            if self._written - self._started >= _WRITEBACK_STEP:
                # This starts the writeback, so that `sync` has little left to wait for.
                end = self._written - self._written % _WRITEBACK_STEP
                os.posix_fadvise(self._file, self._started, end - self._started, os.POSIX_FADV_DONTNEED)
                self._started = end
        return Extent(self._number, start, len(data))

    def sync(self) -> None:
        """`add` does this too, but there it holds up every other writer."""
        if self._file >= 0 and self._synced < self._written:
            with self._translated():
                os.fdatasync(self._file)
                if not self._synced:
                    _sync_folder(self.folder)
            self._synced = self._written

    def add(self, extent: Extent, owner: Owner, n: int | None) -> None:
        """Give the extent to a row whose own `data` is empty. With no row, it is left for `reclaim`."""
        self.sync()
        self.db.run(f"INSERT INTO extents (segment, start, length, {owner}) VALUES (?, ?, ?, ?)", *extent, n)

    def read(self, owner: Owner, n: int) -> bytes:
        """Empty or short if the bytes are lost, which the row's hash or checksum then shows."""
        row = self.db.row(f"SELECT segment, start, length FROM extents WHERE {owner} = ?", n)
        if row is None:
            return b""
        try:
            with open(self._path(row[0]), "rb", buffering=0) as file:
                file.seek(row[1])
                return file.read(row[2])
        except FileNotFoundError:
            return b""

    def size(self) -> int:
        return int(self.db.value("SELECT ifnull(sum(length), 0) FROM extents"))

    def reclaim(self, at_least: int = 1) -> None:
        """Erase the bytes of deleted rows, if there are this many. Call it outside any transaction."""
        if self.db.value(f"SELECT total(length) FROM extents WHERE {_UNUSED}") >= at_least:
            self._erase([n for (n,) in self.db.rows(f"SELECT DISTINCT segment FROM extents WHERE {_UNUSED}")])

    def reclaim_all(self) -> None:
        """Also erase what failed and killed writers left."""
        self._erase([int(path.name, 16) for path in self.folder.glob("[0-9a-f]" * 16)])

    def _erase(self, segments: list[int]) -> None:
        query = f"SELECT start, length, {_UNUSED} FROM extents WHERE segment = ? ORDER BY start"
        found = {n: self.db.rows(query, n) for n in segments if self._is_finished(n)}
        if not found:
            return
        with self.db.transaction(durable=True):
            pass
        for n, extents in found.items():
            kept = [(start, length) for start, length, is_unused in extents if not is_unused]
            with suppress(FileNotFoundError):  # another process was quicker
                if kept:
                    _erase_around(self._path(n), kept)
                else:
                    self._path(n).unlink()
        erased = [(n, start) for n, extents in found.items() for start, _, is_unused in extents if is_unused]
        with self.db.transaction():
            self.db.run_many("DELETE FROM extents WHERE segment = ? AND start = ?", erased)

    def _is_finished(self, segment: int) -> bool:
        """Whether no more rows can come to refer to it. Its writer locks it before the first byte."""
        import fcntl

        try:
            with open(self._path(segment), "rb") as file:
                if not os.fstat(file.fileno()).st_size:
                    return False
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        except FileNotFoundError:
            pass
        return True

    def _create(self) -> None:
        import fcntl

        if not self.folder.exists():
            self.folder.mkdir(mode=0o700, exist_ok=True)
            _sync_folder(self.folder.parent)
        self._number = int.from_bytes(os.urandom(8)) >> 1
        self._written = self._started = self._synced = 0
        self._file = os.open(self._path(self._number), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        fcntl.flock(self._file, fcntl.LOCK_EX)

    def _path(self, segment: int) -> Path:
        return self.folder / f"{segment:016x}"

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            message = f"the disk that holds {self.folder} is full"
            raise DiskFull(message, "free some space and try again") from error


def _sync_folder(path: Path) -> None:
    folder = os.open(path, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def _erase_around(path: Path, kept: list[tuple[int, int]]) -> None:
    import ctypes

    punch = getattr(ctypes.CDLL(None), "fallocate", None)
    with open(path, "r+b") as file:
        gap = 0
        for start, length in [*kept, (os.fstat(file.fileno()).st_size, 0)]:
            place = ctypes.c_long(gap), ctypes.c_long(start - gap)
            if start > gap and (punch is None or punch(file.fileno(), _PUNCH_HOLE, *place)):
                file.seek(gap)  # the filesystem has no holes, but redacted bytes must go all the same
                file.write(bytes(start - gap))
            gap = start + length
