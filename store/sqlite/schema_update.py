"""Bring a database's tables, indexes and triggers in line with its schema file.

The schema file is the only description of a format, so a migrated database cannot differ from a new one.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager

import apsw

# In the order of creation, without the tables that SQLite keeps for itself and for full-text search.
_OBJECTS = """SELECT name, type, sql FROM sqlite_schema WHERE sql IS NOT NULL AND name NOT GLOB 'sqlite_*'
    AND name NOT IN (SELECT name FROM pragma_table_list WHERE type = 'shadow') ORDER BY rowid"""


@contextmanager
def updated_schema(connection: apsw.Connection, schema: str) -> Iterator[None]:
    """Call it in a transaction. Tables that the schema no longer has can be read until the block ends."""
    with closing(apsw.Connection(":memory:")) as model:
        model.execute(schema).fetchall()
        wanted = _objects(model)
        for name, (kind, sql) in _objects(connection).items():
            if kind != "table" and wanted.get(name) != (kind, sql):
                connection.execute(f'DROP {kind} "{name}"')
        for name, (kind, sql) in wanted.items():
            if name not in _objects(connection):
                connection.execute(sql)
            elif kind == "table" and _columns(connection, name) != _columns(model, name):
                _rebuild(connection, name, sql)
    yield
    for name in _objects(connection).keys() - wanted.keys():
        connection.execute(f'DROP TABLE "{name}"')


def _objects(connection: apsw.Connection) -> dict[str, tuple[str, str]]:
    return {name: (kind, sql) for name, kind, sql in connection.execute(_OBJECTS)}


def _columns(connection: apsw.Connection, table: str) -> dict[str, object]:
    rows = connection.execute("SELECT name, * FROM pragma_table_xinfo(?)", (table,))
    return {row[0]: row for row in rows}


def _rebuild(connection: apsw.Connection, table: str, sql: str) -> None:
    """Keep the rows, with the columns that both definitions have. Its indexes and triggers go."""
    before = _columns(connection, table)
    # Without the pragma, other tables' triggers would follow the table to its temporary name.
    connection.execute(
        f"""PRAGMA legacy_alter_table = ON; ALTER TABLE "{table}" RENAME TO replaced;
            PRAGMA legacy_alter_table = OFF; {sql}"""
    )
    if "AUTOINCREMENT" in sql:
        connection.execute("UPDATE sqlite_sequence SET name = ? WHERE name = 'replaced'", (table,))
    kept = ", ".join(f'"{name}"' for name in _columns(connection, table) if name in before)
    connection.execute(f'INSERT INTO "{table}" ({kept}) SELECT {kept} FROM replaced; DROP TABLE replaced')
