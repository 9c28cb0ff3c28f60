"""Find a file throughout history, and rewrite trees without it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from overtrace.store.content.times import decode_times, encode_times
from overtrace.store.content.trees import EMPTY, Entry, is_within, is_within_any, join, parents
from overtrace.store.diff.trees import changes
from overtrace.store.git_folders import COMMIT, GIT
from overtrace.store.runs import Runs
from overtrace.store.store import Store

# Files this short are equal by chance, so a match says nothing about where the bytes came from.
_SHORTEST_DISTINCT = 4


class Found(NamedTuple):
    # What history holds at the paths that were asked for.
    files: set[bytes]
    # Other paths that began as one of their versions: earlier names, later names and copies.
    followed: set[bytes]
    # Paths that once held the same bytes but have a life of their own, such as a template.
    related: set[bytes]
    # The path and id of each version of `files`.
    versions: list[tuple[bytes, bytes]]


def find(store: Store, paths: Sequence[bytes], spared: Collection[bytes]) -> Found:
    """No path in `spared` is followed."""
    versions = _versions(store)
    files = {path for path in versions if any(is_within(path, wanted) for wanted in paths)}
    holders = defaultdict(list)
    for path, held in versions.items():
        for id in held:
            holders[id].append(path)
    ends = {end.tree for t in store.traces.where() for end in (store.traces.base(t), store.traces.head(t))}

    def is_template(path: bytes, id: bytes, other: bytes) -> bool:
        is_older = next(iter(versions[path].values())) < versions[other][id]
        return path in spared or (is_older and any(store.trees.find(tree, path) for tree in ends))

    found = Found(files, set(), set(), [(path, id) for path in files for id in versions[path] if id])
    waiting = list(files)
    while waiting:
        leaked = waiting.pop()
        sharing = {id: set(holders[id]) - files - found.followed for id in versions[leaked] if id}
        # What a template holds says nothing about the leak, whoever else began as a copy of it.
        evidence = [id for id in sharing if not any(is_template(path, id, leaked) for path in sharing[id])]
        for id, others in sharing.items():
            # The leak may have come only with an edit, and a file that was edited apart may be a sibling.
            is_start = id == next(iter(sharing)) and id not in evidence[-1:]
            for path in others - found.followed:
                is_copy = id in evidence and next(iter(versions[path])) == id
                if is_copy and not (is_start and versions[path].keys() - versions[leaked].keys()):
                    found.followed.add(path)
                    waiting.append(path)
                else:
                    found.related.add(path)
    return found._replace(related=found.related - found.followed)


def _versions(store: Store) -> dict[bytes, dict[bytes, int]]:
    """Each path's versions, in order, with the first checkpoint that held each. Short ones have no id."""
    found: dict[bytes, dict[bytes, int]] = defaultdict(dict)
    before: dict[int, bytes] = {}
    last = EMPTY
    for n, trace, tree in store.db.rows("SELECT n, trace, tree FROM checkpoints ORDER BY n"):
        for path, _, new in changes(store.trees, before.get(trace, last), tree):
            if new and not new.is_folder:
                found[path].setdefault(new.id if new.size >= _SHORTEST_DISTINCT else b"", n)
        before[trace] = last = tree
    return found


def rewrite_text(store: Store, clean: Callable[[str], str]) -> None:
    """Pass every message, annotation, prompt, comment and command line through `clean`, in a transaction."""
    db = store.db
    for table, column in (
        ("checkpoints", "message"),
        ("annotations", "value"),
        ("sessions", "prompt"),
        ("comments", "text"),
        ("comments", "reply"),
    ):
        for (old,) in db.rows(f"SELECT DISTINCT {column} FROM {table}"):
            if (new := clean(old)) != old:
                # Sync hears of an annotation when it is inserted, and not when it is updated.
                rows = db.rows("SELECT checkpoint, key FROM annotations WHERE value = ?", old)
                db.run_many("REPLACE INTO annotations VALUES (?, ?, ?)", ((*row, new) for row in rows))
                db.run(f"UPDATE {table} SET {column} = ? WHERE {column} = ?", new, old)
    for command, line in db.rows("SELECT n, line FROM commands"):
        if clean(line) != line:
            store.checkpoints.forget_command_line(command)


def rewrite_runs(runs: Runs, store: Store, clean: Callable[[str], str]) -> None:
    """The same for the command lines of this store's runs."""
    with runs.db.transaction():
        for id, command in runs.db.rows("SELECT id, command FROM runs WHERE store = ?", store.folder.name):
            runs.db.run("UPDATE runs SET command = ? WHERE id = ?", clean(command), id)


class Folder(NamedTuple):
    """A tree, and its modification times where those are kept."""

    tree: bytes
    times: bytes | None = None


class Rewriter:
    """Gives trees without some paths. Keep pruning out until something refers to them."""

    def __init__(self, store: Store, paths: Iterable[bytes]) -> None:
        self.store = store
        self.paths = frozenset(paths)
        self._above = {folder for path in self.paths for folder in parents(path)}
        self._done: dict[tuple[bytes, Folder], Folder] = {}
        # New trees are deltas against one another, as the old ones were.
        self._last: dict[bytes, bytes] = {}

    def tree(self, tree: bytes) -> bytes:
        return self.folder(Folder(tree)).tree

    def folder(self, top: Folder) -> Folder:
        stack = [(b"", top)]
        while stack:
            path, folder = stack[-1]
            inner = {} if stack[-1] in self._done else self._inner(path, folder)
            if waiting := [
                each for each in inner.values() if each[0] in self._above and each not in self._done
            ]:
                stack += waiting
            elif stack.pop() not in self._done:
                self._done[path, folder] = self._without(path, folder, inner)
        return self._done[b"", top]

    def _inner(self, path: bytes, folder: Folder) -> dict[bytes, tuple[bytes, Folder]]:
        """The path and content of each folder in this one, by name."""
        inside = [(name, e.id) for name, e in self.store.trees.get(folder.tree).items() if e.is_folder]
        times = (
            decode_times(self.store.objects.get(folder.times))[1] if folder.times else [None] * len(inside)
        )
        return {
            name: (join(path, name), Folder(id, at)) for (name, id), at in zip(inside, times, strict=True)
        }

    def _without(self, path: bytes, folder: Folder, inner: dict[bytes, tuple[bytes, Folder]]) -> Folder:
        old = self.store.trees.get(folder.tree)
        new = {name: entry for name, entry in old.items() if join(path, name) not in self.paths}
        folders = {name: self._done.get(each, each[1]) for name, each in inner.items() if name in new}
        new.update((name, Entry(new[name].mode, 0, each.tree)) for name, each in folders.items())
        if new == old:
            return folder
        tree = self._last[path] = self.store.trees.put(new, self._last.get(path))
        if folder.times is None:
            return Folder(tree)
        mtimes = dict(zip(old, decode_times(self.store.objects.get(folder.times))[0], strict=True))
        times = encode_times([mtimes[name] for name in new], [each.times or b"" for each in folders.values()])
        return Folder(tree, self.store.objects.put(times))


class History:
    """Rewrites every checkpoint. Their ids stay as they are."""

    def __init__(self, store: Store, paths: Collection[bytes], attached_paths: Iterable[bytes]) -> None:
        self.store = store
        self.files = Rewriter(store, paths)
        self._attached = Rewriter(store, attached_paths)
        self._updates: list[tuple[bytes, bytes | None, bytes | None, int]] = []
        # The checkpoints that may have changed one of the paths, each with its command.
        self._writers: dict[int, int | None] = {}
        self._last = 0
        self.traces: set[int] = set()

    def prepare(self) -> None:
        """Store the new trees of the checkpoints that have come since the last call."""
        listing = """SELECT n, trace, tree, attached, paths, command, cause FROM checkpoints
            WHERE n > ? ORDER BY n"""
        gone = self.files.paths
        for n, trace, tree, attached, paths, command, cause in self.store.db.rows(listing, self._last):
            kept = paths and b"\0".join(path for path in paths.split(b"\0") if not is_within_any(path, gone))
            new = (self.files.tree(tree), attached and self._attached.tree(attached), kept)
            if new != (tree, attached, paths):
                self._updates.append((*new, n))
                self.traces.add(trace)
                # The command line that wrote a file often spells out what it wrote.
                if kept != paths or paths is None or (cause in (COMMIT, GIT) and new[1] != attached):
                    self._writers[n] = command
            self._last = n

    @property
    def checkpoints(self) -> int:
        """How many change."""
        return len(self._updates)

    def commit(self) -> None:
        """Nothing else may have written since `prepare`."""
        db = self.store.db
        with db.transaction():
            db.run_many("UPDATE checkpoints SET tree = ?, attached = ?, paths = ? WHERE n = ?", self._updates)
            # An agent's hook gives the command as an annotation.
            db.run_many(
                "DELETE FROM annotations WHERE checkpoint = ? AND key = 'command'", zip(self._writers)
            )
            for command in filter(None, set(self._writers.values())):
                self.store.checkpoints.forget_command_line(command)
            db.run("DELETE FROM stat_cache")
