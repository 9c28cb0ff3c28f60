"""The one place that opens SQLite, sets its pragmas and owns transactions."""

from __future__ import annotations

import errno
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import apsw

from overtrace.store.errors import Damaged, DiskFull, OvertraceError

from . import database_files

# Writers hold the lock for milliseconds. Only a stuck process makes anyone wait this long.
BUSY_SECONDS = 120
# A little more than the log of a busy daemon, which SQLite folds in at 1,000 pages.
LONGEST_LOG = 5 << 20

Row = tuple[Any, ...]


class Database:
    """One connection, for one thread at a time. `version` is the format that `schema` creates.

    A database of an older format is migrated: its tables are made to match `schema`, and then `migrate`
    converts its rows, in the same transaction.
    """

    def __init__(
        self,
        path: Path,
        schema: Path,
        version: int,
        vfs: str | None = None,
        migrate: Callable[[Database], None] | None = None,
    ) -> None:
        self.path = path
        self.before_commit: Callable[[], None] = lambda: None
        self.after_commit: Callable[[], None] = lambda: None
        self._depth = 0
        database_files.check_files(path)
        with self.translated():
            self.connection = apsw.Connection(os.fspath(path), vfs=vfs)
            try:
                self._set_up(schema, version, migrate)
            except BaseException:
                self.connection.close()
                raise

    def _set_up(self, schema: Path, version: int, migrate: Callable[[Database], None] | None) -> None:
        self.connection.set_busy_timeout(BUSY_SECONDS * 1000)
        # A commit outlives a kill. `durable` transactions also outlive a power cut.
        self.run("PRAGMA synchronous = NORMAL")
        # Give back the log's space after a large write, and never put users' bytes in the system's /tmp.
        self.run("PRAGMA journal_size_limit = 16777216; PRAGMA temp_store = MEMORY")
        # Folding the log in at each close would cost every short command two fsyncs.
        self.connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
        was_made = database_files.was_made(self.path)
        if self.value("PRAGMA user_version") == 0:
            if was_made:
                raise database_files.emptied(self.path)
            self._create(schema, version)
        if 0 < self.value("PRAGMA user_version") < version:
            self._migrate(schema, version, migrate)
        found = self.value("PRAGMA user_version")
        if found != version:
            raise OvertraceError(
                f"{self.path} has format {found}, and this overtrace reads format {version}",
                "upgrade overtrace; the store is unchanged",
            )
        if not was_made:
            database_files.mark_as_made(self.path)
        self.trim_log(LONGEST_LOG)

    def _create(self, schema: Path, version: int) -> None:
        # Changing the journal mode does not wait for other connections, so only one process may create it.
        with lock(self.path.with_suffix(".lock")):
            if self.value("PRAGMA user_version"):
                return
            self.run("PRAGMA auto_vacuum = INCREMENTAL")  # lets pruning shrink the file beside live mounts
            if self.value("PRAGMA journal_mode = WAL") != "wal":
                raise OvertraceError(
                    f"the filesystem of {self.path} cannot hold an SQLite database in WAL mode",
                    "set OVERTRACE_HOME to a folder on a local disk",
                )
            with self.transaction(durable=True):
                self.run(f"{schema.read_text()}; PRAGMA user_version = {version}")

    def _migrate(self, schema: Path, version: int, migrate: Callable[[Database], None] | None) -> None:
        from .schema_update import updated_schema

        with self.transaction(durable=True):
            if self.value("PRAGMA user_version") >= version:  # another process was first
                return
            with updated_schema(self.connection, schema.read_text()):
                if migrate:
                    migrate(self)
            self.run(f"PRAGMA user_version = {version}")

    def close(self) -> None:
        self.connection.close()

    def data_version(self) -> int:
        """It changes when another connection commits."""
        return int(self.value("PRAGMA data_version"))

    def reindex(self) -> None:
        self.run("REINDEX")

    def size(self) -> int:
        """The bytes that it takes on disk, with its log."""
        files = (self.path, self.path.with_name(f"{self.path.name}-wal"))
        return sum(file.stat().st_size for file in files if file.exists())

    def reusable_size(self) -> int:
        """The bytes of its free pages."""
        return int(self.value("PRAGMA freelist_count") * self.value("PRAGMA page_size"))

    def empty_log(self, wait: float = BUSY_SECONDS) -> bool:
        """Fold the log into the database and cut it to nothing. False if a reader was in the way."""
        self.connection.set_busy_timeout(int(wait * 1000))  # writers wait for as long as this does
        try:
            return not self.value("PRAGMA wal_checkpoint(TRUNCATE)")
        finally:
            self.connection.set_busy_timeout(BUSY_SECONDS * 1000)

    def trim_log(self, limit: int) -> None:
        """Empty a log that has grown past `limit` bytes, if nobody is in the way.

        SQLite starts the log afresh only for a connection that outlives a fold. Among short commands it would
        grow for ever, and each of them would begin by reading all of it.
        """
        with suppress(OSError, OvertraceError):
            if os.stat(f"{self.path}-wal").st_size > limit:
                self.empty_log(wait=0)

    def rebuild(self) -> bool:
        """Rewrite the file, so that no page keeps a deleted row's bytes. Returns as `empty_log` does."""
        # The working copy is as large as the database: it belongs beside it, not in memory or in /tmp.
        folder = os.fspath(self.path.parent).replace("'", "''")
        self.run(f"PRAGMA temp_store = FILE; PRAGMA temp_store_directory = '{folder}'")
        try:
            self.run("VACUUM")
        finally:
            self.run("PRAGMA temp_store_directory = ''; PRAGMA temp_store = MEMORY")
        deadline = time.monotonic() + BUSY_SECONDS
        while not (is_empty := self.empty_log(wait=0.2)) and time.monotonic() < deadline:
            time.sleep(0.2)
        return is_empty

    def rows(self, sql: str, *values: Any) -> list[Row]:
        try:
            return self.connection.execute(sql, values).fetchall()
        except apsw.Error as error:
            raise self._explain(error) from error

    def each(self, sql: str, *values: Any) -> Iterator[Row]:
        """Rows as they come. The snapshot lasts until the iterator ends."""
        with self.translated():
            yield from self.connection.execute(sql, values)

    def row(self, sql: str, *values: Any) -> Row | None:
        found = self.rows(sql, *values)
        return found[0] if found else None

    def value(self, sql: str, *values: Any) -> Any:
        found = self.rows(sql, *values)
        return found[0][0] if found else None

    def run(self, sql: str, *values: Any) -> int:
        """Run statements, and return the row number of the last insert."""
        self.rows(sql, *values)
        return self.connection.last_insert_rowid()

    def run_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        with self.translated():
            self.connection.executemany(sql, rows)

    @property
    def in_transaction(self) -> bool:
        return self._depth > 0

    @contextmanager
    def transaction(self, durable: bool = False) -> Iterator[None]:
        """Write all or nothing. An inner transaction joins the outer one and takes its durability."""
        if self._depth:
            yield
            return
        if durable:
            self.run("PRAGMA synchronous = FULL")
        self._depth = 1
        try:
            self.run("BEGIN IMMEDIATE")
            yield
            if durable:
                # SQLite syncs only a commit that wrote something, and earlier commits need the sync too.
                self.run(f"PRAGMA user_version = {self.value('PRAGMA user_version')}")
            self.before_commit()
            self.run("COMMIT")
            self.after_commit()
        finally:
            self._depth = 0
            if self.connection.in_transaction:
                with suppress(apsw.Error):  # the error that brought us here is the one to report
                    self.connection.execute("ROLLBACK")
            if durable:
                self.run("PRAGMA synchronous = NORMAL")

    @contextmanager
    def translated(self) -> Iterator[None]:
        try:
            yield
        except apsw.Error as error:
            raise self._explain(error) from error

    def _explain(self, error: apsw.Error) -> Exception:
        connection = getattr(self, "connection", None)
        cause = connection.system_errno if connection and isinstance(error, apsw.IOError) else 0
        if isinstance(error, apsw.FullError) or cause in (errno.ENOSPC, errno.EDQUOT):
            return DiskFull(f"the disk that holds {self.path} is full", "free some space and try again")
        if isinstance(error, apsw.CorruptError | apsw.NotADBError):
            return Damaged(f"{self.path} is damaged: {error}", database_files.repair_hint(self.path))
        if isinstance(error, apsw.BusyError):
            return OvertraceError(
                f"another process has kept {self.path} locked for {BUSY_SECONDS} s",
                "resume or end any stopped overtrace process",
            )
        if isinstance(error, apsw.IOError | apsw.CantOpenError | apsw.ReadOnlyError):
            return OvertraceError(f"cannot use {self.path}: {error}", "check the disk and the file's owner")
        return error


class Busy(OvertraceError):
    """Another process holds a lock."""

    code = "busy"


@contextmanager
def lock(path: Path, shared: bool = False, wait: float = BUSY_SECONDS) -> Iterator[None]:
    """Hold a lock that ends with its process.

    It is SQLite's lock on an empty file, which works on every system and also between threads.
    """
    try:
        connection = apsw.Connection(os.fspath(path))
    except apsw.CantOpenError as error:
        raise OvertraceError(f"cannot create {path}", "check the disk and the folder's owner") from error
    try:
        connection.set_busy_timeout(int(wait * 1000))
        begin = (
            "BEGIN; SELECT 1 FROM sqlite_schema" if shared else "PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE"
        )
        try:
            connection.execute(begin).fetchall()
        except apsw.BusyError:
            raise Busy(f"another overtrace process holds {path}", "try again when it has ended") from None
        yield
    finally:
        connection.close()
