"""Trees: immutable folders, named by their content."""

from __future__ import annotations

import stat
import struct
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Set
from itertools import repeat, starmap
from typing import NamedTuple

from overtrace.store.errors import Damaged

from .objects import Objects, object_id

FOLDER = stat.S_IFDIR | 0o755
FILE = stat.S_IFREG | 0o644
SYMLINK = stat.S_IFLNK | 0o777

_COUNT = struct.Struct("<I")
_RECORD = struct.Struct("<HQ32s")
_CACHED_ENTRIES = 50_000


class Entry(NamedTuple):
    """A file, symlink or folder. `mode` is `st_mode`; a folder's size is 0 and its id names a tree."""

    mode: int
    size: int
    id: bytes

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_symlink(self) -> bool:
        return stat.S_ISLNK(self.mode)


Tree = Mapping[bytes, Entry]


def encode(tree: Tree) -> bytes:
    names = sorted(tree)
    records = starmap(_RECORD.pack, map(tree.__getitem__, names))
    return b"".join([_COUNT.pack(len(names)), *records, b"\0".join(names)])


def decode(data: bytes) -> dict[bytes, Entry]:
    """Entries in the order of their names. The names themselves are not validated."""
    try:
        (count,) = _COUNT.unpack_from(data)
        end = _COUNT.size + count * _RECORD.size
        names = data[end:].split(b"\0") if count else []
        # This is `Entry._make` without a call into Python for each entry.
        entries = map(tuple.__new__, repeat(Entry), _RECORD.iter_unpack(data[_COUNT.size : end]))
        return dict(zip(names, entries, strict=True))
    except (struct.error, ValueError):
        raise _not_a_tree(data) from None


Difference = tuple[bytes, Entry | None, Entry | None]


class Packed:
    """An encoded tree, used as it is, so that a change to a huge folder costs little more than a copy."""

    def __init__(self, data: bytes) -> None:
        count = int.from_bytes(data[: _COUNT.size], "little")
        end = _COUNT.size + count * _RECORD.size
        self._records = data[_COUNT.size : end]
        self._names = data[end:].split(b"\0") if count else []
        if len(data) < end or len(self._names) != count:
            raise _not_a_tree(data)

    def get(self, name: bytes) -> Entry | None:
        return self._entry(bisect_left(self._names, name), name)

    def edited(self, edits: Mapping[bytes, Entry | None]) -> bytes:
        """The encoding with these names set, or removed for None."""
        names, records, start = [], [], 0
        for name in sorted(edits):
            at = bisect_left(self._names, name, start)
            names += self._names[start:at]
            records.append(self._records[start * _RECORD.size : at * _RECORD.size])
            if entry := edits[name]:
                names.append(name)
                records.append(_RECORD.pack(*entry))
            start = at + (self._names[at : at + 1] == [name])
        names += self._names[start:]
        records.append(self._records[start * _RECORD.size :])
        return b"".join([_COUNT.pack(len(names)), *records, b"\0".join(names)])

    def differences(self, other: Packed) -> Iterator[Difference]:
        """Skips equal entries in strides that grow while they match, and shrink to find a difference."""
        mine = theirs = 0
        stride = 1
        while mine < len(self._names) or theirs < len(other._names):
            if self._slice(mine, stride) == other._slice(theirs, stride):
                mine, theirs, stride = mine + stride, theirs + stride, stride * 4
            elif stride > 1:
                stride //= 4
            else:
                name = min(self._names[mine : mine + 1] + other._names[theirs : theirs + 1])
                before, after = self._entry(mine, name), other._entry(theirs, name)
                yield name, before, after
                mine, theirs = mine + (before is not None), theirs + (after is not None)

    def _slice(self, start: int, length: int) -> tuple[bytes, list[bytes]]:
        end = start + length
        return self._records[start * _RECORD.size : end * _RECORD.size], self._names[start:end]

    def _entry(self, at: int, name: bytes) -> Entry | None:
        is_there = self._names[at : at + 1] == [name]
        return Entry(*_RECORD.unpack_from(self._records, at * _RECORD.size)) if is_there else None


def _not_a_tree(data: bytes) -> Damaged:
    return Damaged(f"object {object_id(data).hex()[:12]} is not a tree", "run `overtrace check`")


EMPTY = object_id(encode({}))


def join(folder: bytes, name: bytes) -> bytes:
    """Paths are relative to the root, with `/` between names. The root itself is empty."""
    return folder + b"/" + name if folder else name


def is_within(path: bytes, folder: bytes) -> bool:
    return not folder or path == folder or path.startswith(folder + b"/")


def parents(path: bytes) -> Iterator[bytes]:
    """The folders above a path, nearest first, ending with the root."""
    while path:
        path = path.rpartition(b"/")[0]
        yield path


def is_within_any(path: bytes, folders: Set[bytes]) -> bool:
    return path in folders or not folders.isdisjoint(parents(path))


class Trees:
    def __init__(self, objects: Objects) -> None:
        self.objects = objects
        self._cache: dict[bytes, Tree] = {}
        self._cached_entries = 0

    def get(self, id: bytes) -> Tree:
        tree = self._cache.get(id)
        if tree is None:
            tree = {} if id == EMPTY else decode(self.objects.get(id))
            self._remember(id, tree)
        return tree

    def packed(self, id: bytes) -> Packed:
        return Packed(encode({}) if id == EMPTY else self.objects.get(id))

    def differences(self, old: bytes, new: bytes) -> list[Difference]:
        """Each name that two folders disagree on, in order, with its entry in each."""
        if old == EMPTY:
            return [(name, None, entry) for name, entry in self.get(new).items()]
        if old == new:
            return []
        return list(self.packed(old).differences(self.packed(new)))

    def put(self, tree: Tree, like: bytes | None = None) -> bytes:
        return self.objects.put(encode(tree), like)

    def find(self, root: bytes, path: bytes) -> Entry | None:
        entry: Entry | None = Entry(FOLDER, 0, root)
        for name in path.split(b"/") if path else ():
            if entry is None or not entry.is_folder:
                return None
            entry = self.get(entry.id).get(name)
        return entry

    def walk(self, root: bytes, folder: bytes = b"") -> Iterator[tuple[bytes, Entry]]:
        """Everything in a tree, each folder before its content. Paths start with `folder`."""
        stack = [(folder, iter(self.get(root).items()))]
        while stack:
            folder, entries = stack[-1]
            for name, entry in entries:
                path = join(folder, name)
                yield path, entry
                if entry.is_folder:
                    stack.append((path, iter(self.get(entry.id).items())))
                    break
            else:
                stack.pop()

    def edit(self, root: bytes, edits: Mapping[bytes, Entry | None]) -> bytes:
        """A tree with these paths set, or removed for None. Missing parents become folders.

        An edit to a folder applies before the edits inside it.
        """
        opened: dict[bytes, tuple[Entry, dict[bytes, Entry]]] = {
            b"": (Entry(FOLDER, 0, root), dict(self.get(root)))
        }
        for path in sorted(edits):
            entry = edits[path]
            folder, _, name = path.rpartition(b"/")
            if folder in opened or self._open(opened, folder, create=entry is not None):
                if entry is None:
                    opened[folder][1].pop(name, None)
                else:
                    opened[folder][1][name] = entry
        for path in sorted(opened, reverse=True):
            before, tree = opened[path]
            root = self.put(tree, before.id)
            if path:
                folder, _, name = path.rpartition(b"/")
                opened[folder][1][name] = Entry(before.mode, 0, root)
            self._remember(root, dict(sorted(tree.items())))
        return root

    def graft(self, root: bytes, source: bytes, paths: Set[bytes]) -> bytes:
        """A tree with these paths as `source` has them. Folders above them come and go as they do there."""
        if b"" in paths:
            return source
        edits = {path: self.find(source, path) for path in paths}
        absent = []
        for folder in {folder for path in paths for folder in parents(path)} - {b"", *paths}:
            wanted = self.find(source, folder)
            if wanted is None or not wanted.is_folder:
                absent.append(folder)
        for folder in {folder for path in paths if edits[path] for folder in parents(path)} - {b"", *paths}:
            present, wanted = self.find(root, folder), self.find(source, folder)
            is_covered = is_within_any(folder, paths)
            if wanted and not is_covered and (present is None or not present.is_folder):
                edits[folder] = wanted._replace(id=EMPTY)
        return self.without_empty(self.edit(root, edits), absent)

    def without_empty(self, root: bytes, folders: Iterable[bytes]) -> bytes:
        """Remove each of these folders that holds nothing but others that are removed."""
        removed: dict[bytes, None] = {}
        for path in sorted(folders, reverse=True):
            entry = self.find(root, path)
            if entry and entry.is_folder and all(join(path, name) in removed for name in self.get(entry.id)):
                removed[path] = None
        return self.edit(root, removed) if removed else root

    def _open(self, opened: dict[bytes, tuple[Entry, dict[bytes, Entry]]], path: bytes, create: bool) -> bool:
        folder = b""
        for name in path.split(b"/"):
            above, folder = folder, join(folder, name)
            if folder not in opened:
                entry = opened[above][1].get(name)
                if entry is None or not entry.is_folder:
                    if not create:
                        return False
                    entry = Entry(FOLDER, 0, EMPTY)
                opened[folder] = entry, dict(self.get(entry.id))
        return True

    def _remember(self, id: bytes, tree: Tree) -> None:
        if self._cached_entries > _CACHED_ENTRIES:
            self._cache.clear()
            self._cached_entries = 0
        self._cache[id] = tree
        self._cached_entries += len(tree) + 1
