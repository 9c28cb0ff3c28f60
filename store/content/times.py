"""Modification times of a tree's entries. They are objects of their own, to stay out of the tree's hash."""

from __future__ import annotations

import struct
import time
from collections.abc import Sequence

from .objects import ID_SIZE


def encode_times(mtimes: Sequence[int], folders: Sequence[bytes]) -> bytes:
    """One time for each entry, then one times object for each folder, both in the tree's order."""
    return struct.pack(f"<I{len(mtimes)}q", len(mtimes), *mtimes) + b"".join(folders)


def decode_times(data: bytes) -> tuple[Sequence[int], list[bytes]]:
    (count,) = struct.unpack_from("<I", data)
    folders = [data[at : at + ID_SIZE] for at in range(4 + 8 * count, len(data), ID_SIZE)]
    return struct.unpack_from(f"<{count}q", data, 4), folders


def timestamp(nanoseconds: int) -> str:
    """RFC 3339 in UTC, to the millisecond."""
    seconds, rest = divmod(nanoseconds, 10**9)
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(seconds))}.{rest // 10**6:03}Z"
