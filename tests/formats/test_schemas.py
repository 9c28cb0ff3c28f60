"""A database of format 1 migrates to exactly the tables of a new one."""

import shutil
from contextlib import closing
from pathlib import Path

import apsw
import pytest

from overtrace.remote.sync.mirror import Mirror
from overtrace.store.sqlite.database import Database
from overtrace.store.store import Store
from overtrace.story.db import database as stories
from support.project import shell

ARCHIVE = Path(__file__).with_name("sample-1.tar.xz")


def layout(file):
    """Each table's columns, and the text of each index and trigger."""
    with closing(apsw.Connection(str(file))) as db:
        return {
            name: db.execute("SELECT * FROM pragma_table_xinfo(?)", (name,)).fetchall()
            if kind == "table"
            else sql
            for name, kind, sql in db.execute("SELECT name, type, sql FROM sqlite_schema").fetchall()
        }


@pytest.fixture
def old(tmp_path):
    shell(f"tar --no-same-owner -xf {ARCHIVE}", tmp_path)
    [folder] = tmp_path.glob("data/stores/*")
    return folder


def test_migrated_schemas_equal_new_ones(old, tmp_path):
    for folder in (old, tmp_path / "new"):
        Store(folder).close()
        stories.StoryDatabase(folder).db.close()
        (folder / "remotes/origin").mkdir(parents=True, exist_ok=True)
        Mirror(folder / "remotes/origin", remote=None).db.close()
    for name in ("store.db", "stories.db", "remotes/origin/mirror.db"):
        assert layout(old / name) == layout(tmp_path / "new" / name)


def test_the_store_keeps_every_table_that_a_running_older_daemon_writes(old, tmp_path):
    """Such a daemon inserts rows by position. New data needs a table of its own, not a new column."""
    before = layout(shutil.copytree(old, tmp_path / "before") / "store.db")
    Store(old).close()
    after = layout(old / "store.db")
    assert {name for name, it in before.items() if isinstance(it, list) and after.get(name) != it} == set()


def test_a_changed_table_keeps_its_rows_counter_and_triggers(tmp_path):
    shared = """CREATE TABLE log (n); CREATE INDEX by_a ON t (a);
        CREATE TRIGGER note AFTER INSERT ON log BEGIN INSERT INTO t (a) VALUES (NEW.n); END;"""
    schema, file = tmp_path / "schema.sql", tmp_path / "test.db"
    schema.write_text(
        f"CREATE TABLE t (n INTEGER PRIMARY KEY AUTOINCREMENT, a, b); {shared} CREATE TABLE x (v)"
    )
    with closing(Database(file, schema, 1)) as db:
        db.run("INSERT INTO t VALUES (1, 'a', 'b'), (7, 0, 0); DELETE FROM t WHERE n = 7")
        db.run("INSERT INTO x VALUES ('carried')")
    schema.write_text(f"CREATE TABLE t (n INTEGER PRIMARY KEY AUTOINCREMENT, c DEFAULT 5, a); {shared}")
    with closing(
        Database(file, schema, 2, migrate=lambda db: db.run("INSERT INTO log SELECT v FROM x"))
    ) as db:
        assert db.rows("SELECT * FROM t") == [(1, 5, "a"), (8, 5, "carried")]
    Database(tmp_path / "new.db", schema, 2).close()
    assert layout(file) == layout(tmp_path / "new.db")
