"""The worktree is wholly old or wholly new, whatever stops a write.

OVERTRACE_KILLS sets the number of kills for each operation.
"""

import errno
import os
import random
import signal
import subprocess
import sys
from contextlib import suppress
from itertools import count

import pytest
from hypothesis import given, settings

from overtrace import api
from overtrace.store.errors import Conflict, DiskFull, OvertraceError, Refused
from overtrace.worktree.git.repository import Worktree
from overtrace.worktree.write.journal import write
from overtrace.worktree.write.plan import plan_write
from overtrace.worktree.write.unpack import unpack
from support import interrupting
from support.editing import pending, tree_of, tree_of_folder, trees, work
from support.interrupting import at_each_write
from support.project import contents, shell
from support.sandboxed import as_ordinary_user

KILLS = int(os.environ.get("OVERTRACE_KILLS", 6))
EVERY_KIND = """echo more >> a.txt; rm b.txt; mkdir b.txt; echo in > b.txt/in; chmod +x dir/one.txt
    rm -r dir/sub; ln -s nowhere dir/sub; mkdir -p new/empty; head -c 300000 /dev/zero > new/large"""


class Scene:
    """A command, and the two states that it may leave."""

    def __init__(self, project, operation):
        self.project = project
        start = api.checkpoint(project.repo, "worktree")["id"]
        work(project, EVERY_KIND)
        if operation != "accept":
            api.accept(project.repo, "work")
        self.words, self.run = {
            "accept": (["accept", "work"], lambda: api.accept(project.repo, "work")),
            "undo": (["undo"], lambda: api.undo(project.repo)),
            "restore": (
                ["restore", start, "--in-place"],
                lambda: api.restore(project.repo, start, None, True),
            ),
        }[operation]
        self.old = self.state()
        self.run()
        self.new = self.state()
        assert self.old != self.new
        self.flush()

    def state(self):
        return contents(self.project.root), pending(self.project), self.project.repo.trace("work").state

    def flush(self):
        """Run the next command, and return whether the change was made. Then go back to the old state."""
        api.Repo(self.project.root).close()
        found = self.state()
        assert found in (self.old, self.new)
        if found == self.new:
            api.undo(self.project.repo)
            assert self.state() == self.old
        return found == self.new

    def writes(self):
        seen = []
        with at_each_write(lambda *write: seen.append(write)):
            self.run()
        self.flush()
        return seen


@pytest.fixture(params=["accept", "restore", "undo"])
def scene(request, project):
    return Scene(project, request.param)


def killed(project, at, words):
    done = subprocess.run(
        [sys.executable, "-P", interrupting.__file__, str(at), *words], cwd=project.root, capture_output=True
    )
    assert done.returncode in (0, -signal.SIGKILL), done.stderr
    return done.returncode != 0


@pytest.mark.parametrize("is_lasting", [False, True])
def test_any_write_may_fail(scene, is_lasting):
    for failing in count(1):
        failed = []

        def fail(number, name, _, failing=failing, failed=failed):
            if number == failing or (is_lasting and failed):
                failed.append(name)
                raise DiskFull("full") if name == "sql" else OSError(errno.ENOSPC, "full")

        reported = False
        with at_each_write(fail), suppress(OvertraceError):
            reported = bool(scene.run())
        assert scene.flush() == reported
        if not failed:
            break
    assert failing > 30


def test_a_kill_at_any_point_even_during_recovery(scene):
    chance = random.Random(scene.words[0])
    points = range(2, len(scene.writes()) + 1)
    for at in chance.sample(list(points) * (KILLS // len(points) + 1), KILLS):
        killed(scene.project, at, scene.words)
        killed(scene.project, chance.randrange(2, 16), ["list"])
        scene.flush()


@pytest.mark.parametrize("how", ["append", "save", "create"])
def test_a_file_that_changes_meanwhile_is_not_overwritten(project, how):
    scene = Scene(project, "accept")
    file = project.root / ("new" if how == "create" else "a.txt")
    before = None if how == "create" else file.read_bytes()
    script = {
        "append": "echo mine >> a.txt",
        "save": "echo mine > t; mv t a.txt",
        "create": "echo mine > new",
    }
    refusals = 0
    for at in range(1, len(scene.writes())):

        def interfere(number, *_, at=at):
            if number == at:
                shell(script[how], project.root, check=False)

        with at_each_write(interfere):
            try:
                scene.run()
            except (Conflict, Refused):
                refusals += 1
        assert (how == "create" and file.is_dir()) or file.read_text().endswith("mine\n")
        assert not list(project.root.glob(".overtrace*"))
        if project.repo.trace("work").state == "accepted":
            break
        project.write({file.name: before})
        scene.flush()
    assert refusals > 5


def test_what_the_user_writes_after_a_kill_outlasts_the_rollback(project):
    scene = Scene(project, "accept")
    commit = max(number for number, name, _ in scene.writes() if name == "fsync")
    assert killed(project, commit, scene.words)
    shell("echo mine >> a.txt; echo mine > new/mine", project.root)
    api.Repo(project.root).close()

    assert (project.root / "a.txt").read_text().endswith("mine\n")
    assert project.git("status", "--short", "-uall") == " M a.txt\n?? new/mine\n"


def test_files_and_folders_are_flushed_before_the_commit(project):
    work(project, "echo x > dir/one.txt; mkdir new; echo x > new/file")
    flushed = set()

    def note(_, name, arguments):
        if name == "fsync" and project.repo.trace("work").state == "open":
            flushed.add(os.fstat(arguments[0]).st_ino)

    with at_each_write(note):
        api.accept(project.repo, "work")
    assert {
        (project.root / path).stat().st_ino for path in ("dir/one.txt", "dir", "new/file", "new", ".")
    } <= flushed


def test_a_filesystem_without_hard_links_works(project, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EPERM, "no links")

    scene = Scene(project, "accept")
    monkeypatch.setattr(os, "link", refuse)
    scene.run()
    assert scene.flush()


def test_read_only_folders_come_and_go_for_an_ordinary_user(tmp_path):
    (tmp_path / "user").mkdir()
    done = as_ordinary_user(
        """git init -q repo; cd repo; start=$(overtrace checkpoint)
        mkdir -p cache/deep empty ../copy; echo x > cache/deep/file; chmod -R a-w cache
        overtrace restore worktree --to ../copy > /dev/null; stat -c %a ../copy/cache
        overtrace restore $start --in-place > /dev/null; ls
        overtrace undo > /dev/null; stat -c %a cache cache/deep cache/deep/file""",
        tmp_path / "user",
    )
    assert done.stdout.split() == ["555", "555", "555", "444"], done.stderr


@settings(max_examples=100)
@given(trees, trees)
def test_any_tree_can_be_written_over_any_other(store, tmp_path_factory, old, new):
    old, new = tree_of(store, old), tree_of(store, new)
    worktree = Worktree(tmp_path_factory.mktemp("written"))
    unpack(store, old, worktree.root)
    steps = plan_write(store, worktree, old, new).steps
    store.objects.flush()

    with pytest.raises(ZeroDivisionError):
        write(store, worktree, steps, lambda: 1 / 0)
    assert tree_of_folder(store, worktree.root) == old
    write(store, worktree, steps, lambda: None)
    assert tree_of_folder(store, worktree.root) == new
