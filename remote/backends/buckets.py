"""Where a remote's bytes live: the few things that a folder and an object store both offer."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from overtrace.remote.errors import Invalid, ReadOnly, Unreachable
from overtrace.system.durable import sync_folder

# Where each piece starts, and its length.
Ranges = Sequence[tuple[int, int]]


class Bucket(Protocol):
    """Every method may be retried, and called from any thread."""

    is_local: bool

    def read(self, keys: Sequence[str], limit: int) -> list[bytes | None]:
        """Each key's bytes, or None if it is absent. One that is longer than `limit` is refused."""

    def read_ranges(self, key: str, ranges: Ranges) -> list[bytes] | None:
        """A piece past the end comes back short."""

    def create(self, key: str, data: bytes) -> bool:
        """Store the bytes whole and durably, or return False if the key is taken."""

    def sizes(self, folder: str, start: str = "") -> dict[str, int]:
        """The names in a folder that sort after `start`, in one request."""

    def delete(self, keys: Sequence[str]) -> None:
        """Absent keys are no error."""


def check_size(key: str, size: int, limit: int) -> None:
    if size > limit:
        raise Invalid(f"{key} on the remote is larger than {limit:,} bytes")


class FolderBucket:
    is_local = True

    def __init__(self, root: Path) -> None:
        self.root = root

    def read(self, keys: Sequence[str], limit: int) -> list[bytes | None]:
        return [self._read(key, limit) for key in keys]

    def read_ranges(self, key: str, ranges: Ranges) -> list[bytes] | None:
        with self._reaching(), open(self.root / key, "rb", buffering=0) as file:
            return [file.read(length) for start, length in ranges if file.seek(start) == start]
        return None

    def create(self, key: str, data: bytes) -> bool:
        file = self.root / key
        # It sorts beside the real name, so that sweeping also removes what a killed writer leaves.
        temporary = file.with_name(f"{file.name}.{os.urandom(6).hex()}.tmp")
        with self._reaching(writing=True):
            self._make_folders(key)
            try:
                with open(temporary, "xb") as stream:
                    stream.write(data)
                    stream.flush()
                    os.fsync(stream.fileno())
                os.link(temporary, file)
            except FileExistsError:
                return False
            finally:
                temporary.unlink(missing_ok=True)
            sync_folder(file.parent)
            return True
        return False

    def sizes(self, folder: str, start: str = "") -> dict[str, int]:
        found = {}
        with self._reaching():
            for name in os.listdir(self.root / folder):
                if name > start:
                    with self._reaching():
                        found[name] = (self.root / folder / name).stat().st_size
        return found

    def delete(self, keys: Sequence[str]) -> None:
        for key in keys:
            with self._reaching(writing=True):
                (self.root / key).unlink()

    def _read(self, key: str, limit: int) -> bytes | None:
        with self._reaching(), open(self.root / key, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            check_size(key, size, limit)
            return file.read(size)
        return None

    def _make_folders(self, key: str) -> None:
        folder = self.root
        for name in key.split("/")[:-1]:
            folder /= name
            if not folder.is_dir():
                folder.mkdir(exist_ok=True)
                sync_folder(folder.parent)

    @contextmanager
    def _reaching(self, writing: bool = False) -> Iterator[None]:
        """Leave the block quietly for an absent key, but not for a disk that is unplugged."""
        try:
            yield
        except OSError as error:
            if isinstance(error, FileNotFoundError) and self.root.is_dir():
                return
            if writing and self.root.is_dir() and not os.access(self.root, os.W_OK):
                raise ReadOnly(f"you may not write to {self.root}", "ask its owner for access") from error
            raise Unreachable(
                f"cannot use the folder {self.root}: {error.strerror}",
                "check that it is mounted, writable and not full, on a filesystem with hard links",
            ) from error
