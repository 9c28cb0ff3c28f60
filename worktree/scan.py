"""Store a worktree as a tree. After the first time, an unchanged file costs one `lstat`."""

from __future__ import annotations

import errno
import os
import stat
import struct
import time
from collections.abc import Callable, Container, Generator, Iterable, Sequence
from typing import NamedTuple

from overtrace.store.content.files import split
from overtrace.store.content.times import encode_times
from overtrace.store.content.trees import SYMLINK, Entry, Tree, join, parents
from overtrace.store.errors import Damaged, OvertraceError
from overtrace.store.sqlite.database import Row
from overtrace.store.store import Store
from overtrace.system.durable import start_writeback
from overtrace.system.log import ignoring
from overtrace.worktree.policy.classifier import Reason
from overtrace.worktree.policy.names import Role
from overtrace.worktree.policy.retained import Retainer
from overtrace.worktree.policy.rules import Kind, Rules, Verdict

# Called with the number of files and bytes read so far.
Progress = Callable[[int, int], None]

# Mode, size, mtime, ctime and inode number.
_STAT = struct.Struct("<HQqqQ")
# A write can leave a file's times as they were if it comes within one tick of the filesystem's clock.
_FINE_TICK = 20_000_000
_COARSE_TICK = 2_000_000_000
_READ_FLAGS = os.O_RDONLY | sum(getattr(os, flag, 0) for flag in ("O_NOFOLLOW", "O_NONBLOCK", "O_BINARY"))
_ATTEMPTS = 3
_KIND = 0o170000
_STORABLE = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
# Tools make and remove these all the time, so they are not worth listing.
_UNLISTED = (Reason.GIT, Reason.SCRATCH, Reason.PLACEHOLDER)
# A write through `mmap` changes a file's times only if the page was clean, and Linux leaves a page dirty for
# about half a minute. So a scan starts the writeback of the newer files that it reads, but only of so many:
# a crowd of new files is a checkout, which nobody has mapped.
_DIRTY_NANOSECONDS = 120 * 10**9
_MOST_WRITEBACKS = 64


class Scan(NamedTuple):
    tree: bytes
    times: bytes
    # The topmost paths of each kind, in the folders that were visited. A hidden folder ends with a slash.
    hidden: list[bytes]
    visible: list[bytes]
    unreadable: list[bytes]
    # Submodules and repositories inside the worktree.
    nested: list[bytes]
    # The visible paths that are not build output, and the time before which nothing was read.
    to_keep: Sequence[bytes] = ()
    started: int = 0
    # Each captured file and folder that git does not track.
    untracked: Sequence[bytes] = ()


class _Folder(NamedTuple):
    stats: bytes
    tree: bytes
    times: bytes


def scan(
    store: Store,
    rules: Rules,
    changed: Iterable[bytes] | None = None,
    progress: Progress | None = None,
    entering: Callable[[bytes], None] = lambda _: None,
    closed: Container[bytes] = (),
) -> Scan:
    """With `changed`, look only at and under those paths, and take the rest from the last scan.

    `entering` is told of each folder just before it is listed. The `closed` files were open for writing, and
    are read even if their times have not changed.
    """
    with store.pinned():
        return _Scanner(store, rules, changed, progress, entering, closed).run()


class _Scanner:
    def __init__(
        self,
        store: Store,
        rules: Rules,
        changed: Iterable[bytes] | None,
        progress: Progress | None,
        entering: Callable[[bytes], None],
        closed: Container[bytes],
    ) -> None:
        self.entering = entering
        self.closed = closed
        self.retainer = Retainer(store, rules)
        self.writebacks = 0
        self.store = store
        self.rules = rules
        self.progress = progress
        self.key = rules.worktree.key
        self.changed = {b""} if changed is None else set(changed)
        # A watcher takes these for ignored, and has not heard of them.
        self.changed.update(self.retainer.before.accepted)
        self.above_changed = {folder for path in self.changed for folder in parents(path)}
        self.redacted = store.redactions()
        self.started = time.time_ns()
        self.found = Scan(b"", b"", [], [], [], [])
        self.to_keep: list[bytes] = []
        self.untracked: list[bytes] = []
        self.updates: dict[bytes, _Folder] = {}
        self.gone: list[bytes] = []
        self.rows: dict[bytes, Row] = {}
        self.files = self.bytes = 0

    def run(self) -> Scan:
        # Generators on a stack, since folders can nest deeper than Python can recurse.
        stack = [self._visit(b"", b"" in self.changed)]
        result: _Folder | None = None
        while stack:
            try:
                stack.append(self._visit(*stack[-1].send(result)))
                result = None
            except StopIteration as done:
                stack.pop()
                result = done.value
        if result is None:
            raise OvertraceError(f"cannot list {self.rules.worktree.root}", "check that you may read it")
        self.retainer.save()
        self._save()
        return self.found._replace(
            tree=result.tree,
            times=result.times,
            to_keep=self.to_keep,
            started=self.started,
            untracked=self.untracked,
        )

    def _visit(
        self, path: bytes, whole: bool
    ) -> Generator[tuple[bytes, bool], _Folder | None, _Folder | None]:
        cached = self._cached(path)
        if cached and not whole and path not in self.above_changed:
            return cached
        self.entering(path)
        listing = self._list(path, whole or cached is None)
        if listing is None:
            return None
        folders = {}
        for name in [name for name, status in listing.items() if status.st_mode & _KIND == stat.S_IFDIR]:
            inner = join(path, name)
            if folder := (yield inner, whole or inner in self.changed or cached is None):
                folders[name] = folder
            else:
                del listing[name]
        closed = [name for name in listing if join(path, name) in self.closed] if self.closed else []
        if cached and not closed and cached.stats == self._stats(listing, folders, trusting=True):
            return cached
        tree = self._read_entries(path, listing, folders, cached, closed)
        times = encode_times([s.st_mtime_ns for s in listing.values()], [f.times for f in folders.values()])
        self.updates[path] = _Folder(
            self._stats(listing, folders, trusting=False),
            self.store.trees.put(tree, cached.tree if cached else None),
            self.store.objects.put(times, cached.times if cached else None),
        )
        return self.updates[path]

    def _cached(self, path: bytes) -> _Folder | None:
        if b"" not in self.changed:
            row = self.store.worktrees.scanned_folder(self.key, path)
        else:
            if not path:  # a whole scan will want every row
                self.rows = self.store.worktrees.scanned_folders(self.key)
            row = self.rows.pop(path, None)
        return _Folder._make(row) if row else None

    def _list(self, path: bytes, whole: bool) -> dict[bytes, os.stat_result] | None:
        """The captured entries of a folder, by name."""
        absolute = self.rules.absolute(path) + b"/"
        try:
            names = sorted(os.listdir(absolute))
        except OSError as error:
            self._skip(path, error)
            return None
        scope = self.rules.scope(path, b".git" in names)
        if path and scope.is_repository:
            self.found.nested.append(path)
        self.retainer.visit(scope, names, whole)
        tracked = scope.repository.tracked
        prefix = path + b"/" if path else b""
        listing = {}
        for name in names:
            try:
                status = os.lstat(absolute + name)
            except OSError as error:
                self._skip(prefix + name, error)
                continue
            kind = status.st_mode & _KIND
            if kind not in _STORABLE:
                continue
            is_tracked = prefix + name in tracked
            if is_tracked and not self.redacted:
                listing[name] = status
                continue
            is_folder = kind == stat.S_IFDIR
            verdict = scope.judge(name, is_folder)
            if (
                verdict.kind is Kind.CAPTURED
                and not is_tracked
                and self.retainer.retains(scope, name, is_folder)
            ):
                verdict = scope.judge(name, is_folder)
            if self.redacted and self._is_redacted(prefix + name, status, is_tracked):
                verdict = Verdict(Kind.HIDDEN)
            if verdict.kind is Kind.CAPTURED:
                listing[name] = status
                self.untracked += [] if is_tracked else [prefix + name]
            elif verdict.kind is Kind.VISIBLE:
                self.found.visible.append(prefix + name)
                self.to_keep += [] if verdict.role is Role.OUTPUT else [prefix + name]
            elif verdict.reason not in _UNLISTED:
                self.found.hidden.append(prefix + name + b"/" * is_folder)
            elif verdict.reason is Reason.PLACEHOLDER and is_folder:
                # A real file may come into it.
                for inner, _, _ in os.walk(absolute + name):
                    self.entering(prefix + inner[len(absolute) :])
        return listing

    def _is_redacted(self, path: bytes, status: os.stat_result, is_tracked: bool) -> bool:
        """What `redact` removed must not come back by itself. A tracked file does, once it is edited."""
        times = [self.redacted[each] for each in (path, *parents(path)) if each in self.redacted]
        if not times or stat.S_ISDIR(status.st_mode) or self.rules.allowed.match(path, False):
            return False
        return not is_tracked or status.st_mtime_ns <= max(times)

    def _stats(
        self, listing: dict[bytes, os.stat_result], folders: dict[bytes, _Folder], trusting: bool
    ) -> bytes:
        """Everything that the folder's tree depends on. Unless `trusting`, a young file will not match."""
        pack = _STAT.pack
        records = [
            pack(s.st_mode, s.st_size, s.st_mtime_ns, s.st_ctime_ns if trusting else self._aged(s), s.st_ino)
            for s in listing.values()
        ]
        return b"".join([*records, b"\0".join(listing), *[f.tree + f.times for f in folders.values()]])

    def _aged(self, status: os.stat_result) -> int:
        tick = _FINE_TICK if status.st_ctime_ns % 1_000_000_000 else _COARSE_TICK
        is_young = not stat.S_ISDIR(status.st_mode) and status.st_ctime_ns > self.started - tick
        return -1 if is_young else status.st_ctime_ns

    def _read_entries(
        self,
        path: bytes,
        listing: dict[bytes, os.stat_result],
        folders: dict[bytes, _Folder],
        cached: _Folder | None,
        closed: Container[bytes],
    ) -> Tree:
        """Read the files that have changed, and drop from `listing` those that cannot be read."""
        earlier: Tree = {}
        with ignoring(Damaged):  # it only spares reading, and must not stand in the way of new work
            earlier = self.store.trees.get(cached.tree) if cached else {}
        records = _STAT.iter_unpack(cached.stats[: len(earlier) * _STAT.size] if cached else b"")
        known = {name: record for name, record in zip(earlier, records, strict=True) if name not in closed}
        tree = {}
        for name, s in list(listing.items()):
            if name in folders:
                tree[name] = Entry(s.st_mode, 0, folders[name].tree)
            elif known.get(name) == (s.st_mode, s.st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_ino):
                tree[name] = earlier[name]
            else:
                try:
                    tree[name] = self._read(join(path, name), s, earlier.get(name))
                except OSError as error:
                    self._skip(join(path, name), error)
                    del listing[name]
        self.gone += [
            join(path, name) for name, old in earlier.items() if old.is_folder and name not in folders
        ]
        return tree

    def _read(self, path: bytes, status: os.stat_result, like: Entry | None) -> Entry:
        absolute = self.rules.absolute(path)
        if stat.S_ISLNK(status.st_mode):
            return self.store.files.put(os.readlink(absolute), SYMLINK)
        mode = status.st_mode
        # A file that is being written is read again. One that never rests is stored as it was read.
        for _ in range(_ATTEMPTS):
            with open(os.open(absolute, _READ_FLAGS), "rb") as file:
                if (
                    status.st_ctime_ns > self.started - _DIRTY_NANOSECONDS
                    and self.writebacks < _MOST_WRITEBACKS
                ):
                    self.writebacks += 1
                    start_writeback(file.fileno())
                entry = self.store.files.put_chunks(split(file.read), mode, like)
                before, status = status, os.fstat(file.fileno())
            if (before.st_ctime_ns, before.st_size) == (status.st_ctime_ns, status.st_size):
                break
        self.files += 1
        self.bytes += entry.size
        if self.progress:
            self.progress(self.files, self.bytes)
        return entry

    def _skip(self, path: bytes, error: OSError) -> None:
        if error.errno in (errno.EACCES, errno.EPERM, errno.ENAMETOOLONG):
            self.found.unreadable.append(path)
        elif error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP):
            raise OvertraceError(
                f"cannot read {os.fsdecode(self.rules.absolute(path))}: {error.strerror}",
                "fix that, or add the path to .gitignore",
            ) from error

    def _save(self) -> None:
        if not self.updates:
            return
        self.store.worktrees.save_scan(self.key, self.updates, self.gone)
