"""Take in received trees: validate every name, fetch the folders, and note the content to fetch later."""

from __future__ import annotations

import os
import stat
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from overtrace.remote.errors import Invalid
from overtrace.store.content import trees
from overtrace.store.content.files import CHUNK, MAX_FILE_SIZE
from overtrace.store.content.objects import ID_SIZE, object_id
from overtrace.store.content.trees import EMPTY, Entry, Tree
from overtrace.store.errors import Damaged
from overtrace.store.store import Store
from overtrace.worktree.policy.names import is_git_name

from .mirror import Mirror

# A path is at most 4,096 bytes, so no real folder lies deeper.
MAX_DEPTH = 2048
# Counted as they would be written out: a few small trees that name each other can stand for billions.
MAX_ENTRIES = 10_000_000
# 255 characters of UTF-8, which macOS allows.
MAX_NAME = 1020
MAX_TARGET = 4096

_LARGEST = {stat.S_IFREG: MAX_FILE_SIZE, stat.S_IFLNK: MAX_TARGET, stat.S_IFDIR: 0}
_EMPTY_FILE = object_id(b"")
# Checkpoints whose folders are fetched together, a level at a time.
_BATCH = 500


def parse_tree(data: bytes) -> Tree:
    """A tree from another machine, if it is in its one encoding. `check_entry` judges what is in it."""
    try:
        tree = trees.decode(data)
    except Damaged:
        raise Invalid("a received folder is malformed") from None
    if trees.encode(tree) != data:
        raise Invalid("a received folder has a name twice, or its names out of order")
    links = {_folded(name): name for name, entry in tree.items() if entry.is_symlink}
    for name, entry in tree.items() if links else ():
        if entry.is_folder and _folded(name) in links:
            raise _refusal(name, "would lead through a symlink on a disk that ignores case")
    return tree


def _few_differences(old: bytes, new: bytes) -> list[trees.Difference]:
    """Empty if there are many, or if `new` is malformed, which `parse_tree` then reports."""
    try:
        found = list(islice(trees.Packed(old).differences(trees.Packed(new)), 5))
    except Damaged:
        return []
    return found if len(found) < 5 else []


def check_entry(name: bytes, entry: Entry) -> None:
    if not name or b"/" in name or len(name) > MAX_NAME:
        raise _refusal(name, "is not one file name")
    # Windows also ends a name at a backslash or a colon.
    for part in (name if name.isascii() else _folded(name)).replace(b"\\", b":").split(b":"):
        if part == b".." or name == b".":
            raise _refusal(name, "leads out of its folder")
        if is_git_name(part):
            raise _refusal(name, "is git's own")
    kind = stat.S_IFMT(entry.mode)
    largest = _LARGEST.get(kind)
    if largest is None or (kind == stat.S_IFREG and entry.mode & stat.S_ISUID):
        raise _refusal(name, "is a special or set-user-ID file")
    if entry.size > largest or (not entry.size and kind != stat.S_IFDIR and entry.id != _EMPTY_FILE):
        raise _refusal(name, "has an impossible size")


def _folded(name: bytes) -> bytes:
    """As macOS compares names: in any case and composition, without invisible characters."""
    letters = unicodedata.normalize("NFD", name.decode(errors="surrogateescape")).casefold()
    return "".join(c for c in letters if unicodedata.category(c) != "Cf").encode(errors="surrogateescape")


def _refusal(name: bytes, problem: str) -> Invalid:
    return Invalid(f"a folder holds {os.fsdecode(name[:100])!r}, which {problem}")


class _Shape(NamedTuple):
    entries: int
    depth: int


class _Spot(NamedTuple):
    """Where an object was met, and the git commit that its checkpoint was close to."""

    commit: str
    path: bytes

    @property
    def source(self) -> bytes | None:
        """How git names it. Git reads such names a line at a time."""
        return None if b"\n" in self.path else self.commit.encode() + b":" + self.path


class TreeValidator:
    """Use it inside `Store.pinned`.

    Having an object proves nothing about it, since a file can have the very bytes of a hostile tree.
    So every tree is examined, except under a root that `trust` was given.
    """

    def __init__(self, store: Store, mirror: Mirror) -> None:
        self.store = store
        self.mirror = mirror
        self._shapes = {EMPTY: _Shape(0, 0)}
        # Each examined folder's number of entries and its subfolders, until its shape is known.
        self._open: dict[bytes, tuple[int, dict[bytes, bytes]]] = {}
        self._seen: set[tuple[bytes, Entry]] = set()
        # Rows for the table `promised`.
        self.promised: dict[bytes, tuple[bytes, int, bytes | None]] = {}

    def trust(self, root: bytes) -> None:
        """This tree is the store's own, or was admitted earlier."""
        self._measure(root)

    def admit(self, roots: Mapping[bytes, str]) -> None:
        """Raises `Invalid` unless each of these trees is safe and whole. Each comes with its git commit."""
        listed = list(roots.items())
        for at in range(0, len(listed), _BATCH):
            batch = listed[at : at + _BATCH]
            self._examine({root: _Spot(commit, b"") for root, commit in batch if root not in self._shapes})
            for root, _ in batch:
                entries, depth = self._measure(root)
                if entries > MAX_ENTRIES or depth > MAX_DEPTH:
                    raise _too_large()

    def _examine(self, level: dict[bytes, _Spot]) -> None:
        large: dict[Entry, _Spot] = {}
        depth = 0
        while level:
            if (depth := depth + 1) > MAX_DEPTH:
                raise _too_large()
            below: dict[bytes, _Spot] = {}
            for id, data, like in self._read(level):
                commit, folder = level[id]
                for name, entry in self._parse(id, data, like):
                    check_entry(name, entry)
                    spot = _Spot(commit, trees.join(folder, name))
                    if entry.is_folder:
                        below.setdefault(entry.id, spot)
                    elif entry.size > CHUNK:
                        large[entry] = spot
                    elif entry.size:
                        self._promise(entry.id, entry.size, spot)
                self.store.objects.put(data, like)
            level = {
                id: spot for id, spot in below.items() if id not in self._shapes and id not in self._open
            }
        self._examine_large(large)

    def _parse(self, id: bytes, data: bytes, like: bytes | None) -> list[tuple[bytes, Entry]]:
        """The entries of a tree that have not been judged yet."""
        # Most trees are an earlier one with other content under a name or two.
        if like in self._open and (few := _few_differences(self.store.objects.get(like), data)):
            count, inner = self._open[like]
            edits = [(name, old, new) for name, old, new in few if old and new and old.mode == new.mode]
            if len(edits) == len(few):
                self._open[id] = count, inner | {name: new.id for name, _, new in edits if new.is_folder}
                return [(name, new) for name, _, new in edits]
        tree = parse_tree(data)
        self._note(id, tree)
        unseen = tree.items() - self._seen
        self._seen |= unseen
        return sorted(unseen)

    def _examine_large(self, files: Mapping[Entry, _Spot]) -> None:
        for _, data, like in self._read({entry.id for entry in files}):
            self.store.objects.put(data, like)
        for entry, spot in files.items():
            if len(self.store.objects.get(entry.id)) != -(-entry.size // CHUNK) * ID_SIZE:
                raise _refusal(spot.path, "has another size than its content")
            for at, id in enumerate(self.store.files.chunk_ids(entry)):
                self._promise(id, min(CHUNK, entry.size - at * CHUNK), spot)

    def _read(self, ids: Collection[bytes]) -> Iterator[tuple[bytes, bytes, bytes | None]]:
        """Each object, with the one that it is a small change from."""
        absent = set(ids)
        for id, data, like in self.mirror.read(ids, self.store.objects):
            absent.remove(id)
            yield id, data, like
        if absent:
            raise Invalid(f"a received folder names object {absent.pop().hex()[:12]}, which the remote lacks")

    def _promise(self, id: bytes, size: int, spot: _Spot) -> None:
        found = self.store.objects.size(id)
        if found is None:
            found = self.mirror.size(id)
            self.promised[id] = id, size, spot.source
        if found != size:
            raise _refusal(spot.path, "the remote lacks" if found is None else "has another size than stated")

    def _note(self, id: bytes, tree: Tree) -> None:
        self._open[id] = len(tree), {name: e.id for name, e in tree.items() if not e.size and e.is_folder}

    def _measure(self, root: bytes) -> _Shape:
        stack = [root]
        while stack:
            id = stack[-1]
            if id in self._shapes:
                stack.pop()
                continue
            if id not in self._open:
                self._note(id, self.store.trees.get(id))
            count, inner = self._open[id]
            if waiting := set(inner.values()).difference(self._shapes):
                stack += waiting
                continue
            entries, depths = zip((count, 0), *map(self._shapes.__getitem__, inner.values()), strict=True)
            self._shapes[id] = _Shape(sum(entries), 1 + max(depths))
            del self._open[id]
        return self._shapes[root]


def _too_large() -> Invalid:
    return Invalid(f"a received tree has more than {MAX_ENTRIES:,} entries or {MAX_DEPTH:,} levels")
