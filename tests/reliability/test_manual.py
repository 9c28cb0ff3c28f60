import re
from pathlib import Path

TESTS = Path(__file__).parents[1]


def test_each_test_that_the_manual_names_exists():
    named = set(re.findall(r"`(test_\w+)`", (TESTS.parent / "docs/reliability.md").read_text()))
    defined = {
        name for file in TESTS.rglob("test_*.py") for name in re.findall(r"def (test_\w+)", file.read_text())
    }
    assert named and not named - defined
