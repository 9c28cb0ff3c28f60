"""Keep the launchers that a trace has installed pointing at the place where it is used now.

`pip` writes the path that it sees: the worktree's in a sandbox, and the mountpoint elsewhere. Used at another
place, or in a fork, such a file would run and change the worktree's packages or those of another trace.
"""

from __future__ import annotations

import os
import stat
import time
from pathlib import Path

from overtrace.overlayfs.record.capture import Capture
from overtrace.store.content.trees import FILE, join
from overtrace.store.errors import Damaged
from overtrace.system.durable import replace_file
from overtrace.system.log import ignoring

from . import clock
from .nodes import File, Folder, path_of
from .venv_paths import Relocation


class Launchers:
    """Captured files stay as they were written."""

    def __init__(self, capture: Capture, record: Path) -> None:
        self.capture = capture
        self.layer, self.content = capture.layer, capture.content
        # Lists every place so far.
        self.record = record

    def point_at(self, place: Path) -> None:
        self.fix_git_pointers()
        known = self._places()
        places = known | {self.layer.dependencies.worktree.root, place}
        if places != known:  # first, so that a kill leaves no launcher that names an unknown place
            replace_file(self.record, b"\0".join(map(bytes, places)))
        if places == {place}:
            return
        relocation = Relocation(places, place)
        for folder in list(self.layer.own_folders()):
            path = path_of(folder)
            for name, node in folder.own.items():
                with ignoring(Damaged):  # whoever reads the file is told
                    if isinstance(node, File) and (new := self.moved(join(path, name), node, relocation)):
                        self._rewrite(node, new)

    def to_worktree(self) -> Relocation:
        return Relocation(self._places(), self.layer.dependencies.worktree.root)

    def moved(self, path: bytes, node: File, relocation: Relocation) -> bytes | None:
        """The file's new content, if it is a launcher or a symlink that names another place."""
        is_launcher = stat.S_ISREG(node.mode) and relocation.applies(path, node.size)
        if not (is_launcher or stat.S_ISLNK(node.mode)) or node.borrowed or self.capture.holds(node):
            return None
        old = self.content.read_all(node)
        return new if (new := relocation.apply(old)) != old else None

    def fix_git_pointers(self) -> None:
        """Git gives a submodule that it clones a relative pointer, which is right only at that place.

        One whose files a restore has brought back may have none.
        """
        layer = self.layer
        for path, pointer in layer.dependencies.pointers.items():
            top, _, name = path.rpartition(b"/")
            if not top or not isinstance(folder := layer.find(top), Folder) or not layer.children(folder):
                continue
            if (node := layer.children(folder).get(name)) is None:
                layer.add(node := File(layer.new_inode(), FILE, 0, now := clock.now()))
                layer.link(folder, name, node, now)
                layer.outdated += [(folder.inode, name), (folder.inode, b"")]
            if not isinstance(node, File) or not stat.S_ISREG(node.mode) or node.borrowed:
                continue
            if node.size != len(pointer) or self.content.read_all(node) != pointer:
                self._rewrite(node, pointer)

    def _places(self) -> set[Path]:
        listed = self.record.read_bytes().split(b"\0") if self.record.exists() else []
        return {Path(os.fsdecode(each)) for each in listed}

    def _rewrite(self, node: File, new: bytes) -> None:
        self.content.resize(node, 0)
        self.content.write(node, 0, new)
        # A later second, so that Python does not take bytecode that was compiled from the old text.
        node.mtime = node.ctime = max(time.time_ns(), node.mtime + 10**9)
        self.layer.outdated.append((node.inode, b""))
