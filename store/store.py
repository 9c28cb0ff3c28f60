"""One repository's store: a database, and a folder for each trace's private state."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Self

from overtrace.store.content.files import Files
from overtrace.store.content.objects import Objects
from overtrace.store.content.trees import Trees
from overtrace.store.sqlite.database import BUSY_SECONDS, Database, lock

from .checkpoints import Checkpoints
from .layers import Layers
from .operations import Operations
from .traces import Trace, Traces
from .worktrees import Worktrees

FORMAT = 2


class Store:
    """Each thread opens its own."""

    def __init__(self, folder: Path, vfs: str | None = None) -> None:
        self.folder = folder
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.db = Database(folder / "store.db", Path(__file__).with_name("schema.sql"), FORMAT, vfs, _migrate)
        self.objects = Objects(self.db)
        self.segments = self.objects.segments
        self.files = Files(self.objects)
        self.trees = Trees(self.objects)
        self.checkpoints = Checkpoints(self.db, self.trees)
        self.traces = Traces(self.db, self.checkpoints)
        self.operations = Operations(self.db, self.checkpoints)
        self.layers = Layers(self.db, self.segments)
        self.worktrees = Worktrees(self.db)
        self._is_pinned = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.db.close()

    def sync(self) -> None:
        """Make every commit so far outlive a power cut."""
        with self.db.transaction(durable=True):
            pass

    def size(self) -> int:
        """The bytes that its database and segments take on disk."""
        return self.db.size() + self.segments.size()

    def scanned_folders(self) -> int:
        """How many folders the worktrees had when they were last scanned."""
        return int(self.db.value("SELECT count(*) FROM stat_cache"))

    def has_promises(self) -> bool:
        """Whether some content is still on a remote."""
        return self.db.row("SELECT 1 FROM promised LIMIT 1") is not None

    def redactions(self) -> dict[bytes, int]:
        """The paths that `redact` has removed, and when."""
        return dict(self.db.rows("SELECT path, time FROM redactions"))

    def add_redactions(self, paths: Iterable[bytes]) -> None:
        now = time.time_ns()
        self.db.run_many("INSERT OR REPLACE INTO redactions VALUES (?, ?)", ((path, now) for path in paths))

    def counts(self) -> tuple[int, int]:
        """How many traces and checkpoints it has."""
        return self.db.rows("SELECT count(*), (SELECT count(*) FROM checkpoints) FROM traces")[0]

    def trace_folder(self, trace: Trace) -> Path:
        return self.folder / "traces" / str(trace.n)

    def lock(
        self, name: str, shared: bool = False, wait: float = BUSY_SECONDS
    ) -> AbstractContextManager[None]:
        return lock(self.folder / f"{name}.lock", shared, wait)

    @contextmanager
    def pinned(self) -> Iterator[None]:
        """Keep pruning from deleting objects that nothing refers to yet. New ones are stored by the end.

        Pruning sweeps under the exclusive side of the same lock.
        """
        if self._is_pinned:
            yield
            return
        with self.lock("objects", shared=True):
            self._is_pinned = True
            try:
                yield
                self.objects.flush()
            finally:
                self._is_pinned = False
                self.objects.drop_pending()


def _migrate(db: Database) -> None:
    from .migration import migrate

    migrate(db)
