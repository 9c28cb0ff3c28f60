"""Search all that overtrace has stored, unpacked as docs/store-format.md and docs/remote-format.md say."""

import json
import os
import sqlite3
import struct
import subprocess
import sys
import zlib
from contextlib import closing, suppress
from pathlib import Path

import zstandard

_MAGIC = b"\x28\xb5\x2f\xfd"


def places_holding(values, *folders):
    """The files under these folders that hold one of the values, as it is or compressed.

    Another process reads them: closing a database's file here would drop this process's SQLite locks.
    """
    question = json.dumps([values, list(map(str, folders))])
    return json.loads(subprocess.check_output([sys.executable, "-P", __file__, question]))


def _search(values, folders):
    files = (Path(parent, name) for top in folders for parent, _, names in os.walk(top) for name in names)
    return sorted(
        {
            (str(file), value)
            for file in files
            for data in _readings(file)
            for value in values
            if value.encode() in data
        }
    )


def _readings(file):
    try:
        data = file.read_bytes() if file.is_file() else b""
    except FileNotFoundError:  # a background process has tidied up
        return
    yield data
    if data.startswith(b"OTP1"):
        yield from _pack_objects(data)
    elif data.startswith(b"OTL"):
        yield zstandard.ZstdDecompressor().stream_reader(data[5:]).read()
    elif data.startswith(b"x"):
        with suppress(zlib.error):  # else it is no loose object of git
            yield zlib.decompress(data)
    elif file.name == "store.db":
        yield from _store_objects(file)


def _unpack(frame, size, base):
    raw = base and zstandard.ZstdCompressionDict(base, zstandard.DICT_TYPE_RAWCONTENT)
    return zstandard.ZstdDecompressor(raw or None).stream_reader(_MAGIC + frame).read(size)


def _pack_objects(pack):
    [count], found = struct.unpack_from("<I", pack, 4), []
    start = 8 + 44 * count
    for _, size, length, base in struct.iter_unpack("<32sIII", pack[8:start]):
        found.append(_unpack(pack[start : start + length], size, found[base - 1] if base else None))
        start += length
    return found


def _store_objects(file):
    with closing(sqlite3.connect(f"file:{file}?mode=ro", uri=True)) as db:
        rows = {n: rest for n, *rest in db.execute("SELECT n, data, size, base FROM objects")}

    def load(n):
        frame, size, base = rows[n]
        return _unpack(frame, size, base and load(base))

    return map(load, rows)


if __name__ == "__main__":
    print(json.dumps(_search(*json.loads(sys.argv[1]))))
