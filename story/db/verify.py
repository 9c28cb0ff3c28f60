"""Check the records of stories and memory, and rescue those of a damaged database."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import apsw

from overtrace.store.errors import Damaged
from overtrace.store.sqlite.database_files import read_only
from overtrace.system import log

from .database import StoryDatabase
from .exchange import Record, import_records

# A damaged file can claim any number of rows.
_MOST_FAILURES = 100_000


def record_problems(file: Path) -> list[str]:
    """SQLite checks the structure of its pages, but not the bytes of a value."""
    with read_only(file) as connection:
        if not connection.pragma("user_version"):
            return []
        number = connection.execute("SELECT count(*) FROM records WHERE NOT json_valid(body)").get
    return [f"{file}: {number:,} records are not JSON"] if number else []


def rescue(damaged: Path, store_folder: Path) -> int:
    """Copy each record that can still be read into the store's new database. Returns how many."""
    rescued = 0
    with StoryDatabase(store_folder) as database:
        for record in _readable(damaged):
            try:
                rescued += import_records(database, [record])
            except Damaged as error:
                log.warning("a record is lost: %s", error.message)
    return rescued


def _readable(file: Path) -> Iterator[Record]:
    """Row by row, so that a bad page costs only its own rows."""
    query = "SELECT seq, kind || '/' || key, version, CAST(body AS BLOB) FROM records WHERE seq > ? LIMIT 1"
    after = failures = 0
    try:
        with read_only(file) as connection:
            while failures < _MOST_FAILURES:
                try:
                    row = connection.execute(query, (after,)).get
                except (apsw.CorruptError, UnicodeDecodeError):
                    after, failures = after + 1, failures + 1
                    continue
                if row is None:
                    return
                after = max(after + 1, row[0])
                if tuple(map(type, row)) == (int, str, int, bytes):
                    yield Record(*row[1:])
    except Damaged as error:
        log.warning("no more records can be rescued: %s", error.message)
