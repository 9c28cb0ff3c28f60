"""Give git the objects that a checkpoint stores."""

from __future__ import annotations

import hashlib
import struct
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from overtrace.store.errors import OvertraceError
from overtrace.store.store import Store
from overtrace.system import log

from . import lfs
from .command import Git
from .objects import hash_name
from .trace_state import LFS, StoredObject

_PACK_TYPES = {"commit": 1, "tree": 2, "blob": 3, "tag": 4}


def write_objects(store: Store, git: Git, lfs_folders: list[Path], objects: list[StoredObject]) -> None:
    """Git names each by its content and checks it, since it may come from another machine."""
    for each in objects:
        if each.kind == LFS and not lfs.find(lfs_folders, each.id):
            lfs.write(lfs_folders[0], each.id, store.files.chunks(each.entry))
    by_id = {each.id: each for each in objects if each.kind != LFS}
    missing = [by_id[id] for id in sorted(git.missing(by_id))]
    if not missing:
        return
    # Git never calls the empty tree missing, though `git fsck` needs it stored. `git stash -u` often has it.
    missing += [each for each in by_id.values() if each.kind == "tree" and not each.entry.size]
    digest = hashlib.new(hash_name(missing[0].id), usedforsecurity=False)
    with tempfile.TemporaryFile(dir=git.git_dir) as pack:
        for piece in _pack(store, missing):
            digest.update(piece)
            pack.write(piece)
        pack.write(digest.digest())
        pack.seek(0)
        try:
            git.take_pack(pack)
        except OvertraceError as error:
            if "No space left" in error.message:
                raise
            log.debug("git refuses the stored objects: %s", error.message)


def _pack(store: Store, objects: Sequence[StoredObject]) -> Iterator[bytes]:
    yield struct.pack(">4sII", b"PACK", 2, len(objects))
    for each in objects:
        size = each.entry.size
        header = bytearray([_PACK_TYPES[each.kind] << 4 | size & 15])
        size >>= 4
        while size:
            header[-1] |= 0x80
            header.append(size & 0x7F)
            size >>= 7
        yield bytes(header)
        compressor = zlib.compressobj(1)
        yield from map(compressor.compress, store.files.chunks(each.entry))
        yield compressor.flush()
