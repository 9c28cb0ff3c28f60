"""Keep redacted content from coming back, whichever machine still has it."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec.msgpack import encode

from overtrace.store.changes import changes
from overtrace.store.redaction import Rewriter
from overtrace.store.store import Store
from overtrace.store.trees import Trees

from .facts import CHECKPOINT, TREE, Place
from .mirror import Mirror, RemoteObjects
from .records import Facts, decode


def withdrawn(store: Store, mirror: Mirror, rewritten: Iterable[tuple[bytes, bytes]]) -> Facts:
    """The files that the remote's trees have and their rewritten ones lack. Nobody may send them again."""
    trees = Trees(RemoteObjects(mirror, store.objects))
    gone = (old for before, after in set(rewritten) for _, old, _ in changes(trees, before, after))
    return {old.id.hex(): encode(True) for old in gone if old and old.size}


def only_removals(trees: Trees, ours: bytes, theirs: bytes) -> bytes:
    """Another machine may take files out of a checkpoint, but never change what its id stands for."""
    return trees.edit(ours, {path: None for path, _, new in changes(trees, ours, theirs) if new is None})


class Redactor:
    """Keeps what was redacted here from coming back in checkpoints that other machines have sent."""

    def __init__(self, store: Store, mirror: Mirror) -> None:
        self.store = store
        self.mirror = mirror
        self._theirs = Trees(RemoteObjects(mirror, store.objects))
        self._redactions = [
            (path, when, Rewriter(store, [path]))
            for path, when in store.db.rows("SELECT path, time FROM redactions")
        ]

    def tree(self, tree: bytes, place: Place, parent_tree: bytes | None) -> bytes:
        trees = self.store.trees
        for path, when, rewriter in self._redactions:
            entry = trees.find(tree, path)
            if entry is None:
                continue
            # A later checkpoint may have written the file anew, or only have carried the old one along.
            if place.time > when:
                sent = self.mirror.any_fact(f"{CHECKPOINT}{place.parent}{TREE}")
                if not sent or not parent_tree or trees.find(parent_tree, path):
                    continue
                if entry != self._theirs.find(decode(sent, bytes, "a tree's id"), path):
                    continue
            tree = rewriter.tree(tree)
        return tree
