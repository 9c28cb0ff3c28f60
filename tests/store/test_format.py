import random
import subprocess
import sys
from pathlib import Path

import pytest

from support.history import record

PAGE = Path(__file__).parents[2] / "docs" / "store-format.md"


@pytest.mark.parametrize("size", [0, 5000, 600_000])
def test_the_documented_reader_reads_a_store(project, size):
    content = random.Random(1).randbytes(size)
    for version in (content[:-2], content[:-1], content):
        record(project, "work", {"dir/sub/file": version})
    reader = PAGE.read_text().split("```python\n")[1].split("```")[0]
    command = [sys.executable, "-c", reader, project.repo.store.db.path, "work", "dir/sub/file"]
    assert subprocess.run(command, capture_output=True, check=True).stdout == content


def test_every_table_is_documented(store):
    tables = store.db.rows("SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'")
    assert [name for (name,) in tables if f"`{name}" not in PAGE.read_text()] == []
