"""Read the paths in one of git's index files, as gitformat-index(5) lays them out.

Git is not asked, since a sandbox may have written the file, and a mount's daemon must not wait for a process.
"""

from __future__ import annotations

import struct

_HEADER = struct.Struct(">4sII")
# An entry starts with ten 32-bit fields of `stat`, then the object's name.
_STAT_SIZE = 40
_NAME_SIZES = (20, 32)
_EXTENDED, _PATH_LENGTH = 0x4000, 0xFFF
_LONGEST_PATH = 1 << 14


def index_paths(data: bytes) -> tuple[list[bytes], str | None]:
    """The paths, and the name of the file that holds the rest of a split index. Raises `ValueError`."""
    for name_size in _NAME_SIZES:
        try:
            return _parse(data, name_size)
        except (ValueError, IndexError, struct.error):
            continue  # the file does not say which hash it uses
    raise ValueError("not an index that git wrote")


def may_hold(data: bytes, path: bytes) -> bool:
    """False if the index certainly has nothing at or under the path. Much quicker than parsing it."""
    has_whole_paths = data[4:8] in (b"\0\0\0\2", b"\0\0\0\3")
    return not has_whole_paths or path + b"\0" in data or path + b"/" in data or b"link\0" in data


def _parse(data: bytes, name_size: int) -> tuple[list[bytes], str | None]:
    signature, version, count = _HEADER.unpack_from(data)
    if signature != b"DIRC" or version not in (2, 3, 4):
        raise ValueError
    at, path, paths = _HEADER.size, b"", []
    for _ in range(count):
        start = at + _STAT_SIZE + name_size
        flags = data[start] << 8 | data[start + 1]
        start += 4 if flags & _EXTENDED else 2
        prefix = b""
        if version == 4:
            dropped, start = _varint(data, start)
            prefix = path[: len(path) - dropped]
        end = data.index(0, start)
        path = prefix + data[start:end]
        if min(len(path), _PATH_LENGTH) != flags & _PATH_LENGTH or len(path) > _LONGEST_PATH:
            raise ValueError
        paths.append(path.rstrip(b"/"))
        at = end + 1 if version == 4 else at + ((end - at + 8) & ~7)
    shared = None
    while at < len(data) - name_size:
        extension, size = struct.unpack_from(">4sI", data, at)
        if extension == b"link":
            shared = f"sharedindex.{data[at + 8 : at + 8 + name_size].hex()}"
        at += 8 + size
    if at != len(data) - name_size:
        raise ValueError
    # A split index leaves out the paths of entries that replace shared ones.
    return list(filter(None, paths)), shared


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = data[at] & 0x7F
    while data[at] & 0x80 and value < _LONGEST_PATH:
        at += 1
        value = (value + 1) << 7 | data[at] & 0x7F
    return value, at + 1
