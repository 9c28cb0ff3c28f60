"""No input makes a parser raise an unexpected error, hang or take unbounded memory."""

import subprocess
import sys
from pathlib import Path

import pytest

from support.fuzzing import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_a_parser_survives_mutated_input(name):
    command = [sys.executable, "-m", "support.fuzzing", name, "0", "200"]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
