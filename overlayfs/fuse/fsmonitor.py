"""Tell git what has changed, so that `git status` need not look at every file.

Git in a trace has a file system monitor (`core.fsmonitor`, protocol 2) that only reads a file from the
mount's root, named after the last token it got. That needs no socket and no interpreter, and it works in a
sandbox too. The file holds a new token, then the paths that changed; the path `/` means "look at all".
"""

from __future__ import annotations

import os

from overtrace.overlayfs.gitdir.settings import CHANGES_FILE
from overtrace.overlayfs.layer.namespace import Layer
from overtrace.overlayfs.layer.nodes import ROOT, Borrowed, File, Folder, path_of
from overtrace.store.content.trees import FILE

PREFIX = os.fsencode(CHANGES_FILE)


class ChangeFeed:
    def __init__(self, layer: Layer) -> None:
        self.layer = layer
        self._daemon = os.urandom(6).hex().encode()
        self._last_name = b""

    def answer(self, name: bytes) -> File:
        """A nameless file, which goes when the kernel forgets it."""
        layer = self.layer
        # A moved folder changes paths that were never touched, so a token does not outlive the epoch.
        era = b"%b.%d" % (self._daemon, layer.rules_epoch)
        given, _, count = name.removeprefix(PREFIX).rpartition(b".")
        paths = self._changed_after(int(count)) if given == era and count.isdigit() else None
        content = b"\0".join(
            [b"%b.%d" % (era, layer.changes), *(paths if paths is not None else [b"/"]), b""]
        )
        node = File(layer.new_inode(), FILE, len(content), 0)
        node.borrowed = Borrowed(b"", content=content)
        layer.nodes[node.inode] = node
        if self._last_name not in (b"", name):
            layer.outdated.append((ROOT, self._last_name))
        self._last_name = name
        return node

    def _changed_after(self, count: int) -> list[bytes] | None:
        paths = []
        for (folder, name), number in self.layer.change_log.items():
            if number > count:
                if name == b".git" or not self._is_attached(folder):
                    return None
                path = path_of(folder, name)
                # It may have been a folder before. Older git needs to be told so.
                paths += [path, path + b"/"]
        return paths

    def _is_attached(self, folder: Folder) -> bool:
        while folder.links:
            folder = folder.links[0][0]
        return folder is self.layer.root
