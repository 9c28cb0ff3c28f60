"""Keep redacted content from coming back, whichever machine still has it."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec.msgpack import encode

from overtrace.remote.format.facts import CHECKPOINT, TRACE, TREE, Place, find_checkpoint
from overtrace.remote.format.records import Facts, decode
from overtrace.store.content.trees import EMPTY, Entry, Packed, Trees
from overtrace.store.content.trees import encode as encode_tree
from overtrace.store.diff.trees import changes
from overtrace.store.gc.redaction import Rewriter
from overtrace.store.store import Store
from overtrace.worktree.git.trace_state import stored_paths

from .mirror import Mirror, RemoteObjects


def withdrawn(store: Store, mirror: Mirror, rewritten: Iterable[tuple[bytes, bytes]]) -> Facts:
    """The files that the remote's trees have and their rewritten ones lack. Nobody may send them again."""
    gone: Facts = {}
    # The old trees have left the store, so they are downloaded: a level at a time, not one by one.
    level = dict(rewritten)
    while level:
        below = {}
        for id, data, _ in mirror.read(level, store.objects):
            kept = encode_tree({}) if level[id] == EMPTY else store.objects.get(level[id])
            for _, old, new in Packed(data).differences(Packed(kept)):
                if old and old.is_folder:
                    below[old.id] = new.id if new and new.is_folder else EMPTY
                elif old and old.size and not new:
                    gone[old.id.hex()] = encode(True)
        level = below
    return gone


def removals(trees: Trees, before: bytes, after: bytes) -> dict[bytes, Entry]:
    """What a rewritten tree lacks. Whatever else differs is no redaction."""
    return {path: old for path, old, new in changes(trees, before, after) if old and not new}


class Redactor:
    """Keeps what was redacted here from coming back in checkpoints that other machines have sent."""

    def __init__(self, store: Store, mirror: Mirror) -> None:
        self.store = store
        self.mirror = mirror
        self._theirs = Trees(RemoteObjects(mirror, store.objects))
        rows = store.redactions().items()
        self._redactions = [(when, Rewriter(store, [path])) for path, when in rows]
        self._git = Rewriter(store, [each for path, _ in rows for each in stored_paths(path)])
        # What has been taken out of each checkpoint, by its id.
        self._removed: dict[str | None, dict[bytes, Entry]] = {None: {}}

    def tree(self, id: str, sent: bytes, place: Place) -> bytes:
        """Call it for a checkpoint's parent first."""
        if not self._redactions:
            return sent
        trees = self.store.trees
        tree = sent
        for when, rewriter in self._redactions:
            tree = rewriter.tree(tree) if place.time <= when else tree
        # A later checkpoint may have written the file anew. It goes only if it was carried along.
        earlier = self._removed_from(place.parent)
        if carried := [path for path, entry in earlier.items() if trees.find(tree, path) == entry]:
            tree = trees.edit(tree, dict.fromkeys(carried))
        # A fork's first checkpoint passes on what its source had.
        self._removed[id] = (earlier if place.step == 0 else {}) | removals(trees, sent, tree)
        return tree

    def git_state(self, sent: bytes) -> bytes:
        return self._git.tree(sent) if self._redactions else sent

    def _removed_from(self, id: str | None) -> dict[bytes, Entry]:
        if id not in self._removed:
            self._removed[id] = {}
            if own := find_checkpoint(self.store, id):
                scope = TRACE + self.store.traces.get(own.trace).uid
                if sent := self.mirror.fact(scope, CHECKPOINT + own.id + TREE).agreed:
                    self._removed[id] = removals(self._theirs, decode(sent, bytes, "a tree's id"), own.tree)
        return self._removed[id]
