"""Seeded days of work in two clones keep the promises. `support.model` has the model."""

import itertools
import os

import pytest

from support.durability import IS_LONG
from support.model import history
from support.model.state import World

FIRST = int(os.environ.get("ENDURE", "0")) * 100
# The short run has every kind of step, in an order that gives each some work. A 2 marks the second clone.
TOUR = """
start edit edit reinstall rebuild use_git build edit accept undo accept edit_worktree pull edit accept
run_tests repeat_a_secret use_git use_git fork edit edit merge watch ignore_more commit_worktree
prune_worktree_git look_at_old_rules sync edit2 use_git2 accept2 edit use_git sync merge2 restore undo
edit discard undo start reinstall edit run_tests accept commit_worktree repeat_a_secret unmount prune sync
"""


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("seed", range(FIRST, FIRST + 40) if IS_LONG else [0])
def test_a_day_of_work_keeps_the_promises(sidecar, new_project, tmp_path, monkeypatch, seed):
    if os.environ["OVERTRACE_RESIDENT"] == "0":  # with 1, each new mount takes a spare too
        monkeypatch.delenv("OVERTRACE_RESIDENT")
    numbers = itertools.count()

    def play(steps):
        world = World(tmp_path / f"world{next(numbers)}", new_project)
        world.add_remotes()
        try:
            return history.play(world, steps)
        finally:
            world.unmount_all()

    tour = [(word.rstrip("2"), int(word.endswith("2")), n) for n, word in enumerate(TOUR.split())]
    steps = history.generate(seed, 60) if IS_LONG else tour
    try:
        played = play(steps)
    except Exception as error:
        if "SHRINK" in os.environ:
            error.add_note(f"These steps are enough: {history.shrink(steps, play, error)}")
        raise
    assert IS_LONG or set(played) == set(history.STEPS)
