"""The names and inodes that a mount shows, and which of them have changed."""

from __future__ import annotations

import errno
import stat
from collections.abc import Iterator
from hashlib import blake2b
from itertools import repeat

from overtrace.store.content.objects import ID_SIZE
from overtrace.store.content.times import decode_times
from overtrace.store.content.trees import EMPTY, Entry, join
from overtrace.store.store import Store
from overtrace.worktree.policy.names import ENVIRONMENT_FILE, IGNORE_FILE

from . import clock
from .dependencies import Dependencies, Found
from .nodes import CREATED, REMOVED, ROOT, Event, File, Folder, Later, Node, failure, path_of
from .tables import one_time

# These decide which of the paths around them are captured.
_RULE_FILES = (IGNORE_FILE, ENVIRONMENT_FILE, b".git")
# New inodes are counted up from 2. Those that come from a tree are hashed into the range above this one,
# which keeps them the same on every mount and still exact as JavaScript numbers.
_HASHED = 1 << 52
# After more changes than this, git is as quick when it looks for itself.
_LOGGED_CHANGES = 10_000
# Entries of a folder to read before other requests are served.
_OPEN_STEP = 1000


class Layer:
    """It changes on one thread. No method waits, so each is atomic."""

    def __init__(self, store: Store, dependencies: Dependencies, nodes: dict[int, Node], next_inode: int):
        self.store = store
        self.dependencies = dependencies
        self.nodes = nodes
        self.root = self.folder(ROOT)
        self.next_inode = next_inode
        # What the next save must write.
        self.unsaved_nodes: set[Node] = set()
        self.unsaved_links: set[tuple[Folder, bytes]] = set()
        self.forgotten: list[int] = []
        # Goes up when a folder's path or an ignore file changes.
        self.rules_epoch = 0
        # For `fsmonitor`: a count of changes, and the count at each name's last one.
        self.changes = 0
        self.change_log: dict[tuple[Folder, bytes], int] = {}
        # Names that the kernel may have cached wrongly, and inodes, given with an empty name.
        self.outdated: list[tuple[int, bytes]] = []
        # Files whose size has changed without the kernel.
        self.resized: set[int] = set()
        # Kept only while the layer is mounted.
        self.events: list[Event] | None = None
        self._opening: dict[Folder, Iterator[bool]] = {}

    def folder(self, inode: int) -> Folder:
        node = self.nodes[inode]
        if not isinstance(node, Folder):
            raise failure(errno.ENOTDIR)
        return node

    def children(self, folder: Folder) -> dict[bytes, Node]:
        while folder.children is None:
            self._read_on(folder)
        return folder.children

    def children_in_steps(self, folder: Folder) -> dict[bytes, Node]:
        """A large folder raises `Later` until it has been read."""
        if folder.children is None:
            self._read_on(folder)
        if folder.children is None:
            raise Later
        return folder.children

    def find(self, path: bytes) -> Node | None:
        node: Node | None = self.root
        for name in path.split(b"/") if path else ():
            node = self.children(node).get(name) if isinstance(node, Folder) else None
        return node

    def new_inode(self) -> int:
        self.next_inode += 1
        return self.next_inode - 1

    def add(self, node: Node) -> None:
        self.nodes[node.inode] = node
        node.is_own = True
        self.unsaved_nodes.add(node)

    def link(self, folder: Folder, name: bytes, node: Node, now: int) -> None:
        """Give a node a name that is free."""
        self.children(folder)[name] = folder.own[name] = node
        node.links.append((folder, name))
        node.ctime = now
        self.changed(node)
        if type(node) is Folder:
            folder.subfolders += 1
        self._relinked(folder, name, now)

    def unlink(self, folder: Folder, name: bytes, now: int) -> Node:
        """Take a name away. Call `release` unless the node gets another."""
        node = self.children(folder).pop(name)
        node.links.remove((folder, name))
        node.ctime = now
        if name in folder.under:
            folder.own[name] = None
        else:
            folder.own.pop(name, None)
        if type(node) is Folder:
            folder.subfolders -= 1
            if node.children is None or node.children:
                self.rules_epoch += 1
            node.scope = None
        elif node.links:
            self.unsaved_nodes.add(node)
        self._relinked(folder, name, now)
        return node

    def release(self, node: Node) -> None:
        """Free a node, once it has no name and the kernel has forgotten it."""
        if not node.links and node.lookups <= 0 and node is not self.root and node.inode in self.nodes:
            del self.nodes[node.inode]
            self.unsaved_nodes.discard(node)
            if node.is_stored:
                self.forgotten.append(node.inode)
            if isinstance(node, File):
                node.blocks = node.version = None

    def forget(self, inode: int, count: int) -> None:
        """End this many of the kernel's references to a node."""
        if node := self.nodes.get(inode):
            node.lookups -= count
            self.release(node)

    def announce(self, kind: int, folder: Folder, name: bytes, node: Node) -> None:
        """Tell file watchers of a change from outside the mount. Call it while the folder has its path."""
        # A watch holds its inode in the kernel, so there is none on an inode that the kernel does not know.
        if self.events is not None and (folder.lookups or node.lookups or folder is self.root):
            node.lookups += 1  # until the event is sent
            self.events.append(Event(kind, folder.inode, name, path_of(folder), node))

    def announce_removal(self, folder: Folder, name: bytes, node: Node) -> None:
        """Announce that a node goes, after all that is known to be under it."""
        doomed = [(folder, name, node)]
        for _, _, each in doomed:
            if isinstance(each, Folder):
                doomed += [(each, *child) for child in (each.children or {}).items()]
        for link in reversed(doomed):
            self.announce(REMOVED, *link)

    def changed(self, node: Node) -> None:
        """Have the next save write the node, and the way to it from the root."""
        self.unsaved_nodes.add(node)
        while not node.is_own:
            node.is_own = True
            if not node.links:
                return
            folder, name = link = node.links[0]
            folder.own[name] = node
            self.unsaved_links.add(link)
            self.unsaved_nodes.add(folder)
            node = folder

    def touch(self, folder: Folder, name: bytes) -> None:
        """Have the next cut look at this name."""
        if name in _RULE_FILES or len(self.change_log) > _LOGGED_CHANGES:
            self.rules_epoch += 1
            self.change_log.clear()
        self.change_log[folder, name] = self.changes = self.changes + 1
        folder.touched.add(name)
        while not folder.is_queued:
            folder.is_queued = True
            if not folder.links:
                return
            folder, name = folder.links[0]
            folder.touched.add(name)

    def own_folders(self) -> Iterator[Folder]:
        stack = [self.root]
        while stack:
            folder = stack.pop()
            yield folder
            stack += [node for node in folder.own.values() if isinstance(node, Folder)]

    def refresh_dependencies(self, folder: Folder) -> None:
        """List the worktree's folder again, and replace whatever has changed there."""
        children = folder.children
        if children is None or folder.source is None:
            return
        tree = self.store.trees.get(folder.beneath.id if folder.beneath else EMPTY)
        found = {each.name: each for each in self.dependencies.list(folder.source, tree)}
        for name in (folder.under | found.keys()) - tree.keys() - folder.own.keys():
            old, new = children.get(name), found.get(name)
            if old and new and old.mode == new.mode and getattr(old, "borrowed", None) == new.borrowed:
                if old.mtime != new.mtime:
                    old.mtime = new.mtime
                    self.outdated.append((old.inode, b""))
                continue
            if old:
                self.announce_removal(folder, name, old)
                del children[name]
                old.links.clear()
                self.release(old)
            if new:
                children[name] = self._borrow(folder, folder.source, new)
                self.announce(CREATED, folder, name, children[name])
            if folder.listing:
                folder.listing.is_stale = True
            self.outdated += [(folder.inode, name), (folder.inode, b"")]
            self.rules_epoch += 1
        folder.under = frozenset([*tree, *found])

    def _relinked(self, folder: Folder, name: bytes, now: int) -> None:
        folder.mtime = folder.ctime = now
        if folder.listing:
            folder.listing.is_stale = True
        self.unsaved_links.add((folder, name))
        self.changed(folder)
        self.touch(folder, name)

    def _read_on(self, folder: Folder) -> None:
        steps = self._opening.pop(folder, None) or self._open(folder)
        if next(steps, False):
            self._opening[folder] = steps

    def _open(self, folder: Folder) -> Iterator[bool]:
        """Set the folder's `children`, with a pause after each `_OPEN_STEP` of them."""
        children: dict[bytes, Node] = {}
        own, source = folder.own, folder.source
        tree = self.store.trees.get(folder.beneath.id if folder.beneath else EMPTY)
        under = set(tree)
        mtimes, inner_times = self.times_in(folder)
        for (name, entry), mtime in zip(tree.items(), mtimes, strict=False):
            times = next(inner_times) if stat.S_ISDIR(entry.mode) else None
            if name not in own:
                children[name] = self.add_from_tree(folder, name, entry, mtime, times)
                if not len(children) % _OPEN_STEP:
                    yield True
        for each in () if source is None else self.dependencies.list(source, tree):
            under.add(each.name)
            if each.name not in own:
                children[each.name] = self._borrow(folder, source or b"", each)
                if not len(children) % _OPEN_STEP:
                    yield True
        children.update({name: node for name, node in own.items() if node})
        folder.under = frozenset(under)
        folder.children = children

    def add_from_tree(
        self, folder: Folder, name: bytes, entry: Entry, mtime: int, times: bytes | None
    ) -> Node:
        """`times` is None for a file."""
        inode = self._hashed_inode(folder, name)
        node: Node
        if times is None:
            node = File(inode, entry.mode, entry.size, mtime, entry)
        else:
            node = Folder(inode, entry.mode, mtime, entry, times, inner_source(folder, name))
        node.links.append((folder, name))
        self.nodes[inode] = node
        return node

    def stop_opening(self) -> None:
        """Large folders that are half read start again."""
        self._opening.clear()

    def times_in(self, folder: Folder) -> tuple[Iterator[int], Iterator[bytes]]:
        """The time of each entry of its tree, and the times object of each folder among them."""
        times = folder.times or one_time(folder.mtime)
        if len(times) < ID_SIZE:
            return repeat(int.from_bytes(times, "little", signed=True)), repeat(times)
        mtimes, inner = decode_times(self.store.objects.get(times))
        return iter(mtimes), iter(inner)

    def _borrow(self, folder: Folder, source: bytes, found: Found) -> Node:
        name, mode, size, mtime, borrowed = found
        node: Node
        if borrowed is None:
            node = Folder(self._hashed_inode(folder, name), mode, mtime, source=join(source, name))
        else:
            node = File(self._hashed_inode(folder, b"%b/%d" % (name, mtime)), mode, size, mtime)
            node.borrowed = borrowed
        node.links.append((folder, name))
        self.nodes[node.inode] = node
        return node

    def _hashed_inode(self, folder: Folder, name: bytes) -> int:
        digest = blake2b(b"%d/%b" % (folder.inode, name), digest_size=7).digest()
        inode = _HASHED | int.from_bytes(digest) >> 4
        return self.new_inode() if inode in self.nodes else inode

    def node_for(self, folder: Folder, name: bytes, entry: Entry) -> Node:
        """A new node with stored content and the present time, so that build tools notice it."""
        now = clock.now()
        if entry.is_folder:
            return Folder(self.new_inode(), entry.mode, now, entry, one_time(now), inner_source(folder, name))
        return File(self.new_inode(), entry.mode, entry.size, now, entry)


def inner_source(folder: Folder, name: bytes) -> bytes | None:
    return None if folder.source is None else join(folder.source, name)
