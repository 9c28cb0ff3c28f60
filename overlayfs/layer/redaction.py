"""Take paths out of a stored layer, and out of every tree that lies under it."""

from __future__ import annotations

import stat
from collections.abc import Collection

from overtrace.store.content.objects import ID_SIZE
from overtrace.store.content.trees import is_within, join
from overtrace.store.gc.redaction import Folder, Rewriter
from overtrace.store.store import Store
from overtrace.store.traces import Trace

from .nodes import ROOT
from .tables import load_layer


class LayerRedaction:
    """Works out the changes, and stores their new trees. Only `commit` needs the layer's lock."""

    def __init__(self, store: Store, trace: Trace, paths: Collection[bytes]) -> None:
        self.store = store
        self.trace = trace
        self._paths = paths
        state = store.layers.state(trace)
        assert state
        self._tree = state[0]
        self._folders: list[tuple[bytes | None, bytes | None, bytes | None, int]] = []
        self._unlinked: list[tuple[int, bytes]] = []
        # Those of the paths that the trace itself wrote.
        self.written: set[bytes] = set()
        stack = [(b"", ROOT)]
        while stack:
            path, inode = stack.pop()
            self._rewrite_folder(path, inode)
            for name, inner, mode in store.layers.children(trace, inode):
                if join(path, name) in paths:
                    self._unlinked.append((inode, name))
                    self.written.add(join(path, name))
                elif stat.S_ISDIR(mode):
                    stack.append((join(path, name), inner))

    @property
    def is_needed(self) -> bool:
        return bool(self._folders or self._unlinked)

    def commit(self) -> None:
        with self.store.db.transaction():
            tree = Rewriter(self.store, self._paths).tree(self._tree)
            self.store.layers.rewrite_folders(self.trace, tree, self._folders)
            self.store.layers.drop_links(self.trace, self._unlinked)
            load_layer(self.store, self.trace)  # deletes the nodes and blocks that have lost their name

    def _rewrite_folder(self, path: bytes, inode: int) -> None:
        tree, times, cut, source = self.store.layers.folder(self.trace, inode) or (None,) * 4
        inside = self._inside(path)
        # A renamed folder still lies on the tree of its old name, even where a file has since been removed.
        if source not in (None, path):
            shown = self.store.trees.find
            inside += [rest for rest in self._inside(source) if not shown(self._tree, join(path, rest))]
        if inside:
            rewriter = Rewriter(self.store, inside)
            new = tree and rewriter.folder(Folder(tree, times if len(times or b"") == ID_SIZE else None))
            row = (new and new.tree, (new and new.times) or times, cut and rewriter.tree(cut))
            if row != (tree, times, cut):
                self._folders.append((*row, inode))

    def _inside(self, folder: bytes) -> list[bytes]:
        """The paths that lie under a folder, as seen from there."""
        return [path[len(folder) :].lstrip(b"/") for path in self._paths if is_within(path, folder)]
