"""The machine's table of runs. It is apart from the stores, so that `ps` opens one database."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple, Self

from overtrace.store.sqlite.database import Database

FORMAT = 1
WORKING, WAITING, ENDED = "working", "waiting", "ended"
RUN, TEST = "run", "test"


class Run(NamedTuple):
    """A row as it was when it was read. `runs.sql` explains the fields."""

    id: str
    store: str
    trace: int
    name: str
    repository: bytes
    kind: str
    command: str
    detached: bool
    owner: str
    started: int
    batch: str | None = None
    state: str = WORKING
    event: str | None = None
    stopped: bool = False
    ended: int | None = None
    exit_status: int | None = None
    tests: str | None = None
    tree: bytes | None = None


class Runs:
    """Each thread opens its own. Lists are oldest first."""

    def __init__(self, home: Path) -> None:
        self.home = home
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.db = Database(home / "runs.db", Path(__file__).with_name("runs.sql"), FORMAT)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.db.close()

    def add(self, run: Run) -> None:
        self.db.run(f"INSERT INTO runs VALUES ({', '.join('?' * len(run))})", *run)

    def update(self, id: str, **fields: object) -> None:
        """Change a run that has not ended."""
        changes = ", ".join(f"{field} = ?" for field in fields)
        self.db.run(f"UPDATE runs SET {changes} WHERE id = ? AND ended IS NULL", *fields.values(), id)

    def replace_state(self, seen: Run, state: str, event: str | None) -> None:
        """Does nothing if a hook has changed the run since it was read."""
        self.db.run(
            "UPDATE runs SET state = ?, event = ? WHERE id = ? AND state = ? AND event IS ?",
            *(state, event, seen.id, seen.state, seen.event),
        )

    def remove(self, ids: list[str]) -> None:
        with self.db.transaction():
            self.db.run_many("DELETE FROM runs WHERE id = ?", [(id,) for id in ids])

    def find(self, id: str) -> Run | None:
        return next(iter(self._where("id = ?", id)), None)

    def all(self) -> list[Run]:
        return self._where("1")

    def live(self) -> list[Run]:
        return self._where("ended IS NULL")

    def of_trace(self, store: str, trace: int) -> list[Run]:
        return self._where("store = ? AND trace = ?", store, trace)

    def of_batch(self, store: str, batch: str) -> list[Run]:
        return self._where("store = ? AND batch = ?", store, batch)

    def latest_of_each_sort(self, store: str) -> list[Run]:
        """For each trace of a store, its last run and test, detached and not, and its last in each batch."""
        latest = "SELECT max(rowid) FROM runs WHERE store = ? GROUP BY trace, kind, detached, batch"
        return self._where(f"rowid IN ({latest})", store)

    def newest(self, store: str) -> list[Run]:
        """The last run of each trace of a store."""
        return self._where("rowid IN (SELECT max(rowid) FROM runs WHERE store = ? GROUP BY trace)", store)

    def _where(self, condition: str, *values: object) -> list[Run]:
        rows = self.db.rows(f"SELECT * FROM runs WHERE {condition} ORDER BY started", *values)
        return list(map(Run._make, rows))
