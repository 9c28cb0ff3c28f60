"""A trace without FUSE: a copy of the worktree's files, with the pointer files that a mount would serve."""

import os
import shutil
import subprocess

import pytest

from overtrace.overlayfs.gitdir.checkout import pointers
from overtrace.overlayfs.gitdir.exchange import sandbox_folders
from overtrace.overlayfs.gitdir.follow import refresh
from overtrace.overlayfs.gitdir.start import prepare
from overtrace.worktree.git.repository import Worktree


def run_git(folder, *arguments, check=True):
    done = subprocess.run(["git", *map(str, arguments)], cwd=folder, capture_output=True, text=True)
    assert not check or done.returncode == 0, done.stderr
    return done.stdout.rstrip("\n")


class Trace:
    def __init__(self, root, folder, pool, nested=()):
        self.arguments = (Worktree.at(root), folder, pool, nested)
        self.folder, self.view = folder, folder.with_name(folder.name + "-view")
        prepare(*self.arguments)
        self._copy_files()

    def _copy_files(self):
        shutil.rmtree(self.view, ignore_errors=True)
        shutil.copytree(
            self.arguments[0].root, self.view, symlinks=True, ignore=shutil.ignore_patterns(".git")
        )
        for path, text in pointers(self.folder).items():
            (self.view / os.fsdecode(path)).write_bytes(text)

    def pull(self):
        refresh(*self.arguments)
        self._copy_files()

    def git(self, *arguments, **options):
        return run_git(self.view, *arguments, **options)

    def commit(self, name):
        (self.view / name).write_text(name)
        self.git("add", name)
        self.git("commit", "-m", name)

    def enter(self):
        """From now on, `sandboxed` runs git on the folder that a sandbox would see."""
        self.inside, self.outside, _ = sandbox_folders(self.folder)[0]

    def sandboxed(self, *arguments, **options):
        return self.git(f"--git-dir={self.inside}", *arguments, **options)


@pytest.fixture
def git(tmp_path, monkeypatch):
    config = tmp_path / "gitconfig"
    config.write_text(
        "[user]\nname=Ada\nemail=ada@example.com\n[init]\ndefaultBranch=main\n"
        '[protocol "file"]\nallow=always\n'
    )
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(config))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    return run_git


@pytest.fixture
def make_repository(tmp_path, git):
    def make(name, *options):
        root = tmp_path / name
        (root / "dir").mkdir(parents=True)
        git(root, "init", *options)
        for file in ("a.txt", "dir/one.txt"):
            (root / file).write_text(file + "\n")
            git(root, "add", file)
            git(root, "commit", "-m", file)
        return root

    return make


@pytest.fixture
def real(make_repository):
    return make_repository("real")


@pytest.fixture
def start(tmp_path):
    return lambda root, name="trace", nested=(): Trace(root, tmp_path / name, tmp_path / "pool", nested)
