"""Tell whether a hard-linked file still has its bytes, when its size and mtime cannot.

A write in place changes the ctime, but so does each link that comes or goes, as with `rm -r node_modules`.
So once the ctime has changed, what is read is compared with checksums from when the file was kept.
"""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from overtrace.system.disk import status_of
from overtrace.system.durable import replace_file
from overtrace.system.log import ignoring

from .manifest import Dependency

_BLOCK = 256 << 10
_DIGITS = 8
# More than this for one trace is a data set, which is not worth reading whole.
_MOST_BYTES = 10 << 30


class Checksums:
    """Those of one manifest. Its file has a line for each link: the name, the ctime, and each block's CRC."""

    def __init__(self, file: Path, done_marker: Path) -> None:
        self.file = file
        self._done_marker = done_marker
        self._lines: dict[bytes, bytes] | None = None

    def record(self, links: Iterable[bytes], most_bytes: int | None = None) -> bool:
        """Returns False, having changed nothing, if more bytes than that would have to be read."""
        known = self._of_other_manifests()
        lines, wanted, size = [], [], 0
        for link in links:
            if status := status_of(link):
                key = b"%b %x" % (os.path.basename(link), status.st_ctime_ns)
                if key in known:
                    lines.append(b"%b %b" % (key, known[key]))
                elif size + status.st_size <= _MOST_BYTES:
                    size += status.st_size
                    wanted.append((link, key))
        if most_bytes is not None and size > most_bytes:
            return False
        for link, key in wanted:
            with ignoring(OSError), open(link, "rb") as file:  # a mount cannot read it either
                lines.append(b"%b %b" % (key, b"".join(map(_crc, iter(partial(file.read, _BLOCK), b"")))))
        replace_file(self.file, b"\n".join(lines))
        return True

    def read(self, link: bytes, entry: Dependency, descriptor: int, offset: int, size: int) -> bytes | None:
        """Read a file that the pool may hold under the name `link`. None if those bytes have changed."""
        data = os.pread(descriptor, size, offset)
        if not (self._may_have_changed(entry, descriptor) and (sums := self._of(link))):
            return data
        first, skipped = divmod(offset, _BLOCK)
        end = min(offset + size, entry.size)
        blocks = [os.pread(descriptor, _BLOCK, at) for at in range(offset - skipped, end, _BLOCK)]
        is_same = sums.startswith(b"".join(map(_crc, blocks)), first * _DIGITS)
        return b"".join(blocks)[skipped : skipped + size] if is_same else None

    def _may_have_changed(self, entry: Dependency, descriptor: int) -> bool:
        if (changed := os.fstat(descriptor).st_ctime_ns) == entry.ctime:
            return False
        kept = status_of(bytes(self._done_marker))
        return kept is not None and changed > kept.st_mtime_ns

    def _of(self, link: bytes) -> bytes | None:
        if self._lines is None and self.file.exists():  # another process may still be making it
            self._lines = {name: sums for name, _, sums in _rows(self.file)}
        return (self._lines or {}).get(link)

    def _of_other_manifests(self) -> dict[bytes, bytes]:
        newest = sorted(self.file.parent.glob("*.sums"), key=os.path.getmtime)[-1:]
        return {b"%b %b" % (name, ctime): sums for file in newest for name, ctime, sums in _rows(file)}


def _rows(file: Path) -> list[list[bytes]]:
    return [line.split(b" ") for line in file.read_bytes().splitlines()]


def _crc(block: bytes) -> bytes:
    return b"%08x" % zlib.crc32(block)
