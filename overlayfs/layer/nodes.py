"""What a layer holds in memory: inodes, written blocks, and versions that wait to be stored."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from overtrace.store.content.trees import Entry
from overtrace.store.layers import ROOT as ROOT

if TYPE_CHECKING:
    from overtrace.overlayfs.record.processes import Writer
    from overtrace.worktree.dependencies.manifest import Dependency

    from .listing import Listing

# As a user or group: whoever mounts the trace.
OWNER = -1


class Block:
    """One chunk of a file, as written. It hides the whole chunk beneath it, and zeros follow its end.

    It can change only until a cut or a save refers to it. Once stored it has a `row` or an `object`, and
    gives up its `data`.
    """

    __slots__ = ("data", "dead_rows", "epoch", "is_streamed", "object", "row")

    def __init__(self, data: bytearray | None, epoch: int, is_streamed: bool = False) -> None:
        self.data = data
        self.epoch = epoch
        # Filled for the first time, as by a download, so that it is unlikely to change again.
        self.is_streamed = is_streamed
        self.row: int | None = None
        self.object: bytes | None = None
        # Where its row is listed for deletion, once nothing in memory refers to the block.
        self.dead_rows: list[int] | None = None

    def __del__(self) -> None:
        # An unlinked file that is still open, or a cut that waits, can need a row that no name leads to.
        if self.dead_rows is not None and self.row is not None:
            self.dead_rows.append(self.row)


class FileVersion:
    """A file's content at a cut. The saving thread gives it its `entry`."""

    __slots__ = ("beneath", "blocks", "entry", "kept", "node", "shrinks", "size")

    def __init__(self, node: File) -> None:
        self.node: File | None = node
        self.beneath = node.beneath
        self.kept = node.kept
        self.size = node.size
        self.shrinks = node.shrinks
        self.blocks = dict(node.blocks or ())
        self.entry: Entry | None = None


class FolderVersion:
    """A folder's captured content at a cut: its previous version, and the modes and versions that differ."""

    __slots__ = ("edits", "entry", "previous")

    def __init__(self, previous: Version | None, edits: dict[bytes, tuple[int, Version] | None]) -> None:
        self.previous = previous
        self.edits = edits
        self.entry: Entry | None = None


Version = Entry | FileVersion | FolderVersion


class Borrowed(NamedTuple):
    """Content from outside the store: a worktree file as it was when listed, or one made up for the mount."""

    path: bytes
    file: Dependency | None = None
    content: bytes | None = None

    @property
    def is_pointer(self) -> bool:
        return self.path.rpartition(b"/")[2] == b".git"


class Node:
    __slots__ = (
        *("inode", "mode", "uid", "gid", "size", "atime", "mtime", "ctime"),
        *("links", "lookups", "beneath", "version", "is_own", "is_stored"),
    )

    def __init__(self, inode: int, mode: int, size: int, mtime: int, beneath: Entry | None) -> None:
        self.inode = inode
        self.mode = mode
        self.uid = self.gid = OWNER
        self.size = size
        self.atime = self.mtime = self.ctime = mtime
        self.links: list[tuple[Folder, bytes]] = []
        # How many references the kernel holds.
        self.lookups = 0
        # The stored file or tree that shows wherever nothing has been written over it.
        self.beneath = beneath
        # The content at the last cut. A file has none while it holds newer writes.
        self.version: Version | None = beneath
        # Whether the layer must keep the node, because its folder's tree no longer describes it.
        self.is_own = False
        # Whether it has a row.
        self.is_stored = False


class File(Node):
    """Anything but a folder. A symlink's content is its target."""

    __slots__ = ("blocks", "borrowed", "kept", "rdev", "shrinks", "unsaved", "writer", "written")

    def __init__(self, inode: int, mode: int, size: int, mtime: int, beneath: Entry | None = None) -> None:
        Node.__init__(self, inode, mode, size, mtime, beneath)
        self.rdev = 0
        # It takes the place of `beneath` until it is copied.
        self.borrowed: Borrowed | None = None
        # How much of `beneath` truncations have left, and how many there were.
        self.kept = size
        self.shrinks = 0
        self.blocks: dict[int, Block] | None = None
        # The positions whose rows are out of date.
        self.unsaved: set[int] | None = None
        self.writer: Writer | None = None
        self.written = 0.0


class Folder(Node):
    __slots__ = (
        *("children", "own", "under", "times", "source", "subfolders", "listing"),
        *("touched", "is_queued", "recorded", "scope"),
    )

    def __init__(
        self,
        inode: int,
        mode: int,
        mtime: int,
        beneath: Entry | None = None,
        times: bytes | None = None,
        source: bytes | None = None,
    ) -> None:
        Node.__init__(self, inode, mode, 4096, mtime, beneath)
        # The id of the object with its entries' times, or `tables.one_time`.
        self.times = times
        # The worktree path whose dependencies show in it. A rename leaves it as it is.
        self.source = source
        # What the mount shows, once someone has looked: the names in `under`, with `own` laid over them.
        self.children: dict[bytes, Node] | None = None
        self.under: frozenset[bytes] = frozenset()
        self.own: dict[bytes, Node | None] = {}
        self.subfolders = 0
        self.listing: Listing | None = None
        # The names that may differ from `version`, and whether the folder's own name is so marked.
        self.touched: set[bytes] = set()
        self.is_queued = False
        # The names in `version`, once they are needed.
        self.recorded: set[bytes] | None = None
        # Where `Capture` caches the rules that apply in the folder.
        self.scope: object = None


CREATED, CHANGED, REMOVED = range(3)


class Event(NamedTuple):
    """A change that did not come through the mount, and that file watchers are still to hear of."""

    kind: int
    folder: int
    name: bytes
    # The folder's.
    path: bytes
    node: Node


def path_of(folder: Folder, name: bytes = b"") -> bytes:
    names = [name] if name else []
    while folder.links:
        folder, name = folder.links[0]
        names.append(name)
    return b"/".join(reversed(names))


def failure(number: int) -> OSError:
    return OSError(number, "")


class Later(Exception):
    """The request has made progress but cannot finish now. Serve the others, then try it again."""

    def __init__(self, waiting: list[bytes] | None = None) -> None:
        # Where to park a request that waits for one thing, such as a download, and not for the next resume.
        self.waiting = waiting
