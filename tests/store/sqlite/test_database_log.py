from overtrace.store.sqlite.database import LONGEST_LOG
from overtrace.store.store import Store


def test_short_commands_do_not_grow_the_log_for_ever(tmp_path):
    for _ in range(30):
        with Store(tmp_path) as store:
            store.db.run("INSERT INTO blocks VALUES (NULL, 0, randomblob(500000))")
    assert (tmp_path / "store.db-wal").stat().st_size < LONGEST_LOG + 600_000
