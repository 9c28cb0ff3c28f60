"""Replace a small file so that a crash leaves the old one or the new one."""

from __future__ import annotations

import os
from pathlib import Path


def replace_file(file: Path, content: bytes, mode: int = 0o600) -> None:
    temporary = file.with_name(f".{file.name}.{os.urandom(4).hex()}.tmp")
    try:
        with open(temporary, "xb", opener=lambda path, flags: os.open(path, flags, mode)) as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(temporary, file)
    finally:
        temporary.unlink(missing_ok=True)
    sync_folder(file.parent)


def sync_folder(folder: Path | bytes) -> None:
    if os.name == "posix":  # Windows cannot open a folder, and journals renames by itself
        sync_file(folder)


def sync_file(file: Path | bytes) -> None:
    descriptor = os.open(file, os.O_RDONLY if os.name == "posix" else os.O_RDWR)  # Windows flushes only these
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def start_writeback(descriptor: int) -> None:
    """Have Linux start to write a file's dirty pages, without waiting for the disk."""
    if hasattr(os, "posix_fadvise"):
        # It also drops the clean pages that nobody has mapped, so call it for few files.
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
