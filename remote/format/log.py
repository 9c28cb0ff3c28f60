"""A remote repository: a log of numbered records, and the packs that they announce."""

from __future__ import annotations

import re
from typing import NamedTuple, Protocol

from overtrace.remote.backends.buckets import Bucket, Ranges
from overtrace.remote.errors import Invalid, Stale
from overtrace.store.content.objects import object_id
from overtrace.store.errors import Usage

from .packs import Slot, index_size, read_index
from .records import MAX_RECORD, Pack, Record, is_snapshot

DEFAULT_REPOSITORY = "default"
# Each retry means that another writer got through, so only a crowd uses them all.
_ATTEMPTS = 200
# Records are read this many at a time, newest first, since a snapshot makes older ones needless.
_PAGE = 32


class Position(NamedTuple):
    """The last record that a reader has seen. Its size and hash give away a log that was replaced."""

    number: int = 0
    size: int = 0
    hash: str = ""

    @classmethod
    def of(cls, number: int, record: bytes) -> Position:
        return cls(number, len(record), object_id(record).hex()[:32])


Log = list[tuple[int, bytes]]


class Remote(Protocol):
    """What sync needs of a remote. Each method may be retried."""

    def read_log(self, after: Position) -> Log | None:
        """The later records, from the newest snapshot on. None if this is not the log that was read."""

    def append(self, after: Position, record: bytes) -> int:
        """Give a record the next number. Raises `Stale` if a record since `after` conflicts with it.

        It counts only once `read_log` returns it: a snapshot may have overtaken it.
        """

    def check_writable(self) -> None:
        """Raises `ReadOnly` where that can be known before an upload."""

    def write_pack(self, name: str, data: bytes) -> None: ...

    def read_pack(self, name: str, ranges: Ranges) -> list[bytes]:
        """Raises `Stale` if the pack has been swept."""

    def sweep(self) -> None:
        """Delete the records and packs that the newest snapshot has replaced."""

    def close(self) -> None: ...


def check_repository_name(name: str) -> None:
    # Lower case only, since a folder may ignore case while a token's scope does not.
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]*(\.[a-z0-9_-]+)*", name) or len(name) > 80:
        raise Usage(f"{name!r} is not a repository name", "use up to 80 small letters, digits and . _ -")


def fetch_index(remote: Remote, pack: Pack) -> list[Slot]:
    (index,) = remote.read_pack(pack.name, [(0, index_size(pack.count))])
    if object_id(index) != pack.index_hash:
        raise Invalid(f"the index of pack {pack.name} is cut off or does not match its hash")
    return read_index(index)


class Repository:
    """A `Remote` in a bucket. The server is a thin shell around this class."""

    def __init__(self, bucket: Bucket, name: str) -> None:
        check_repository_name(name)
        self.bucket = bucket
        self._log = f"repositories/{name}/log"
        self._packs = f"repositories/{name}/packs"

    def read_log(self, after: Position) -> Log | None:
        gap = None
        while True:
            listed = self.bucket.sizes(self._log, _name(after.number - 1) if after.number else "")
            sizes = {int(name): size for name, size in listed.items() if re.fullmatch(r"[0-9]{12}", name)}
            newest = max(sizes, default=0)
            if newest <= after.number:
                if sizes.get(after.number, 0) != after.size:
                    return None
                # Where a read is a second request, the hash is compared once the log has grown.
                if not (newest and self.bucket.is_local):
                    return []
            log, absent = self._read_back(newest, max(after.number, 1))
            if absent is None:
                break
            if absent == gap:
                raise Invalid(f"record {gap} of the remote is missing", "restore it, or use a new remote")
            gap = absent  # swept while we read, so there is a newer snapshot
        if log[0][0] != after.number:
            return log
        return log[1:] if Position.of(*log[0]) == after else None

    def append(self, after: Position, record: bytes) -> int:
        scopes = Record.decode(record).facts.keys()
        for _ in range(_ATTEMPTS):
            others = self.read_log(after)
            if others is None or (others and is_snapshot(record)):
                raise Stale
            for number, other in others:
                if is_snapshot(other) or not scopes.isdisjoint(Record.decode(other).facts):
                    raise Stale
                after = Position.of(number, other)
            if self.bucket.create(f"{self._log}/{_name(after.number + 1)}", record):
                return after.number + 1
        raise Stale

    def check_writable(self) -> None:
        """A bucket tells only when it is written to."""

    def write_pack(self, name: str, data: bytes) -> None:
        if not self.bucket.create(f"{self._packs}/{name}", data):
            # Names are random, so this is a retry. But S3 also refuses a put that merely raced with another.
            self.read_pack(name, [(0, 1)])

    def read_pack(self, name: str, ranges: Ranges) -> list[bytes]:
        pieces = self.bucket.read_ranges(f"{self._packs}/{name}", ranges)
        if pieces is None:
            raise Stale(f"pack {name} is missing from the remote", "sync again, or restore the remote")
        return pieces

    def sweep(self) -> None:
        log = self.read_log(Position())
        if not log or not is_snapshot(log[0][1]):
            return
        epoch = _name(log[0][0])
        kept = {pack.name for _, record in log for pack in Record.decode(record).packs}
        # An upload in progress is named after this snapshot, or else `append` will refuse to announce it.
        for folder in (self._packs, self._log):
            old = sorted(name for name in self.bucket.sizes(folder) if name < epoch and name not in kept)
            self.bucket.delete([f"{folder}/{name}" for name in old])

    def close(self) -> None:
        """A bucket holds nothing open."""

    def _read_back(self, newest: int, oldest: int) -> tuple[Log, int | None]:
        """The records back to `oldest` or a snapshot, or else the number of one that is absent."""
        log: Log = []
        for top in range(newest, oldest - 1, -_PAGE):
            numbers = range(top, max(top - _PAGE, oldest - 1), -1)
            records = self.bucket.read([f"{self._log}/{_name(number)}" for number in numbers], MAX_RECORD)
            for number, record in zip(numbers, records, strict=True):
                if record is None:
                    return [], number
                log.append((number, record))
                if is_snapshot(record):
                    return log[::-1], None
        return log[::-1], None


def _name(number: int) -> str:
    return f"{number:012}"
