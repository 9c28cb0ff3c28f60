"""Seeded days of work in two clones keep the promises. `support.model` has the model."""

import os

import pytest

from support.durability import IS_LONG
from support.model import history
from support.model.state import World

FIRST = int(os.environ.get("ENDURE", "0")) * 100


@pytest.mark.timeout(900)
@pytest.mark.parametrize("seed", range(FIRST, FIRST + 40) if IS_LONG else [0])
def test_a_day_of_work_keeps_the_promises(sidecar, new_project, tmp_path, monkeypatch, seed):
    monkeypatch.delenv("OVERTRACE_RESIDENT")
    world = World(tmp_path / "world", new_project)
    world.add_remotes()
    history.play(world, history.generate(seed, 60))
