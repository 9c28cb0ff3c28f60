"""List what a baseline keeps, and put its files into the pool. It can be repeated after a kill."""

from __future__ import annotations

import os
from collections import Counter, defaultdict

from overtrace.store.content.trees import join, parents
from overtrace.worktree.policy.names import Role

from .listing import Listed, Lister
from .manifest import Listing, Manifest
from .pool import Pool

# Installers rewrite a few files in place: launchers, `.pth` files, their own records. Those lie near the top
# of a package folder, so its first files are copied, and only the rest are linked.
_COPIED_FILES, _COPIED_BYTES, _LARGEST_COPIED = 1000, 8 << 20, 2 << 20


# Each folder's entries, and the paths that had changed before they could be listed.
Found = tuple[dict[bytes, Listing], list[bytes]]


def keep(lister: Lister, found: Found | None = None) -> None:
    """`found` saves listing them again."""
    pool, name = lister.pool, lister.baseline.manifest
    manifest = Manifest.read(pool.manifest_file(name))
    if manifest is None:
        found = found or list_all(lister)
        assert found
        pool.create()
        Manifest.write(pool.manifest_file(name), *found)
        if pool.reuse_twin(name):
            return
        manifest = Manifest(pool.manifest_file(name).read_bytes())
    tops = set(lister.baseline.top_paths)
    files: Counter[bytes] = Counter()
    sizes: Counter[bytes] = Counter()
    for path, entry in manifest.files():
        top = next((each for each in (path, *parents(path)) if each in tops), b"")
        is_copied = (
            entry.size <= _LARGEST_COPIED and files[top] < _COPIED_FILES and sizes[top] < _COPIED_BYTES
        )
        files[top] += is_copied
        sizes[top] += entry.size * is_copied
        pool.keep(entry, lister.rules.absolute(path), is_copied)
    if not pool.done_marker(name).exists():  # `Checksums` goes by its time
        pool.done_marker(name).touch()


def take_checksums(pool: Pool, name: str, most_bytes: int | None = None) -> bool:
    """Of the files that a manifest has kept as hard links. False if there is more than that to read."""
    if pool.checksums(name).file.exists():
        return True
    manifest = Manifest.read(pool.manifest_file(name))
    links = (pool.link_of(entry) for _, entry in manifest.files()) if manifest else ()
    return pool.checksums(name).record(links, most_bytes)


def list_all(lister: Lister, most_entries: int | None = None) -> Found | None:
    """None if there are more entries than that."""
    tops: defaultdict[bytes, set[bytes]] = defaultdict(set)
    for folder, _, name in (path.rpartition(b"/") for path in lister.baseline.top_paths):
        tops[folder].add(name)
    folders: dict[bytes, Listing] = {}
    lost: list[bytes] = []
    waiting: list[tuple[bytes, Role | None]] = [(folder, None) for folder in tops]
    count = 0
    for folder, role in waiting:
        listed = lister.list(folder, trusts_links=True, only=None if role else tops[folder])
        entries = [entry for entry in listed.entries if entry.role is not Role.OUTPUT]
        count += len(entries)
        if most_entries is not None and count > most_entries:
            return None
        folders[folder] = Listing(entries, role is Role.PACKAGE)
        waiting += [(join(folder, entry.name), entry.role) for entry in entries if entry.is_folder]
        if role:
            lost += _lost_in(folder, listed)
        else:
            missing = tops[folder] - {entry.name for entry in entries}
            lost += [
                join(folder, name) for name in missing if _was_meant_to_show(lister, folder, name, listed)
            ]
    return folders, lost


def _lost_in(folder: bytes, listed: Listed) -> list[bytes]:
    """A new name may have replaced an old one. A folder that changed with no new name has lost one."""
    if listed.changed:
        return [join(folder, entry.name) for entry in listed.changed if entry.role is not Role.OUTPUT]
    return [folder] if listed.has_folder_changed else []


def _was_meant_to_show(lister: Lister, folder: bytes, name: bytes, listed: Listed) -> bool:
    """Generated source is left out on purpose where it holds a secret, or stems from other sources."""
    is_gone = not os.path.lexists(lister.rules.absolute(join(folder, name)))
    return is_gone or any(entry.name == name for entry in listed.changed)
