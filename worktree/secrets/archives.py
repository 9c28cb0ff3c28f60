"""Read what archives and compressed files hold, within limits. Formats are told by content, not by name."""

from __future__ import annotations

import io
import re
import struct
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple

MOST_BYTES = 1 << 30
MOST_MEMBERS = 200_000
DEEPEST = 6
# A zip file is read from its end, so one inside another archive is held in memory.
LARGEST_INNER_ZIP = 128 << 20
# Longer than any credential's pattern or known value, for one that spans two pieces.
OVERLAP = 1024

_PIECE = 256 << 10
_HEAD = 512
UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")
_ZIP_MEMBER = b"PK\x03\x04"
_ZIP_END = b"PK\x05\x06"
# The standard library's readers answer a malformed header with any of these.
_MALFORMED = (OSError, EOFError, ValueError, IndexError, OverflowError, struct.error)
_FORMATS = {
    "gzip": rb"\x1f\x8b\x08",
    "bzip2": rb"BZh[1-9]1AY&SY",
    "xz": rb"\xfd7zXZ\0|\x5d\0\0[\0-\xff]{2}(?:\xff{8}|[\0-\xff]{4}\0{4})\0",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "zlib": rb"\x78[\x01\x9c\xda]",
    "zip": rb"PK\x03\x04",
    "tar": rb"[\0-\xff]{257}ustar",
    "ar": rb"!<arch>\n",
    # These have no reader here.
    "7z": rb"7z\xbc\xaf\x27\x1c",
    "RAR": rb"Rar!\x1a\x07",
    "LZ4": rb"\x04\x22\x4d\x18",
    "lzip": rb"LZIP\x01",
    "compress": rb"\x1f\x9d[\x89-\x90]",
    "cabinet": rb"MSCF\0{4}",
    "RPM": rb"\xed\xab\xee\xdb",
    "SquashFS": rb"hsqs[\0-\xff]{24}\x04\0",
    "git pack": rb"PACK\0\0\0[\x02\x03]|# v[23] git bundle\n",
}


class Unreadable(Exception):
    """Part of an archive cannot be inspected. The text completes "an archive that ..."."""


class Piece(NamedTuple):
    # The path inside the innermost archive.
    member: bytes
    data: bytes


def archive_format(name: bytes, head: bytes, tail: bytes = b"") -> str | None:
    """`head` and `tail` are the ends of the file. A zip file may follow a program that unpacks it."""
    found = next((kind for kind, magic in _FORMATS.items() if re.match(magic, head)), None)
    end = tail.rfind(_ZIP_END)
    comment_size = int.from_bytes(tail[end + 20 : end + 22], "little")
    if not found and end >= 0 and end + 22 + comment_size == len(tail):
        return "zip"
    return found or ("Brotli" if name.endswith(b".br") else None)


def pieces(name: bytes, file: IO[bytes]) -> Iterator[Piece]:
    """The content of a seekable file, unpacked, in pieces that overlap. Raises `Unreadable`."""
    import lzma
    import zipfile

    import zstandard

    size = file.seek(0, io.SEEK_END)
    file.seek(max(0, size - (64 << 10) - 22))
    tail = file.read()
    file.seek(0)
    kind = archive_format(name, file.read(_HEAD), tail)
    file.seek(0)
    reader = _Unpacker()
    damage = (zipfile.BadZipFile, lzma.LZMAError, zstandard.ZstdError, zlib.error)
    try:
        yield from reader.zip(file, 1) if kind == "zip" else reader.unpack(name, file.read, 0)
    except NotImplementedError as error:
        raise Unreadable("uses an unknown kind of compression") from error
    except (*damage, *_MALFORMED) as error:
        raise Unreadable("is damaged") from error


class _Source(io.RawIOBase):
    """A stream that starts with the bytes that were read to tell its format."""

    def __init__(self, head: bytes, read: Callable[[int], bytes]) -> None:
        self._head, self._read = head, read

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data, self._head = self._head[: len(buffer)], self._head[len(buffer) :]
        data = data or self._read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


class _Unpacker:
    def __init__(self) -> None:
        self._bytes = self._members = 0

    def unpack(self, name: bytes, read: Callable[[int], bytes], depth: int) -> Iterator[Piece]:
        self._members += 1
        if self._members > MOST_MEMBERS:
            raise Unreadable(f"holds more than {MOST_MEMBERS:,} files")
        source = io.BufferedReader(_Source(b"", self._counted(read)))
        head = source.read(_HEAD)
        kind = archive_format(name, head)
        stream = io.BufferedReader(_Source(head, source.read1))
        if kind is None or (kind == "zlib" and not _inflates(head)):
            yield from _plain(name, stream, head.startswith(UTF16_MARKS))
        elif depth >= DEEPEST:
            raise Unreadable(f"is nested more than {DEEPEST} deep")
        elif kind == "zip":
            yield from self.zip(io.BytesIO(_whole(stream)), depth + 1)
        elif kind in ("tar", "ar"):
            yield from (self._tar if kind == "tar" else self._ar)(stream, depth + 1)
        else:
            inner = re.sub(rb"\.(?:gz|bz2|xz|lzma|zst|zz)\Z", b"", name.rpartition(b"/")[2])
            yield from self.unpack(inner, _decompressing(kind, stream), depth + 1)

    def zip(self, file: IO[bytes], depth: int) -> Iterator[Piece]:
        import zipfile

        if not zipfile.is_zipfile(file):
            file.seek(0)
            yield from self._unfinished_zip(_whole(file), depth)
            return
        with zipfile.ZipFile(file) as archive:
            yield Piece(b"", archive.comment)
            for member in archive.infolist():
                if member.flag_bits & 0x41:
                    raise Unreadable("is encrypted")
                name = member.filename.encode(errors="replace")
                yield Piece(b"", name + b"\n" + member.comment)
                is_bounded = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
                if is_bounded:
                    with archive.open(member) as content:
                        yield from self.unpack(name, content.read, depth)
                elif member.compress_type == zipfile.ZIP_BZIP2:
                    # zipfile would expand it without a limit, so it is taken as stored and read as bzip2.
                    member.compress_type, member.file_size = zipfile.ZIP_STORED, member.compress_size
                    del member.CRC
                    with archive.open(member) as content:
                        yield from self.unpack(name, content.read, depth)
                else:
                    raise NotImplementedError

    def _unfinished_zip(self, data: bytes, depth: int) -> Iterator[Piece]:
        """A checkpoint may hold an archive that was still being written, and has no directory yet."""
        yield from _plain(b"", io.BytesIO(data), False)
        for found in re.finditer(_ZIP_MEMBER + rb"(?=[\0-\xff]{26})", data):
            flags, method, name_size, extra = struct.unpack_from("<6xHH16xHH", data, found.start())
            if flags & 1 or method not in (0, 8):
                raise Unreadable("is damaged")
            start = found.start() + 30
            rest = io.BytesIO(data)
            rest.seek(start + name_size + extra)
            read = _inflating(rest, -zlib.MAX_WBITS) if method else io.BytesIO(rest.read(_HEAD)).read
            yield from self.unpack(data[start : start + name_size], read, depth)

    def _tar(self, stream: IO[bytes], depth: int) -> Iterator[Piece]:
        """Header by header, since `tarfile` trusts the sizes in them and rejects an unfinished file."""
        import tarfile

        long_name = b""
        while block := stream.read(tarfile.BLOCKSIZE):
            if not block.strip(b"\0"):
                continue
            yield Piece(b"", block)
            try:
                header = tarfile.TarInfo.frombuf(block, "latin-1", "strict")
            except tarfile.HeaderError:  # something follows the archive
                yield from self.unpack(b"", io.BufferedReader(_Source(block, stream.read)).read, depth)
                return
            size = max(0, header.size) if header.type not in b"123456" else 0
            if header.type in b"xL" and size <= _PIECE:
                yield Piece(b"", labels := stream.read(size))
                named = re.search(rb" path=(.*)", labels) if header.type == b"x" else None
                long_name = named[1] if named else labels.rstrip(b"\0") if header.type == b"L" else b""
            else:
                yield from self._member(long_name or header.name.encode("latin-1"), stream, size, depth)
                long_name = b""
            stream.read(-size % tarfile.BLOCKSIZE)

    def _ar(self, stream: IO[bytes], depth: int) -> Iterator[Piece]:
        """Debian packages and static libraries."""
        stream.read(8)
        while len(header := stream.read(60)) == 60:
            size = abs(int(header[48:58]))
            yield from self._member(header[:16].rstrip(b" /"), stream, size, depth)
            stream.read(size % 2)

    def _member(self, name: bytes, stream: IO[bytes], left: int, depth: int) -> Iterator[Piece]:
        """The next `left` bytes of the stream."""

        def read(size: int) -> bytes:
            nonlocal left
            data = stream.read(min(size, left))
            left -= len(data)
            return data

        yield from self.unpack(name, read, depth)
        yield from _plain(name, io.BufferedReader(_Source(b"", read)), False)

    def _counted(self, read: Callable[[int], bytes]) -> Callable[[int], bytes]:
        def counted(size: int) -> bytes:
            try:
                data = read(size)
            except EOFError:  # it was still being written, and all that it holds has been read
                return b""
            self._bytes += len(data)
            if self._bytes > MOST_BYTES:
                raise Unreadable(f"unpacks to more than {MOST_BYTES >> 30} GiB")
            return data

        return counted


def _plain(name: bytes, stream: IO[bytes], is_wide: bool) -> Iterator[Piece]:
    before = b""
    while data := stream.read(_PIECE):
        data = data.replace(b"\0", b"") if is_wide else data
        yield Piece(name, before + data)
        before = data[-OVERLAP:]


def _whole(stream: IO[bytes]) -> bytes:
    data = stream.read(LARGEST_INNER_ZIP + 1)
    if len(data) > LARGEST_INNER_ZIP:
        raise Unreadable(f"holds a zip file of more than {LARGEST_INNER_ZIP >> 20} MiB")
    return data


def _decompressing(kind: str, stream: IO[bytes]) -> Callable[[int], bytes]:
    import bz2
    import gzip
    import lzma

    import zstandard

    if kind == "gzip":
        return gzip.GzipFile(fileobj=stream).read1
    if kind == "bzip2":
        return bz2.BZ2File(stream).read1
    if kind == "xz":
        return lzma.LZMAFile(stream).read1
    if kind == "zstd":
        return zstandard.ZstdDecompressor().stream_reader(stream, read_across_frames=True).read
    if kind == "zlib":
        return _inflating(stream, zlib.MAX_WBITS)
    raise Unreadable(f"is in the {kind} format")


def _inflating(stream: IO[bytes], window_bits: int) -> Callable[[int], bytes]:
    inflater = zlib.decompressobj(window_bits)

    def read(size: int) -> bytes:
        while not inflater.eof:
            source = inflater.unconsumed_tail or stream.read(16 << 10)
            if (data := inflater.decompress(source, size)) or not source:
                return data
        return b""

    return read


def _inflates(head: bytes) -> bool:
    """Two bytes are too few to tell zlib's format from other data."""
    try:
        zlib.decompressobj().decompress(head, _PIECE)
    except zlib.error:
        return False
    return True
