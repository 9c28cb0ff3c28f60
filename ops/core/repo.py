"""A repository as seen from one folder: its store, and what trace names and paths mean there."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import Self

from overtrace.overlayfs.mount import table
from overtrace.store.errors import NotFound, Refused, Usage
from overtrace.store.sqlite.database import Busy
from overtrace.store.store import Store
from overtrace.store.traces import OVERLAY, WORKTREE, Trace
from overtrace.system.home import data_folder
from overtrace.system.settings import REPOSITORY_FILE, REPOSITORY_KEYS, USER_KEYS, Settings
from overtrace.worktree import registry
from overtrace.worktree.git.repository import Worktree

from .open_store import open_store

# Opens a progress display with this title. What it yields takes the files and bytes done so far.
Progress = Callable[[str], AbstractContextManager[Callable[[int, int], None] | None]]


class Repo:
    """The first argument of every operation. Each thread opens its own."""

    def __init__(
        self, folder: str | os.PathLike[str] = ".", environ: Mapping[str, str] | None = None
    ) -> None:
        self.environ = os.environ if environ is None else environ
        self.home = Path(data_folder(self.environ))
        self.cwd = Path(os.path.realpath(folder))
        self.progress: Progress = lambda _: nullcontext()
        # Set where a sandbox is being served: the one trace that operations may touch.
        self.confined_to: int | None = None
        self._mount = table.around(self.cwd)
        self.store, self.worktree = self._open_mount(self._mount) if self._mount else self._open_folder()
        self._recover_writes()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.store.close()

    def reopen(self) -> None:
        """Find the worktree and its store again, after either has changed."""
        before = self.store
        self.store, self.worktree = self._open_folder()
        before.close()

    def has_worktree(self, key: str) -> bool:
        """False once that folder has been deleted or moved. Its traces can still be read."""
        return os.path.isdir(self.store.worktrees.roots().get(key, ""))

    @property
    def settings(self) -> Settings:
        """The repository's policy. It is read from the worktree, so that no trace can change it."""
        return Settings.read(self.worktree.root / REPOSITORY_FILE, REPOSITORY_KEYS)

    @cached_property
    def user_settings(self) -> Settings:
        return user_settings(self.environ)

    @property
    def is_mount(self) -> bool:
        """Whether the folder that we stand in is in a mount."""
        return self._mount is not None

    @property
    def child_environ(self) -> dict[str, str]:
        """For a process of ours that must find the same stores, from any folder."""
        return {**self.environ, "OVERTRACE_HOME": str(self.home)}

    def current_name(self) -> str | None:
        """The trace of the mount that we stand in, or the one that the environment names."""
        n = self.confined_to or (self._mount.trace if self._mount else None)
        return self.store.traces.get(n).name if n else self.environ.get("OVERTRACE_TRACE") or None

    def find_trace(self, name: str) -> Trace | None:
        found = self.store.traces.find(self.worktree.trace_name if name.lower() == WORKTREE else name)
        self.check_reach(found.n if found else None)
        return found

    def trace(self, name: str | None = None) -> Trace:
        """The named trace, or the one that is meant here. `live.flush` brings it up to date."""
        name = self.current_name() if name is None else name
        found = self.find_trace(name) if name is not None else None
        if found:
            return found
        if name is not None and name.lower() == WORKTREE:
            from .snapshots import snapshot

            return snapshot(self, self.worktree).trace
        candidates = self.store.traces.open_overlays()
        if name is None and len(candidates) == 1:
            return candidates[0]
        names = [candidate.name for candidate in candidates]
        hint = f"open traces: {', '.join(names)}" if names else "start one with `overtrace run -- COMMAND`"
        if name is not None:
            if name and os.path.lexists(self.cwd / name):
                hint = f"a path goes after --, as in `-- {name}`"
            raise NotFound(f"no trace is named {name}", hint, candidates=names)
        if names:
            raise Usage("several traces are open; name one", hint, candidates=names)
        raise NotFound("no trace is open", hint, candidates=names)

    def reachable_traces(self) -> list[Trace]:
        """Every trace but the throwaways, or in a sandbox only its own."""
        return [self.store.traces.get(self.confined_to)] if self.confined_to else self.store.traces.lasting()

    def check_reach(self, trace: int | None) -> None:
        if self.confined_to is not None and trace != self.confined_to:
            raise Refused("a sandbox can reach only its own trace", "run this outside the sandbox")

    def worktree_of(self, trace: Trace) -> Worktree:
        """The real folder that a trace began in."""
        return self.worktree if trace.worktree == self.worktree.key else _recorded(self.store, trace.worktree)

    def path(self, given: str | os.PathLike[str]) -> bytes:
        """A path as a tree names it. `given` is absolute, or relative to the folder that we stand in."""
        whole = Path(os.path.normpath(self.cwd / given))
        resolved = Path(os.path.realpath(whole.parent), whole.name)
        for candidate in (whole, resolved):
            for root in (*([self._mount.path] if self._mount else []), self.worktree.root):
                if candidate.is_relative_to(root):
                    return b"/".join(map(os.fsencode, candidate.relative_to(root).parts))
        raise Usage(
            f"{os.fspath(given)} is outside {self.worktree.root}", "name a path inside the repository"
        )

    def paths(self, given: Sequence[str | os.PathLike[str]]) -> list[bytes]:
        listed = [given] if isinstance(given, str) else given
        if "" in listed:  # an unset shell variable must not stand for every file
            raise Usage("a path is empty", "use . for the whole folder")
        return list(map(self.path, listed))

    def _recover_writes(self) -> None:
        """Finish or roll back what a killed command was writing to a worktree."""
        for key in self.store.worktrees.journals():
            from .snapshots import scan_lock

            # Taking the lock recovers. Whoever holds it now is still writing, or has done that.
            with (
                suppress(Busy, NotFound),
                scan_lock(self.store, Worktree(self.store.worktrees.roots()[key], key=key), wait=0),
            ):
                pass

    def _open_mount(self, mount: table.Mounted) -> tuple[Store, Worktree]:
        folder = self.home / "stores" / mount.store
        if not folder.is_dir():
            raise NotFound(
                f"the mount at {mount.path} has no store under {self.home}",
                "set OVERTRACE_HOME as it was when the trace was mounted",
            )
        store = open_store(folder, self.environ)
        return store, _recorded(store, store.traces.get(mount.trace).worktree)

    def _open_folder(self) -> tuple[Store, Worktree]:
        if not self.cwd.is_dir():
            last = registry.last_store(self.home, self.cwd)
            if last and last[0].is_dir():
                return open_store(last[0], self.environ), Worktree(self.cwd, key=last[1])
            raise NotFound(
                f"{self.cwd} is not a folder", "name a folder of the repository, or see `overtrace stores`"
            )
        worktree = Worktree.around(self.cwd) or Worktree(
            registry.known_folder(self.home, self.cwd) or self.cwd
        )
        if self.home.is_relative_to(worktree.root):
            raise Refused(
                f"the store's folder {self.home} is inside {worktree.root}",
                "run overtrace in a project's folder, or set OVERTRACE_HOME to a folder outside it",
            )
        folder, worktree = registry.locate(self.home, worktree)
        store = open_store(folder, self.environ)
        if store.worktrees.roots().get(worktree.key) != worktree.root:
            store.worktrees.set_root(worktree.key, worktree.root)
            _tell_mounts_of_move(store, worktree)
        return store, worktree


def user_settings(environ: Mapping[str, str]) -> Settings:
    folder = environ.get("XDG_CONFIG_HOME") or Path(environ.get("HOME") or Path.home(), ".config")
    return Settings.read(Path(folder, "overtrace", "config.toml"), USER_KEYS)


def _tell_mounts_of_move(store: Store, worktree: Worktree) -> None:
    """Mounts read dependencies and ignore rules from the worktree, so they need its new path."""
    from overtrace.overlayfs.mount import client

    for trace in store.traces.all(OVERLAY, worktree=worktree.key):
        client.tell_daemon(store, trace, "follow_worktree", root=str(worktree.root))


def _recorded(store: Store, key: str) -> Worktree:
    """The worktree with this key, or another of the repository if that one is gone, or where it last was."""
    rows = sorted(store.worktrees.roots().items(), key=lambda row: row[0] != key)
    found, root = next((row for row in rows if os.path.isdir(row[1])), rows[0])
    return Worktree.at(root)._replace(key=found)
