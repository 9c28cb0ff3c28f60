"""Make a folder of restored files a working git checkout, with the git state that was recorded.

The source repository is only read. The new one shares object files with it as a local clone does, by hard
links, so it outlives the source.
"""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from overtrace.store.errors import OvertraceError
from overtrace.store.store import Store
from overtrace.system import log
from overtrace.system.disk import link_or_copy

from . import index_state, objects, trace_state
from .command import records
from .index_state import GitState
from .repository import Worktree
from .stored_pack import write_objects
from .trace_state import State, Stored

# Refs come before objects, so that what a commit made meanwhile points to is there too.
_COPIED = ("refs", "packed-refs", "reftable", "shallow", "info", "config")
_LINKED = ("objects", "lfs/objects")


def recreate(store: Store, attached: bytes, source: Worktree, folder: Path) -> list[str]:
    """Returns the paths of the checkouts that stay plain folders, since git no longer has their commit."""
    lost = []
    of_trace = trace_state.load(store, attached)
    states = index_state.load(store, attached) or [_as_in_a_folder(each.state) for each in of_trace.values()]
    for state in states:
        root, stored = folder / state.path, of_trace.get(state.path)
        if root.resolve() != folder.resolve() / state.path or not root.is_dir():
            continue  # redacted since
        needs = stored.state.needs if stored else [state.commit]
        origin = next((each for each in _origins(source, state.path) if _has_commits(each, needs)), None)
        checkout = origin and _copy_repository(origin, root)
        written = _add_work(store, checkout, stored) if checkout and stored else set()
        if not origin or not checkout or not _has_commits(checkout, [state.commit]):
            if checkout:
                shutil.rmtree(root / ".git")
            lost.append(state.path or ".")
            continue
        _set_head(checkout, state)
        _set_index(store, attached, checkout, state, written)
        _hide_sparse_files(origin, checkout)
    return lost


def _as_in_a_folder(state: State) -> GitState:
    branch = state.head.removeprefix("refs/heads/") if state.head != state.commit else ""
    return GitState(state.path, branch, state.commit, list(state.merging), list(state.staged))


def _add_work(store: Store, checkout: Worktree, stored: Stored) -> set[str]:
    """A trace's commits, refs and stashes. Returns the blobs that its index can have."""
    git, state = checkout.plumbing, stored.state
    # These can name files of the checkout, which a sandbox may have written.
    for key in ("core.hooksPath", "core.fsmonitor"):
        if git.ask("config", "--local", key) is not None:
            git.run("config", "--local", "--unset-all", key)
    write_objects(store, git, [git.git_dir / "lfs"], list(trace_state.stored_objects(store, stored.tree)))
    blobs = {each.blob for each in state.staged} - {""}
    lacking = git.missing(state.tips | blobs)
    # Removals first, since `a` stands in the way of `a/b`.
    for name, (value, real) in sorted(state.refs.items(), key=lambda item: item[1][0]):
        if value != real and value not in lacking:
            try:
                git.run("update-ref", *((name, value) if value else ("-d", name)))
            except OvertraceError as error:  # a later branch of the source is in the way
                log.warning("%s is not restored: %s", name, error.message)
    for commit, message in state.stashes:
        if commit not in lacking:
            git.run("update-ref", "--create-reflog", "-m", message or "stash", "refs/stash", commit)
    return blobs - lacking


def _origins(source: Worktree, path: str) -> Iterator[Worktree]:
    yield Worktree.at(source.root / path)
    if path and source.git_dir:  # a submodule that is no longer checked out
        kept = source.git_dir / "modules" / path
        yield Worktree(source.root, kept, kept)


def _has_commits(origin: Worktree, commits: Sequence[str]) -> bool:
    has_repository = origin.git_dir is not None and (origin.git_dir / "HEAD").is_file()
    return has_repository and all(objects.exists(origin, commit) for commit in commits if commit)


def _copy_repository(origin: Worktree, root: Path) -> Worktree:
    assert origin.common_dir
    git_dir = root / ".git"
    (git_dir / "refs").mkdir(parents=True)
    for name in (*_COPIED, *_LINKED):
        item = origin.common_dir / name
        if item.is_dir():
            copy = link_or_copy if name in _LINKED else shutil.copy2
            skipped = shutil.ignore_patterns("*.lock", "tmp_*", "alternates")
            shutil.copytree(item, git_dir / name, ignore=skipped, copy_function=copy, dirs_exist_ok=True)
        elif item.is_file():
            shutil.copy(item, git_dir / name)
    # Named by their whole paths, since the source's own list may be relative to it.
    borrowed = re.findall(rb"(?m)^alternate: (.*\n)", origin.git("count-objects", "-v"))
    if borrowed:
        (git_dir / "objects/info/alternates").write_bytes(b"".join(borrowed))
    (git_dir / "HEAD").write_text(
        "ref: refs/heads/.invalid\n" if (git_dir / "reftable").exists() else "ref: refs/heads/main\n"
    )
    # The store knows a repository by this file, also after a move.
    (git_dir / "description").write_text("Restored by overtrace.\n")
    checkout = Worktree(root, git_dir, git_dir)
    # A submodule's settings name the source's folder, and git would then work there.
    config = ("config", "--file", str(git_dir / "config"))
    if checkout.ask(*config, "core.worktree"):
        checkout.git(*config, "--unset-all", "core.worktree")
    checkout.git("config", "core.bare", "false")
    checkout.git("update-ref", "-d", "refs/stash")
    return checkout


def _set_head(checkout: Worktree, state: GitState) -> None:
    branch = f"refs/heads/{state.branch}"
    if not state.commit:
        checkout.git("update-ref", "-d", branch)
        checkout.git("symbolic-ref", "HEAD", branch)
        return
    checkout.git("update-ref", "--no-deref", "HEAD", state.commit)
    if state.branch:
        try:
            checkout.git("update-ref", branch, state.commit)
            checkout.git("symbolic-ref", "HEAD", branch)
        except OvertraceError as error:  # a later branch is in the way, as `a/b` is of `a`
            log.warning("HEAD stays detached: %s", error.message)
    if state.merging:
        (checkout.root / ".git/MERGE_HEAD").write_text("".join(f"{commit}\n" for commit in state.merging))


def _set_index(store: Store, attached: bytes, checkout: Worktree, state: GitState, written: set[str]) -> None:
    checkout.git("read-tree", state.commit or "--empty")
    blobs = {entry.blob for entry in state.staged if entry.has_content}
    missing = checkout.plumbing.missing(blobs)
    lines, intended = [], []
    for entry in state.staged:
        stored = store.trees.find(attached, state.stored_path(entry))
        if not entry.blob:
            intended += [entry.path] if os.path.lexists(checkout.root / entry.path) else []
        elif stored or entry.blob in written or not entry.has_content:
            if stored and entry.blob in missing:
                with tempfile.TemporaryDirectory(dir=checkout.git_dir) as scratch:
                    with open(Path(scratch, "blob"), "wb") as file:
                        file.writelines(store.files.chunks(stored))
                    checkout.git("hash-object", "-w", "--no-filters", file.name)
            lines.append(f"{entry.mode} {entry.blob} {entry.stage}\t{entry.path}")
    checkout.git("update-index", "-z", "--index-info", stdin=records(lines))
    if intended:
        reading = ("--pathspec-from-file=-", "--pathspec-file-nul")
        checkout.git("--literal-pathspecs", "add", "--intent-to-add", "-f", *reading, stdin=records(intended))


def _hide_sparse_files(origin: Worktree, checkout: Worktree) -> None:
    """What a sparse checkout leaves off the disk would otherwise look deleted."""
    listed = origin.git("ls-files", "-t", "-z").split(b"\0")
    sparse = {line[2:] for line in listed if line.startswith(b"S ")}
    if sparse:
        absent = sparse.intersection(checkout.git("ls-files", "--deleted", "-z").split(b"\0"))
        checkout.git("update-index", "--skip-worktree", "-z", "--stdin", stdin=records(absent))
