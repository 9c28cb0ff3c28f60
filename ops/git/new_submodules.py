"""Submodules that a trace has cloned for itself, and that the worktree has not checked out.

Their git folders are the sandbox's, so only a copy of their objects is opened. Their commits go where
`git submodule update --init` looks before it clones: `modules/NAME` in the real git folder.
"""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

from overtrace.overlayfs.gitdir.checkout import Checkout, Start
from overtrace.overlayfs.gitdir.exchange import copy_module
from overtrace.overlayfs.gitdir.start import Real, copy_files
from overtrace.store.diff.patches import git_mode
from overtrace.store.store import Store
from overtrace.worktree.git import lfs
from overtrace.worktree.git.command import Git
from overtrace.worktree.git.objects import GITLINK, is_blob, list_commit
from overtrace.worktree.git.trace_state import State

from .last_commit import Tip

# A name becomes a path under `modules`, and `.gitmodules` is the trace's to write.
_FIT_NAME = re.compile(r"\w[\w.@+ -]*(?:/\w[\w.@+ -]*)*")
# Neither an option nor a helper program.
_FIT_URL = re.compile(r"(?!-|.*::).+")


class NewSubmodule:
    def __init__(self, tip: Tip, parent: Tip, name: str, url: str, place: Path) -> None:
        self.tip = tip
        self.parent = parent
        self.name = name
        self.url = url
        self.place = place

    @classmethod
    def find(cls, parent: Tip, path: str, cleanup: ExitStack) -> NewSubmodule | None:
        """The one that the parent's commit names at this path, if the trace has a clone with its commit."""
        git, inner = parent.checkout.plumbing, os.path.relpath(path, parent.state.path or ".")
        commit = git.ask("rev-parse", "-q", "--verify", f"{parent.commit}:{inner}")
        if not commit or not (blob := git.ask("rev-parse", "-q", "--verify", f"{parent.commit}:.gitmodules")):
            return None
        listed = git.ask("config", "--blob", blob, "-z", "--get-regexp", r"^submodule\..*\.(path|url)$") or ""
        settings = dict(row.partition("\n")[::2] for row in listed.split("\0"))
        keys = (key for key, value in settings.items() if key.endswith(".path") and value == inner)
        name = next(keys, "").removeprefix("submodule.").removesuffix(".path")
        modules = parent.real.git_dir / "modules"
        if not _FIT_NAME.fullmatch(name) or any(
            (modules / each / "HEAD").exists() for each in Path(name).parents
        ):
            return None
        scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir=parent.checkout.folder)))
        copy, place = Checkout(scratch), modules / name
        _init(copy.outside, commit)
        copy.set_start(Start(path, str(scratch), commit, {}, 0))
        if not copy_module(parent.checkout, name, copy) or copy.plumbing.missing([commit]):
            return None
        git_dir = place
        if not (place / "HEAD").exists():
            _init(git_dir := scratch / "new", commit)
            copy_files(copy.outside, git_dir, "shallow")
        real = Real(os.fsencode(path), git_dir, git_dir, git_dir, scratch)
        tip = Tip(copy, real, State(path, commit, commit), commit)
        return cls(tip, parent, name, settings.get(f"submodule.{name}.url", ""), place)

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
        git = Git(built, built)
        git.run("update-ref", "--no-deref", "HEAD", self.tip.commit)
        git.run("config", "core.bare", "false")
        if _FIT_URL.fullmatch(url := self._url()):
            git.run("remote", "add", "origin", url)
        partial = self.parent.real.git_dir / "overtrace-new-module"
        shutil.rmtree(partial, ignore_errors=True)
        shutil.move(built, partial)
        self.place.parent.mkdir(parents=True, exist_ok=True)
        partial.rename(self.place)

    def _url(self) -> str:
        real = self.parent.repositories.real
        url = real.ask("config", f"submodule.{self.name}.url") or self.url
        if not url.startswith(("./", "../")):
            return url
        top = (real.ask("config", "remote.origin.url") or str(self.parent.real.root)).rstrip("/")
        while url.startswith(("./", "../")):
            step, _, url = url.partition("/")
            top = re.sub(r"/[^/:]*\Z|(?<=:)[^/:]*\Z", "", top, count=1) if step == ".." else top
        return top + url if top.endswith(":") else f"{top}/{url}"


def _init(git_dir: Path, commit: str) -> None:
    for name in ("objects", "refs"):
        (git_dir / name).mkdir(parents=True)
    (git_dir / "HEAD").write_text("ref: refs/heads/overtrace-unborn\n")
    is_sha1 = len(commit) == 40
    extensions = "" if is_sha1 else "[extensions]\n\tobjectFormat = sha256\n"
    (git_dir / "config").write_text(f"[core]\n\trepositoryFormatVersion = {int(not is_sha1)}\n{extensions}")
