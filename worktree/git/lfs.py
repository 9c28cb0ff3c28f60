"""Git LFS's pointers and its folder of objects.

They are read and written here, since `git lfs` stores files under `.git` as it goes, and takes a server's
address from a `.lfsconfig` that a sandbox may have written.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from overtrace.store.content.files import split
from overtrace.store.errors import Damaged

# The specification's limit.
MAX_POINTER = 1024

_POINTER = re.compile(
    rb"version https://git-lfs\.github\.com/spec/v1\r?\n(?:.+\n)*?oid sha256:([0-9a-f]{64})\r?\nsize \d+"
)


def pointed_to(blob: bytes) -> str | None:
    """The id of the object, if this is a pointer."""
    found = _POINTER.match(blob) if len(blob) < MAX_POINTER else None
    return found[1].decode() if found else None


def identify(chunks: Iterable[bytes]) -> str:
    import hashlib

    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


def pointer(id: str, size: int) -> bytes:
    return f"version https://git-lfs.github.com/spec/v1\noid sha256:{id}\nsize {size}\n".encode()


def location(folder: Path, id: str) -> Path:
    """`folder` is the one named `lfs`."""
    return folder / "objects" / id[:2] / id[2:4] / id


def find(folders: Iterable[Path], id: str) -> Path | None:
    return next((file for folder in folders if (file := location(folder, id)).is_file()), None)


def read(file: Path) -> Iterator[bytes]:
    with open(file, "rb") as stream:
        yield from split(stream.read)


def write(folder: Path, id: str, chunks: Iterable[bytes]) -> None:
    """Add an object in one step, unless it is there."""
    import tempfile

    target = location(folder, id)
    if target.exists():
        return
    for needed in (target.parent, folder / "tmp"):
        needed.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder / "tmp") as scratch:
        partial = Path(scratch, id)
        with open(partial, "wb") as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        if identify(read(partial)) != id:
            raise Damaged(f"LFS object {id[:12]} does not match its hash", "add the file to git again")
        partial.replace(target)
