"""Two clones exchange their traces."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from overtrace import api
from overtrace.store.errors import Refused

from . import checks, leaks
from .state import OUTPUT, Trace
from .trace_steps import paste_a_secret


@dataclass
class Pair:
    """One trace in both clones, and its newest checkpoint when they last agreed."""

    traces: list[Any]
    head: str


def sync(clone, random):
    world = clone.world
    first, second = clones = world.clones
    world.share_commits()
    for pair in world.pairs:
        if any(each.state == "discarded" for each in pair.traces):  # it would wait for the unmount
            for side, trace in zip(clones, pair.traces, strict=True):
                side.unmount(trace)
    moved = {
        trace: api.show(side.repo, trace.name)["id"] for side in clones for trace in side.traces.values()
    }
    numbers = {trace: side.repo.trace(trace.name).n for side in clones for trace in side.traces.values()}
    # Which of them goes first decides whose checkpoints get new ids in a split.
    other = second if clone is first else first
    for side in (clone, other, clone):
        api.sync(side.repo)
    for side in clones:
        for trace in list(side.traces.values()):
            # A trace that arrives may take the name of one that has just gone.
            if not (found := side.repo.find_trace(trace.name)) or found.n != numbers[trace]:
                _forget(world, side, trace, moved[trace])
    for pair in world.pairs[:]:
        _reconcile(world, pair, moved)
    paired = {trace for pair in world.pairs for trace in pair.traces}
    for here, there in (clones, clones[::-1]):
        for trace in [each for each in here.traces.values() if each not in paired]:
            if copy := _receive(here, there, trace):
                world.pairs.append(Pair([trace, copy] if here is first else [copy, trace], ""))
                paired |= {trace, copy}
    for pair in world.pairs:
        pair.head = api.show(first.repo, pair.traces[0].name)["id"]
    checks.nothing_has_leaked(world)
    return [[each.name for each in pair.traces] for pair in world.pairs]


def _forget(world, clone, trace, head):
    """Sync takes a trace away only if the other clone has pruned it, and this one has added nothing."""
    kept = [each for side in world.clones if side is not clone for each in side.traces.values()]
    twins = [
        each for pair in world.pairs if trace in pair.traces and pair.head == head for each in pair.traces
    ]
    assert twins and not set(twins) & set(kept), f"{checks.LOST}: sync has removed {trace.name}"
    del clone.traces[trace.name]


def _reconcile(world, pair, heads):
    sides = list(zip(world.clones, pair.traces, strict=True))
    if any(side.traces.get(trace.name) is not trace for side, trace in sides):
        world.pairs.remove(pair)
        return
    changed = [heads[trace] != pair.head for trace in pair.traces]
    now = [api.show(side.repo, trace.name)["id"] for side, trace in sides]
    if now[0] != now[1]:
        assert all(changed), f"{checks.CHANGED}: sync has split {pair.traces[0].name} for no reason"
        world.pairs.remove(pair)
        for side, trace in sides:
            # In one clone, the ids from before the split now belong to the other half.
            own = {each["id"] for each in api.log(side.repo, trace.name)["checkpoints"]}
            trace.past = {id: then for id, then in trace.past.items() if id in own}
    elif any(changed):
        # If both have changed it and it is still one trace, then one of them has only closed it.
        source = changed.index(True) if not all(changed) else int(now[1] == heads[pair.traces[1]])
        _follow(pair.traces[1 - source], pair.traces[source])


def _follow(trace, source):
    trace.files, trace.git, trace.state = source.files, source.git, source.state
    trace.base, trace.seen, trace.is_received = source.base, trace.seen | source.seen, True
    trace.upstream, trace.has_other_base = source.upstream, source.has_other_base
    trace.base_here, trace.base_there = source.base_there, source.base_here
    trace.operations, trace.packages, trace.pulls = [], None, trace.pulls + 1


def _receive(here, there, source):
    """The other clone has the trace under its name, or after a split under a longer one."""
    head, stem = api.show(here.repo, source.name)["id"], source.name.split("-")[0]
    names = [name for name in there.states() if name.split("-")[0] == stem and name not in there.traces]
    names = [name for name in names if api.show(there.repo, name)["id"] == head]
    if not names and here.states()[source.name] != "open":
        return None  # the other clone has pruned it
    assert len(names) == 1, f"{checks.LOST}: {source.name} has not arrived: {there.states()}"
    trace = there.traces[names[0]] = Trace(names[0], {}, {}, None, there.ignored(OUTPUT))
    _follow(trace, source)
    return trace


def sync_a_pasted_secret(clone, random):
    paste_a_secret(clone, random)
    with suppress(Refused):
        api.sync(clone.repo)
        raise AssertionError(f"{checks.LEAKED}: sync has held nothing back")
    found = leaks.places_holding(clone.world.secrets, clone.world.remote)
    assert not found, f"{checks.LEAKED}: {found}"
