"""Submodules that a trace has cloned for itself, and that the worktree has not checked out.

Their commits go where `git submodule update --init` looks before it clones: `modules/NAME` in the real git
folder.
"""

from __future__ import annotations

import os
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from overtrace.overlayfs.gitdir import modules
from overtrace.overlayfs.gitdir.checkout import Checkout
from overtrace.overlayfs.gitdir.start import Real, copy_files
from overtrace.store.diff.patches import git_mode
from overtrace.store.store import Store
from overtrace.worktree.git import lfs
from overtrace.worktree.git.command import Git
from overtrace.worktree.git.objects import GITLINK, hash_name, is_blob, list_commit
from overtrace.worktree.git.trace_state import State

from .last_commit import Tip


class NewSubmodule(NamedTuple):
    tip: Tip
    parent: Tip
    place: Path

    @classmethod
    def find(cls, parent: Tip, path: str, cleanup: ExitStack) -> NewSubmodule | None:
        """The one that the parent's commit names at this path, if the trace has a clone with its commit."""
        git, inner = parent.checkout.plumbing, os.path.relpath(path, parent.state.path or ".")
        clone = Checkout.at(parent.checkout.folder.parents[1], os.fsencode(path))
        commit = git.resolve(f"{parent.commit}:{inner}")
        blob = git.resolve(f"{parent.commit}:.gitmodules")
        if not (clone.module and commit and blob) or clone.plumbing.missing([commit]):
            return None
        listed = modules.listed_in(git, git.run("cat-file", "blob", blob))
        module = next((each for each in listed if each.path == inner), None)
        if not module or module.is_inside_another(parent.real.git_dir):
            return None
        scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir=clone.folder)))
        git_dir = place = parent.real.git_dir / "modules" / module.name
        if not (place / "HEAD").exists():
            url = module.origin(parent.repositories.real, parent.real.root)
            modules.init(git_dir := scratch / "new", hash_name(commit), url)
            copy_files(clone.outside, git_dir, "shallow")
        real = Real(os.fsencode(path), git_dir, git_dir, git_dir, scratch)
        return cls(Tip(clone, real, State(path, commit, commit), commit), parent, place)

    def has_unpushed(self, commits: set[str]) -> bool:
        git = self.tip.checkout.plumbing
        return bool(git.run("rev-list", "-1", "--ignore-missing", *commits, "--not", "--remotes"))

    def is_committed(self, store: Store, tree: bytes) -> bool:
        """Whether these files are those of its commit. One that a filter has changed may be taken for not."""
        git = self.tip.checkout.plumbing
        listing = list_commit(git, self.tip.commit)
        files = {path: entry for path, entry in store.trees.walk(tree) if not entry.is_folder}
        if files.keys() != {path for path, file in listing.items() if file.mode != GITLINK}:
            return False
        if any(git_mode(entry) != listing[path].mode for path, entry in files.items()):
            return False
        others = {
            listing[path].id for path, entry in files.items() if not is_blob(store, entry, listing[path].id)
        }
        return all(
            each.size < lfs.MAX_POINTER and lfs.pointed_to(b"".join(each.chunks))
            for each in git.objects(others)
        )

    def install(self) -> None:
        """Once it has the commits. It appears whole or not at all."""
        built = self.tip.real.git_dir
        if built == self.place:
            return
        Git(built, built).run("update-ref", "--no-deref", "HEAD", self.tip.commit)
        partial = self.parent.real.git_dir / "overtrace-new-module"
        shutil.rmtree(partial, ignore_errors=True)
        shutil.move(built, partial)
        self.place.parent.mkdir(parents=True, exist_ok=True)
        partial.rename(self.place)
