"""The same operations on a mount and on a plain folder give the same results."""

import itertools
import mmap
import os
import random
import shutil
import stat
import time
from pathlib import Path

import pytest
from hypothesis import Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from overtrace import api
from overtrace.store.content.files import CHUNK
from overtrace.store.errors import Refused
from support.durability import IS_LONG, cold, fingerprint, kill_daemon, recorded_fingerprints, remount, sync
from support.project import contents, shell

IGNORED = {"x.log", "node_modules"}
NAMES = ["a", "b", "dir", "new.tmp", *sorted(IGNORED)]
START = {
    ".gitignore": "x.log\nnode_modules\n",
    "a": "a\n" * 40,
    "b": random.Random(1).randbytes(2 * CHUNK + 7),
    "dir/a": "one\n",
    "dir/dir/b": "two\n",
    "node_modules/a": "dependency\n",
    "node_modules/dir/b": random.Random(2).randbytes(CHUNK + 9),
}
EDGES = [0, 1, 100, 4096, 5000, CHUNK - 1, CHUNK, CHUNK + 1, 2 * CHUNK, 3 * CHUNK + 5]


def is_captured(path):
    return not IGNORED.intersection(path.split("/"))


def captured(found):
    return {path: held for path, held in found.items() if is_captured(path)}


def summary(found):
    """Short enough to read when it differs."""
    return {
        path: (oct(mode), (len(held), fingerprint(held).hex()[:8]) if isinstance(held, bytes) else held)
        for path, (mode, held) in found.items()
    }


def identities(root):
    found = {path: os.lstat(root / path) for path in contents(root)}
    return {path: (each.st_ino, each.st_mtime_ns) for path, each in found.items()}


def twins(root):
    """Each file's link count, and its other names."""
    found = {path: os.lstat(root / path) for path in contents(root)}
    return {
        path: (mine.st_nlink, {other for other, theirs in found.items() if theirs.st_ino == mine.st_ino})
        for path, mine in found.items()
        if not stat.S_ISDIR(mine.st_mode)
    }


class Twins(RuleBasedStateMachine):
    """Hypothesis picks the steps and their seeds. Left to pick paths too, it would mostly try the first."""

    def __init__(self, project):
        super().__init__()
        self.project, self.repo, self.trace = project, project.repo, "work"
        project.write(START)
        project.commit()
        self.git = contents(project.root / ".git")
        self.plain = project.root.with_name(f"{project.root.name}-plain")
        self.mount = project.mount()
        self.copy_from(project.root)
        self.descriptors, self.states, self.lost = [], [], {}
        self.numbers = itertools.count()

    def teardown(self):
        try:
            self.compare()
            self.remount()
            missing = self.lost.keys() - recorded_fingerprints(self.repo.store)
            assert not [self.lost[each] for each in missing]
            assert contents(self.project.root / ".git") == self.git
        finally:
            self.close_all()
            api.unmount(self.repo, self.trace, force=True)

    @rule(seed=st.integers(0, 2**32))
    def use_files(self, seed):
        self.random = random.Random(seed + next(self.numbers))
        calls = [self.write] * 4 + [self.truncate, self.rename, self.use_descriptor] * 2
        calls += [self.remove, self.make_folder, self.link, self.symlink, self.chmod, self.open, self.map]
        for call in self.random.choices([*calls, self.read, self.rest], k=self.random.randint(1, 20)):
            call()

    @rule(seed=st.integers(0, 2**32), command=st.sampled_from(["checkpoint", "remount", "kill", "accept"]))
    def use_files_then_keep(self, seed, command):
        self.use_files(seed)
        getattr(self, command)()

    @rule(seed=st.integers(0, 2**32), command=st.sampled_from(["restore", "undo", "fork", "pull"]))
    def use_files_then_move(self, seed, command):
        self.use_files(seed)
        getattr(self, command)()

    def write(self):
        path, offset, data = self.path(fresh=0.4), self.random.choice(EDGES), self.data()
        flag = self.random.choice([0, 0, os.O_TRUNC, os.O_APPEND, os.O_EXCL])
        if flag == os.O_TRUNC:
            self.about_to_lose(path)
        self.on_file(path, os.O_WRONLY | os.O_CREAT | flag, lambda file: os.pwrite(file, data, offset))

    def read(self):
        offset = self.random.choice(EDGES)
        self.on_file(self.path(), os.O_RDONLY, lambda file: fingerprint(os.pread(cold(file), CHUNK, offset)))

    def truncate(self):
        path, size = self.path(), self.random.choice(EDGES)
        self.about_to_lose(path, beyond=size)
        self.both(lambda root: os.truncate(root / path, size))

    def map(self):
        def scribble(file):
            if size := os.fstat(file).st_size:
                with mmap.mmap(file, size) as mapped:
                    mapped[size // 2] = mapped[-1] = byte

        byte = self.random.randrange(256)
        self.on_file(self.path(), os.O_RDWR, scribble)

    def rename(self):
        old, new = self.path(), self.path(fresh=0.6)
        lost = dict(self.lost)
        self.about_to_lose(new)
        if self.both(lambda root: os.rename(root / old, root / new)) or os.path.lexists(self.plain / old):
            self.lost = lost

    def remove(self):
        path, call = self.path(), self.random.choice([os.unlink, os.unlink, os.rmdir])
        if call is os.unlink:
            self.about_to_lose(path)
        self.both(lambda root: call(root / path))

    def make_folder(self):
        path = self.path(fresh=0.9)
        self.both(lambda root: os.mkdir(root / path))

    def link(self):
        old, new = self.path(), self.path(fresh=0.9)
        self.both(lambda root: os.link(root / old, root / new, follow_symlinks=False))

    def symlink(self):
        path, target = self.path(fresh=0.9), self.random.choice(NAMES)
        self.both(lambda root: os.symlink(target, root / path))

    def chmod(self):
        path, mode = self.path(), self.random.choice([0o700, 0o750, 0o755])
        self.both(lambda root: os.chmod(root / path, mode))

    def open(self):
        path = self.path()
        if (self.plain / path).is_file():
            self.descriptors.append({root: os.open(root / path, os.O_RDWR) for root in self.roots})

    def use_descriptor(self):
        offset, data = self.random.choice(EDGES), self.data()
        call = self.random.choice(
            [
                lambda file: os.pwrite(file, data, offset),
                lambda file: os.ftruncate(file, offset),
                lambda file: os.posix_fallocate(file, offset, 10),
                lambda file: (os.fstat(file).st_nlink, fingerprint(os.pread(cold(file), 9 * CHUNK, 0))),
                os.fsync,
            ]
        )
        if self.descriptors:
            files = self.random.choice(self.descriptors)
            self.both(lambda root: call(files[root]))

    def rest(self):
        """Let the next calls meet a save that is due, under way or done."""
        time.sleep(self.random.choice([0.002, 0.054, 0.058]))

    def checkpoint(self):
        id = api.checkpoint(self.repo, self.trace)["id"]
        self.states.append((id, captured(self.compare())))
        store = self.repo.store
        stored = {
            os.fsdecode(path): (entry.mode, None if entry.is_folder else store.files.read(entry))
            for path, entry in store.trees.walk(store.traces.head(self.repo.trace(self.trace)).tree)
        }
        stored = {
            path: (m, os.fsdecode(held) if stat.S_ISLNK(m) else held) for path, (m, held) in stored.items()
        }
        assert summary(stored) == summary(self.states[-1][1])

    def remount(self):
        self.close_all()
        before = identities(self.mount)
        remount(self.project, self.trace)
        self.compare()
        assert identities(self.mount) == before

    def kill(self):
        self.close_all()
        sync(self.mount)
        kill_daemon(self.project, self.trace)
        self.mount = self.project.mount(self.trace)
        self.compare()

    def accept(self):
        api.accept(self.repo, self.trace, drop_uncommitted=True)
        self.states = []
        assert summary(captured(contents(self.project.root))) == summary(captured(self.compare()))

    def restore(self):
        """Returns whether anything changed."""
        if not self.states:
            return self.checkpoint()
        (id, state), before = self.random.choice(self.states), self.compare()
        kept = {path: held for path, held in before.items() if not is_captured(path)}
        holders = {str(folder): before[str(folder)] for path in kept for folder in Path(path).parents[:-1]}
        self.close_all()
        if any(path in state and not stat.S_ISDIR(state[path][0]) for path in holders):
            with pytest.raises(Refused):
                api.restore(self.repo, id, in_place=True)
            return False
        api.restore(self.repo, id, in_place=True)
        self.expect(holders | kept | state)
        return state != captured(before)

    def undo(self):
        before = self.compare()
        if self.restore():
            api.undo(self.repo, self.trace)
            self.expect(before)

    def fork(self):
        self.close_all()
        source, self.trace = self.trace, f"fork{next(self.numbers)}"
        api.fork(self.repo, source, self.trace)
        api.unmount(self.repo, source)
        self.mount, self.states = self.project.mount(self.trace), []
        self.compare()

    def pull(self):
        name = f"pulled{next(self.numbers)}"
        for root in (self.plain, self.project.root):
            (root / name).write_text(name)
        api.pull(self.repo, self.trace)
        self.states = []  # restoring one would take the base back too
        self.compare()

    @property
    def roots(self):
        return self.plain, self.mount

    def path(self, fresh=0.05):
        present = sorted(str(each.relative_to(self.plain)) for each in self.plain.rglob("[!.]*"))
        if present and self.random.random() > fresh:
            return self.random.choice(present)
        folders = [path for path in present if os.path.isdir(self.plain / path) or self.random.random() < 0.1]
        return os.path.join(self.random.choice(["", *folders]), self.random.choice(NAMES))

    def data(self):
        return self.random.randbytes(self.random.choice([1, 10, 4096, 5000, CHUNK, CHUNK + 10]))

    def both(self, call):
        def outcome(root):
            try:
                return call(root)
            except OSError as error:
                return os.strerror(error.errno)

        expected, found = map(outcome, self.roots)
        assert found == expected
        return found

    def on_file(self, path, flags, call):
        def opened(root):
            file = os.open(root / path, flags, 0o644)
            try:
                return call(file)
            finally:
                os.close(file)

        self.both(opened)

    def about_to_lose(self, path, beyond=0):
        file = self.plain / path
        is_direct = os.path.realpath(file) == str(file)
        if is_direct and is_captured(path) and os.path.isfile(file) and file.stat().st_size > beyond:
            self.lost[fingerprint(file.read_bytes())] = path

    def compare(self):
        expected = contents(self.plain)
        for path, (mode, _) in expected.items():
            if not stat.S_ISLNK(mode):
                os.close(cold(os.open(self.mount / path, os.O_RDONLY)))
        os.close(cold(os.open(self.mount, os.O_RDONLY)))
        assert summary(contents(self.mount)) == summary(expected)
        assert twins(self.mount) == twins(self.plain)
        return expected

    def expect(self, state):
        """A command has changed the mount. What the kernel has cached must be right, and so must the rest."""
        assert summary(contents(self.mount)) == summary(state)
        self.copy_from(self.mount)
        self.compare()

    def copy_from(self, root):
        shutil.rmtree(self.plain, ignore_errors=True)
        shell(f"cp -a . '{self.plain}'; rm -rf '{self.plain}/.git'", root)

    def close_all(self):
        while self.descriptors:
            for file in self.descriptors.pop().values():
                os.close(file)


@pytest.mark.timeout(3600)
def test_a_mount_and_a_plain_folder_agree(new_project):
    numbers = itertools.count()

    @seed(int(os.environ.get("ENDURE", "0")))
    def machine():
        return Twins(new_project(f"repo{next(numbers)}"))

    # Saves race with the calls, so a shortened run need not fail again.
    depth = settings(max_examples=60 if IS_LONG else 3, stateful_step_count=25, phases=[Phase.generate])
    run_state_machine_as_test(machine, settings=depth)
