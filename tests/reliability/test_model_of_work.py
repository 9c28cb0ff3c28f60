"""Seeded days of work in two clones keep the promises. `support.model` has the model."""

import itertools
import os

import pytest

from support.durability import IS_LONG
from support.model import history
from support.model.state import World

FIRST = int(os.environ.get("ENDURE", "0")) * 100


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("seed", range(FIRST, FIRST + 40) if IS_LONG else [0])
def test_a_day_of_work_keeps_the_promises(sidecar, new_project, tmp_path, monkeypatch, seed):
    monkeypatch.delenv("OVERTRACE_RESIDENT")
    numbers = itertools.count()

    def play(steps):
        world = World(tmp_path / f"world{next(numbers)}", new_project)
        world.add_remotes()
        try:
            return history.play(world, steps)
        finally:
            world.unmount_all()

    steps = history.generate(seed, 60)
    try:
        played = play(steps)
    except Exception as error:
        if "SHRINK" in os.environ:
            error.add_note(f"These steps are enough: {history.shrink(steps, play, error)}")
        raise
    assert IS_LONG or set(played) == set(history.STEPS), "choose a seed that has every kind of step"
