"""Find damaged objects again, in the worktree or in git. Only bytes with the right hash are ever taken."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator

from overtrace.store.content.files import CHUNK
from overtrace.store.content.objects import object_id
from overtrace.store.content.trees import Entry
from overtrace.store.store import Store
from overtrace.system.disk import remove_folder
from overtrace.worktree.git import objects
from overtrace.worktree.git.repository import Worktree
from overtrace.worktree.policy.rules import Rules

from .scan import scan

# A blob comes from git in one piece, so a larger one is left to the worktree.
_LARGEST_BLOB = 256 << 20


def heal_from_worktree(store: Store, worktree: Worktree, damaged: Collection[bytes]) -> set[bytes]:
    """Scan into a scratch store, which finds folders and moved files too. Returns what was healed."""
    folder = store.folder / "repairing"
    remove_folder(folder)
    try:
        with Store(folder) as scratch:
            scan(scratch, Rules(worktree))
            found = (scratch.objects.get(id) for id in damaged if id in scratch.objects)
            return _heal(store, found, damaged)
    finally:
        remove_folder(folder)


def heal_from_git(
    store: Store, worktree: Worktree, files: Collection[tuple[bytes, Entry]], damaged: Collection[bytes]
) -> set[bytes]:
    """Try each blob of the right size, under any name, as it is and with CRLF line endings."""
    sizes = {entry.size for _, entry in files if not entry.is_folder and entry.size <= _LARGEST_BLOB}
    if not sizes:
        return set()
    listing = worktree.git("cat-file", "--batch-all-objects", "--batch-check", "--unordered")
    rows = map(bytes.split, listing.splitlines())
    blobs = {name for name, kind, size in rows if kind == b"blob" and int(size) in sizes}
    # Line endings change the size, so those candidates are found by their path.
    paths = {b":(literal)" + path for path, entry in files if not entry.is_folder}
    for path in paths:
        history = worktree.git(
            "log", "--all", "--format=", "--raw", "--no-abbrev", "--no-renames", "--", path
        )
        blobs.update(line.split()[3] for line in history.splitlines() if line.startswith(b":"))
    healed: set[bytes] = set()
    for name in blobs:
        content = objects.read_blob(worktree, name.decode(), _LARGEST_BLOB) or b""
        for version in {content, content.replace(b"\n", b"\r\n")}:
            if len(version) in sizes:
                healed |= _heal(store, _objects_of(version), damaged)
    return healed


def _objects_of(content: bytes) -> Iterator[bytes]:
    ids = []
    for at in range(0, len(content), CHUNK):
        yield (chunk := content[at : at + CHUNK])
        ids.append(object_id(chunk))
    yield b"".join(ids)


def _heal(store: Store, candidates: Iterable[bytes], damaged: Collection[bytes]) -> set[bytes]:
    healed = set()
    for data in candidates:
        if (id := object_id(data)) in damaged:
            store.objects.rewrite(data)
            healed.add(id)
    return healed
