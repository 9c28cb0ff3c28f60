import os

import pytest


@pytest.fixture
def is_long():
    """`scripts/endure` runs the same tests for longer."""
    return "ENDURE" in os.environ
