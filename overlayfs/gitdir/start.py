"""Copy the real repository's state into a trace: at its start, or from another trace."""

from __future__ import annotations

import glob
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from overtrace.system.nofollow import locked, write_file
from overtrace.worktree.git.filters import Repositories
from overtrace.worktree.git.main_branch import main_branches_among
from overtrace.worktree.git.repository import Worktree

from . import hooks
from .checkout import COPIED_REFS, LIST_REFS, ROOT, Checkout, Start, parse_refs, read_head, short_name
from .exchange import OPERATIONS, STOPPED_MERGE, exchange
from .pool import fill
from .settings import LIST_SETTINGS, Setting, hooks_path, last_value, parse_settings, repository_config


class Real:
    """One of the user's checkouts, at `path` in the worktree. It is only ever read."""

    def __init__(self, path: bytes, root: Path, git_dir: Path, common_dir: Path, pool: Path) -> None:
        self.path, self.root, self.git_dir, self.common_dir, self.pool = path, root, git_dir, common_dir, pool
        self.worktree = Worktree(root, git_dir, common_dir)

    @cached_property
    def settings(self) -> list[Setting]:
        return parse_settings(self.worktree.git(*LIST_SETTINGS))

    def start(self) -> tuple[Start, dict[str, str]]:
        """Its head and refs, and its symbolic refs."""
        refs, symbolic = parse_refs(self.worktree.git(*LIST_REFS, *COPIED_REFS))
        head = read_head(self.git_dir)
        if head == "refs/heads/.invalid":  # The file is a placeholder where refs are kept in a reftable.
            branch = os.fsdecode(self.worktree.git("branch", "--show-current").strip())
            head = (
                f"refs/heads/{branch}" if branch else self.worktree.git("rev-parse", "HEAD").decode().strip()
            )
        start = Start(os.fsdecode(self.path), str(self.pool), head, refs, time.time_ns())
        # Moving a submodule to its own main branch is a change to the project.
        mains = [] if self.path else main_branches_among(dict.fromkeys(refs, "") | symbolic)
        followed = {start.commit or "", *(refs.get(name, "") for name in mains)}
        return start._replace(followed=sorted(followed - {""})), symbolic

    @property
    def lfs_folder(self) -> Path:
        return self.common_dir / (last_value(self.settings, "lfs.storage") or "lfs")

    def fill_pool(self) -> None:
        fill(self.pool, self.common_dir / "objects", self.lfs_folder / "objects")

    def with_trace(self, checkout: Checkout) -> Repositories:
        return Repositories(self.worktree.plumbing, checkout.plumbing, checkout.lfs_folders)


def prepare(worktree: Worktree, folder: Path, pool: Path, nested: Sequence[bytes] = ()) -> None:
    """Give each checkout a private git folder, unless it has one."""
    for real in real_checkouts(worktree, pool, nested):
        checkout = Checkout.at(folder, real.path)
        create(real, checkout)
        if not checkout.module and checkout.start().pool != str(real.pool):
            _follow_moved_store(real, checkout)


def fork(source_folder: Path, folder: Path) -> None:
    """Give a new trace the commits, refs and index of another."""
    exchange(source_folder)
    # A `Checkout.module` is copied as a part of another, and is adopted again if the fork has its files.
    for source in (each for each in Checkout.all(source_folder) if not each.module):
        with locked(source.folder), building(Checkout(folder / "git" / source.folder.name)) as new:
            if new:
                # Copies, not links: the source's sandbox can write to its own files.
                locks = shutil.ignore_patterns("*.lock")
                shutil.copytree(source.outside, new.outside, symlinks=True, ignore=locks)
                shutil.copy(source.folder / "sandbox.config", new.folder)
                new.set_start(source.start())


def real_checkout(worktree: Worktree, pool: Path, path: str) -> Real | None:
    """None if the worktree has no checkout there."""
    found = real_checkouts(worktree, pool, [os.fsencode(path)] if path else [])
    return next((real for real in found if real.path == os.fsencode(path)), None)


def real_checkouts(worktree: Worktree, pool: Path, nested: Sequence[bytes]) -> Iterator[Real]:
    root, git_dir, common_dir, _ = worktree
    if git_dir and common_dir:
        yield Real(b"", root, git_dir, common_dir, pool / ROOT)
    for path in nested:
        inner, own, common, _ = Worktree.at(root / os.fsdecode(path))
        if own and common:
            shares_objects = common_dir is not None and common.samefile(common_dir)
            yield Real(path, inner, own, common, pool / (ROOT if shares_objects else short_name(path)))


@contextmanager
def building(checkout: Checkout) -> Iterator[Checkout | None]:
    """A folder that takes the checkout's place once it is whole, or None if the place is taken."""
    parent = checkout.folder.parent
    parent.mkdir(parents=True, exist_ok=True)
    with locked(parent):
        if checkout.folder.exists():
            yield None
            return
        new = Checkout(parent / ".new")
        shutil.rmtree(new.folder, ignore_errors=True)
        new.folder.mkdir()
        yield new
        new.folder.rename(checkout.folder)


def create(real: Real, checkout: Checkout) -> None:
    with building(checkout) as new:
        if not new:
            return
        settings = real.settings
        start, symbolic = real.start()
        target = new.outside
        for name in ("objects/info", "refs", "info"):
            (target / name).mkdir(parents=True)
        chosen = hooks_path(settings, real.root, real.common_dir)
        chosen = "" if Path(chosen).is_relative_to(real.common_dir) else chosen
        for file, sandboxed in ((target / "config", False), (new.folder / "sandbox.config", True)):
            file.write_bytes(repository_config(settings, chosen, sandboxed=sandboxed, is_root=not real.path))
        hooks.copy_in(target, checkout.outside, real.root, real.common_dir, settings)
        (target / "objects/info/alternates").write_bytes(bytes(real.pool / "objects") + b"\n")
        (target / "packed-refs").write_bytes(
            os.fsencode("".join(f"{commit} {name}\n" for name, commit in start.refs.items()))
        )
        for name, value in {**symbolic, "HEAD": start.head}.items():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (target / name).write_bytes(os.fsencode(f"ref: {value}\n" if "/" in value else f"{value}\n"))
        copy_files(real.common_dir, target, "shallow", "info/exclude", "info/attributes", "info/grafts")
        _keep_ignoring_hooks(real, target)
        copy_files(real.git_dir, target, "info/sparse-checkout", *STOPPED_MERGE)
        copy_index(real.git_dir, target)
        for name in OPERATIONS:
            if (real.git_dir / name).is_dir():
                shutil.copytree(real.git_dir / name, target / name)
        # Last, so that the pool holds whatever the refs and the index above point to.
        real.fill_pool()
        new.set_start(start)


def _keep_ignoring_hooks(real: Real, target: Path) -> None:
    """Husky's folder ignores itself, with a file that a trace may not see. Git LFS installs hooks there."""
    hooks = os.path.normpath(last_value(real.settings, "core.hookspath"))
    ignore = real.root / hooks / ".gitignore"
    is_inside = hooks != "." and not hooks.startswith(("/", "~", ".."))
    if is_inside and ignore.is_file() and ignore.read_bytes().split() == [b"*"]:
        with open(target / "info/exclude", "ab") as exclude:
            exclude.write(os.fsencode(f"\n/{glob.escape(hooks)}/\n"))


def _follow_moved_store(real: Real, checkout: Checkout) -> None:
    """The pool's path has to be absolute, since git-lfs follows no other."""
    with locked(checkout.folder):
        for git_dir in filter(Path.exists, (checkout.outside, checkout.inside)):
            write_file(git_dir, "objects/info/alternates", bytes(real.pool / "objects") + b"\n")
        checkout.set_start(checkout.start()._replace(pool=str(real.pool)))


def copy_files(source: Path, target: Path, *names: str) -> None:
    for name in names:
        with suppress(FileNotFoundError), open(source / name, "rb") as original:
            with open(target / "copying", "wb") as copy:
                shutil.copyfileobj(original, copy)
            # Git compares files that are as new as the index by content, so the index keeps its time.
            modified = os.fstat(original.fileno()).st_mtime_ns
            os.utime(target / "copying", ns=(modified, modified))
            os.replace(target / "copying", target / name)


def copy_index(source: Path, target: Path) -> None:
    copy_files(source, target, "index", *(shared.name for shared in source.glob("sharedindex.*")))
