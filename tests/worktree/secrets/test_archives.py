import bz2
import gzip
import io
import lzma
import random
import tarfile
import zipfile
import zlib

import pytest
import zstandard

from overtrace.worktree.secrets import archives
from overtrace.worktree.secrets.archives import Unreadable, archive_format, pieces
from support.archives import tarred, zipped

TEXT = b"padding " * 50 + b"the needle" + b" padding" * 50


def unpacked(data, name=b"file"):
    return b"".join(piece.data for piece in pieces(name, io.BytesIO(data)))


def debian_package(content):
    return b"!<arch>\n" + b"%-48s%-10d`\n" % (b"data.tar.xz", len(content)) + content


PACKED = {
    "gzip": gzip.compress(TEXT),
    "two gzips": gzip.compress(b"first") + gzip.compress(TEXT),
    "bzip2": bz2.compress(TEXT),
    "xz": lzma.compress(TEXT),
    "lzma": lzma.compress(TEXT, lzma.FORMAT_ALONE),
    "zstd": zstandard.compress(TEXT),
    "zlib": zlib.compress(TEXT),
    "zip": zipped({"a": b"", "b": TEXT}),
    "zip with bzip2": zipped({"b": TEXT}, zipfile.ZIP_BZIP2),
    "program and zip": b"#!/bin/sh\n" + zipped({"b": TEXT}),
    "nested": gzip.compress(tarred({"a" * 200: b"", "lib.jar": zipped({"x.gz": gzip.compress(TEXT)})})),
    "deb": debian_package(lzma.compress(tarred({"a": TEXT}, tarfile.GNU_FORMAT))),
    "utf-16 inside": gzip.compress(TEXT.decode().encode("utf-16")),
    "unfinished gzip": gzip.compress(TEXT)[:-8],
    "unfinished zip": zipped({"b": TEXT})[:-30],
    "unfinished tar": gzip.compress(tarred({"a": TEXT + random.Random(0).randbytes(99_000)}))[:50_000],
}


@pytest.mark.parametrize("kind", PACKED)
def test_what_is_packed_is_read(kind):
    data = PACKED[kind]
    assert archive_format(b"file", data, data)
    assert b"the needle" in unpacked(data)


def test_what_cannot_be_read_is_reported(monkeypatch):
    monkeypatch.setattr(archives, "MOST_BYTES", 1 << 20)
    monkeypatch.setattr(archives, "MOST_MEMBERS", 20)
    deep, encrypted = TEXT, bytearray(zipped({"a": TEXT}))
    for _ in range(7):
        deep = gzip.compress(deep)
    encrypted[encrypted.index(b"PK\x01\x02") + 8] |= 1
    for data, why in [
        (deep, "nested"),
        (encrypted, "encrypted"),
        (gzip.compress(bytes(2 << 20)), "unpacks to more"),
        (zipped({str(n): b"" for n in range(30)}), "more than 20 files"),
        (b"7z\xbc\xaf\x27\x1c" + bytes(50), "7z"),
        (gzip.compress(TEXT)[:-8] + bytes(8), "damaged"),
    ]:
        with pytest.raises(Unreadable, match=why):
            unpacked(bytes(data))


@pytest.mark.parametrize("data", [b"x\x9c is no zlib stream" * 9, b"BZh9 is text", b"PK", b"PACK my box"])
def test_text_that_starts_like_an_archive_is_text(data):
    assert unpacked(data) == data
