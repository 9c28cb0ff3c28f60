"""Play seeded steps on a world, and shrink a history that fails."""

import random
from contextlib import suppress

from overtrace import api
from overtrace.ops.run import residents
from support.project import wait_for_sidecar

from . import checks, operation_steps, sync_steps, trace_steps, worktree_steps
from .state import NotNow

_WEIGHTS = {
    trace_steps.start: 3,
    trace_steps.fork: 2,
    trace_steps.unmount: 1,
    trace_steps.edit: 20,
    trace_steps.build: 2,
    trace_steps.use_git: 12,
    trace_steps.run_tests: 2,
    trace_steps.repeat_a_secret: 2,
    worktree_steps.edit_worktree: 4,
    worktree_steps.commit_worktree: 3,
    worktree_steps.prune_worktree_git: 1,
    worktree_steps.reinstall: 2,
    worktree_steps.rebuild: 2,
    worktree_steps.ignore_more: 1,
    worktree_steps.look_at_old_rules: 1,
    worktree_steps.watch: 1,
    operation_steps.accept: 7,
    operation_steps.discard: 3,
    operation_steps.pull: 4,
    operation_steps.restore: 3,
    operation_steps.undo: 7,
    operation_steps.merge: 4,
    operation_steps.prune: 2,
    sync_steps.sync: 4,
}
STEPS = {step.__name__: step for step in _WEIGHTS}


def generate(seed, length):
    """Steps as (name, clone, seed). Each has a seed of its own, so that any of them can be left out."""
    chance = random.Random(seed)
    names = ["start", *chance.choices(list(STEPS), list(_WEIGHTS.values()), k=length)]
    return [
        (name, int(n > 0 and chance.random() < 0.2), chance.randrange(1000)) for n, name in enumerate(names)
    ]


def play(world, history):
    """Returns the names of the steps that had something to work on."""
    played = []
    for name, side, seed in history:
        clone, chance = world.clones[side], random.Random(seed)
        print((name, side, seed), end=" ")
        try:
            print(STEPS[name](clone, chance))
        except NotNow:
            print("skipped")
        else:
            played.append(name)
        for each in world.clones if name == "sync" else [clone]:
            checks.after_step(each, chance)
    _check_at_rest(world)
    with suppress(NotNow):
        sync_steps.sync_a_pasted_secret(world.clones[0], random.Random(len(played)))
    return played


def _check_at_rest(world):
    checks.nothing_has_leaked(world)
    residents.stop(world.clones[0].repo.home)
    for clone in world.clones:
        for trace in clone.kept():
            checks.look_at_mount(clone, trace)
        checks.nothing_is_lost(clone)
        checks.labels_are_true(clone)
        for trace in clone.kept():
            clone.unmount(trace)
            trace.packages = None
        api.stop_watching(clone.repo)
        wait_for_sidecar(clone.repo.store)
    checks.nothing_has_leaked(world)


def shrink(history, play_afresh, error):
    """Leave out ever shorter runs of steps, for as long as the rest fails with such an error."""

    def fails(steps):
        try:
            play_afresh(steps)
        except Exception as found:
            return type(found) is type(error) and str(found).split(":")[0] == str(error).split(":")[0]
        return False

    size = len(history) // 2
    while size:
        for start in reversed(range(0, len(history), size)):
            if fails(shorter := history[:start] + history[start + size :]):
                history = shorter
        size //= 2
    return history
