"""Copy the real repository's state into a trace: at its start, after a pull, and from another trace."""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from overtrace.store.errors import OvertraceError
from overtrace.system.nofollow import locked, parent_of
from overtrace.worktree.git.repository import Worktree

from .checkout import LIST_REFS, ROOT, Checkout, Start, parse_refs, read_head, short_name
from .exchange import OPERATIONS, exchange
from .pool import fill
from .settings import LIST_SETTINGS, Setting, last_value, parse_settings, repository_config

_STOPPED_MERGE = ("MERGE_HEAD", "MERGE_MSG", "MERGE_MODE", "CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD")


class _Real(NamedTuple):
    """One of the user's checkouts. It is only ever read."""

    path: bytes
    root: Path
    git_dir: Path
    common_dir: Path
    pool: Path

    def git(self, *arguments: str) -> bytes:
        return Worktree(self.root, self.git_dir, self.common_dir).git(*arguments)

    def settings(self) -> list[Setting]:
        return parse_settings(self.git(*LIST_SETTINGS))

    def start(self) -> tuple[Start, dict[str, str]]:
        """Its head and refs, and its symbolic refs."""
        listing = self.git(*LIST_REFS, "refs/heads", "refs/tags", "refs/remotes", "refs/replace")
        refs, symbolic = parse_refs(listing)
        head = read_head(self.git_dir)
        if head == "refs/heads/.invalid":  # The file is a placeholder where refs are kept in a reftable.
            branch = os.fsdecode(self.git("branch", "--show-current").strip())
            head = f"refs/heads/{branch}" if branch else self.git("rev-parse", "HEAD").decode().strip()
        return Start(os.fsdecode(self.path), str(self.pool), head, refs, time.time_ns()), symbolic

    def fill_pool(self, settings: list[Setting]) -> None:
        lfs = self.common_dir / (last_value(settings, "lfs.storage") or "lfs")
        fill(self.pool, self.common_dir / "objects", lfs / "objects")


def prepare(worktree: Worktree, folder: Path, pool: Path, nested: Sequence[bytes] = ()) -> None:
    """Give each checkout a private git folder, unless it has one."""
    for real in _real_checkouts(worktree, pool, nested):
        checkout = Checkout.at(folder, real.path)
        _create(real, checkout)
        if checkout.start().pool != str(real.pool):
            _follow_moved_store(real, checkout)


def refresh(worktree: Worktree, folder: Path, pool: Path, nested: Sequence[bytes] = ()) -> None:
    """Follow the real repository wherever the trace has not moved a ref itself."""
    exchange(folder)
    for real in _real_checkouts(worktree, pool, nested):
        checkout = Checkout.at(folder, real.path)
        if checkout.folder.exists():
            with locked(checkout.folder):
                _follow(real, checkout)
        else:
            _create(real, checkout)
    exchange(folder)


def fork(source_folder: Path, folder: Path) -> None:
    """Give a new trace the commits, refs and index of another."""
    exchange(source_folder)
    for source in Checkout.all(source_folder):
        with locked(source.folder), _building(Checkout(folder / "git" / source.folder.name)) as new:
            if new:
                # Copies, not links: the source's sandbox can write to its own files.
                shutil.copytree(source.outside, new.outside, ignore=shutil.ignore_patterns("*.lock"))
                shutil.copy(source.folder / "sandbox.config", new.folder)
                new.set_start(source.start())


def _real_checkouts(worktree: Worktree, pool: Path, nested: Sequence[bytes]) -> Iterator[_Real]:
    root, git_dir, common_dir, _ = worktree
    if git_dir and common_dir:
        yield _Real(b"", root, git_dir, common_dir, pool / ROOT)
    for path in nested:
        inner, own, common, _ = Worktree.at(root / os.fsdecode(path))
        if own and common:
            shares_objects = common_dir is not None and common.samefile(common_dir)
            yield _Real(path, inner, own, common, pool / (ROOT if shares_objects else short_name(path)))


@contextmanager
def _building(checkout: Checkout) -> Iterator[Checkout | None]:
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


def _create(real: _Real, checkout: Checkout) -> None:
    with _building(checkout) as new:
        if not new:
            return
        settings = real.settings()
        start, symbolic = real.start()
        target = new.outside
        for name in ("objects/info", "refs", "info"):
            (target / name).mkdir(parents=True)
        for file, sandboxed in ((target / "config", False), (new.folder / "sandbox.config", True)):
            file.write_bytes(repository_config(settings, sandboxed=sandboxed, is_root=not real.path))
        (target / "objects/info/alternates").write_bytes(bytes(real.pool / "objects") + b"\n")
        (target / "packed-refs").write_bytes(
            os.fsencode("".join(f"{commit} {name}\n" for name, commit in start.refs.items()))
        )
        for name, value in {**symbolic, "HEAD": start.head}.items():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (target / name).write_bytes(os.fsencode(f"ref: {value}\n" if "/" in value else f"{value}\n"))
        _copy(real.common_dir, target, "shallow", "info/exclude", "info/attributes", "info/grafts")
        _copy(real.git_dir, target, "info/sparse-checkout", *_STOPPED_MERGE)
        _copy_index(real.git_dir, target)
        for name in OPERATIONS:
            if (real.git_dir / name).is_dir():
                shutil.copytree(real.git_dir / name, target / name)
        # Last, so that the pool holds whatever the refs and the index above point to.
        real.fill_pool(settings)
        new.set_start(start)


def _follow_moved_store(real: _Real, checkout: Checkout) -> None:
    """The pool's path has to be absolute, since git-lfs follows no other."""
    with locked(checkout.folder):
        for git_dir in filter(Path.exists, (checkout.outside, checkout.inside)):
            (checkout.folder / "saving").write_bytes(bytes(real.pool / "objects") + b"\n")
            with parent_of(git_dir, "objects/info/alternates", create=True) as (parent, name):
                os.replace(checkout.folder / "saving", name, dst_dir_fd=parent)
        checkout.set_start(checkout.start()._replace(pool=str(real.pool)))


def _copy(source: Path, target: Path, *names: str) -> None:
    for name in names:
        with suppress(FileNotFoundError), open(source / name, "rb") as original:
            with open(target / "copying", "wb") as copy:
                shutil.copyfileobj(original, copy)
            # Git compares files that are as new as the index by content, so the index keeps its time.
            modified = os.fstat(original.fileno()).st_mtime_ns
            os.utime(target / "copying", ns=(modified, modified))
            os.replace(target / "copying", target / name)


def _copy_index(source: Path, target: Path) -> None:
    _copy(source, target, "index", *(shared.name for shared in source.glob("sharedindex.*")))


def _follow(real: _Real, checkout: Checkout) -> None:
    old, (new, _) = checkout.start(), real.start()
    own, head = checkout.refs(), checkout.head()
    untouched = {name for name in {*old.refs, *new.refs} if own.get(name) == old.refs.get(name)}
    # With commits or another branch of its own, the trace keeps its head and its index.
    follows = head == old.head and all(name in untouched for name in {head, new.head} & own.keys())
    if not follows:
        untouched.discard(head)
    staged = _staged(checkout, old.commit) if follows else {}
    if follows:
        _copy_index(real.git_dir, checkout.outside)
        _copy(real.git_dir, checkout.outside, "info/sparse-checkout")
    _copy(real.common_dir, checkout.outside, "shallow", "info/exclude")
    real.fill_pool(real.settings())

    gone = [name for name in untouched if name not in new.refs and name in own]
    _update_refs(checkout, [f"delete {name} {own[name]}" for name in gone])
    moved = [name for name in untouched if name in new.refs and new.refs[name] != own.get(name)]
    _update_refs(checkout, [f"update {name} {new.refs[name]} {own.get(name, '')}".strip() for name in moved])
    if new.commit:
        checkout.git("update-ref", "refs/real/HEAD", new.commit)
    if follows:
        move_head = ("symbolic-ref",) if new.head.startswith("refs/") else ("update-ref", "--no-deref")
        checkout.git(*move_head, "HEAD", new.head)
        _stage_again(checkout, staged, old.commit, new.commit)

    seen = {*old.earlier, *old.refs.values(), *new.refs.values(), old.commit or "", new.commit or ""}
    if not follows:
        # The head stayed where it was, and the next pull must not mistake that for a move by the trace.
        new = new._replace(head=old.head)
        new.refs.update({name: old.refs[name] for name in {head} & old.refs.keys()})
    checkout.set_start(new._replace(born=old.born, earlier=sorted(seen - {*new.refs.values(), ""})))


def _update_refs(checkout: Checkout, orders: list[str]) -> None:
    if not orders:
        return
    try:
        checkout.git("update-ref", "--no-deref", "--stdin", stdin=os.fsencode("\n".join(orders) + "\n"))
    except OvertraceError:
        # A ref of the trace's own is in the way of one of these (`a` and `a/b`), or has just moved. It wins.
        if len(orders) > 1:
            _update_refs(checkout, orders[: len(orders) // 2])
            _update_refs(checkout, orders[len(orders) // 2 :])


def _staged(checkout: Checkout, commit: str | None) -> dict[bytes, bytes]:
    """The mode and object of each staged path."""
    base = commit or checkout.git("hash-object", "-t", "tree", "--stdin").decode().strip()
    fields = checkout.git("diff-index", "--cached", "--ita-invisible-in-index", "-z", base).split(b"\0")[:-1]
    rows = ((path, *line.split()) for line, path in zip(fields[::2], fields[1::2], strict=True))
    return {path: mode + b" " + name for path, _, mode, _, name, status in rows if status != b"U"}


def _stage_again(checkout: Checkout, staged: dict[bytes, bytes], old: str | None, new: str | None) -> None:
    if staged and old and new:
        # What was staged against an older version of a file would undo the pulled change.
        for path in checkout.git("diff-tree", "-r", "-z", "--name-only", old, new).split(b"\0"):
            staged.pop(path, None)
    if staged:
        entries = b"".join(b"%b\t%b\0" % (entry, path) for path, entry in staged.items())
        checkout.git("update-index", "-z", "--index-info", stdin=entries)
