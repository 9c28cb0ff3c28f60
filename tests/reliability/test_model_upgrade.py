"""The model's day of work, begun with the program that wrote format 1."""

import json
import os
import random

import pytest

from overtrace import api
from support.durability import IS_LONG
from support.model import checks, history, oracle
from support.model.state import PACKAGES, Operation, Trace, World
from support.old_program import OldProgram
from support.project import shell, write

FIRST = int(os.environ.get("ENDURE", "0")) * 100


class Before:
    """Does with the older program what the model's steps do with this one."""

    def __init__(self, clone, program):
        self.clone, self.program, self.random = clone, program, random.Random(0)

    def run(self, *arguments):
        return self.program.run(self.clone.project, *arguments)

    def start(self, *paths):
        """A mounted trace that has edited these files and installed a package."""
        clone, world = self.clone, self.clone.world
        trace = Trace(world.name("t"), clone.files, clone.files, None, {})
        clone.traces[trace.name] = trace
        trace.mount = json.loads(self.run("--json", "mount", trace.name))["data"]["path"]
        trace.own = {f"{PACKAGES}right/index.js": world.name("own")}
        write(trace.mount, trace.own)
        self.edit(trace, *paths)
        return trace

    def edit(self, trace, *paths):
        change = {path: self.clone.world.edited(trace.files[path], self.random) for path in paths}
        write(trace.mount, change)
        trace.files = trace.files | change

    def unmount(self, trace):
        trace.git = oracle.git_state(trace.mount)
        self.run("unmount", trace.name)
        trace.mount = None

    def accept(self, trace, path):
        clone, before, worktree = self.clone, trace.snapshot(), self.clone.files
        self.run("accept", trace.name, "--", path)
        trace.base, clone.files = (oracle.graft(each, trace.files, [path]) for each in (trace.base, worktree))
        trace.operations.append(Operation("", "accept", before, trace.snapshot(), (worktree, clone.files)))

    def undo(self, trace):
        clone, last = self.clone, trace.operations[-1]
        self.run("undo", trace.name)
        trace.base, clone.files, last.is_undone = last.before.base, last.worktree[0], True
        trace.operations.append(Operation("", "undo", last.after, last.before, last.worktree[::-1], last))


@pytest.mark.timeout(900)
@pytest.mark.parametrize("seed", range(FIRST, FIRST + 10) if IS_LONG else [0])
def test_work_that_the_first_release_began_goes_on(sidecar, new_project, tmp_path, seed):
    world, program = World(tmp_path / "world", new_project), OldProgram(tmp_path / "old")
    first, second = world.clones
    old, other = Before(first, program), Before(second, program)

    committed = old.start("a.py")
    shell("git checkout -qb own1; git commit -qam Mine; echo more >> b.py; git stash -q", committed.mount)
    old.run("story", "note", "--trace", committed.name, "The gateway drops repeats")
    old.unmount(committed)
    accepted = old.start("b.py", "src/c.py", "src/d.py")
    old.unmount(accepted)
    old.accept(accepted, "b.py")
    old.accept(accepted, "src/c.py")
    old.undo(accepted)
    for each in (old, other):
        each.run("remote", "add", "origin", str(world.remote), "--manual")
        each.run("sync")
    live = old.start("a.py")
    old.run("watch", "--detach")

    # The older mount and watcher go on beside this version.
    logged = api.operations(first.repo, accepted.name)["operations"][::-1]
    for operation, entry in zip(accepted.operations, logged, strict=True):
        operation.id = entry["id"]
        assert (operation.kind, operation.is_undone) == (entry["kind"], bool(entry["undone_by"]))
    old.edit(live, "src/d.py")
    shell("git commit -qm Live src/d.py", live.mount)
    checks.after_step(first, random.Random(0))
    first.unmount(live)
    for trace in first.traces.values():
        checks.look_at_mount(first, trace)
    assert "The gateway drops repeats" in str(api.story_draft(first.repo, committed.name, wait=True))

    api.stop_watching(first.repo)
    store = first.repo.store
    with store.lock("sidecar", wait=120):  # the older sidecar has ended
        for log in (*store.folder.glob("traces/*/daemon.log"), store.folder / "sidecar.log"):
            log.write_text("")  # the older processes complained of the new format

    accepted.base_there = accepted.operations[0].before.base
    history.play(world, [("sync", 0, 0), *history.generate(seed, 40 if IS_LONG else 15)])
