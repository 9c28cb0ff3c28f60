"""Get an earlier state back: as a new folder, or in place."""

from __future__ import annotations

import os
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from overtrace.ops.core import live
from overtrace.ops.core.expect import expected, require_same_files
from overtrace.ops.core.repo import Repo
from overtrace.ops.core.revisions import resolve
from overtrace.ops.core.sandboxed import sandboxed
from overtrace.ops.core.transitions import (
    Outcome,
    Target,
    decoded,
    is_in_worktree,
    move_trace,
    require_overlay,
)
from overtrace.ops.core.worktree_edit import editing
from overtrace.store.checkpoints import Checkpoint
from overtrace.store.content.trees import EMPTY
from overtrace.store.errors import NotFound, Refused, Usage
from overtrace.store.operations import Operation
from overtrace.store.traces import Trace


class RestoreData(Outcome):
    # The new folder, the mount or the worktree. None for a trace that is not mounted.
    path: str | None
    # The id of the checkpoint that was restored.
    restored: str
    files: int
    # Checkouts that came back as plain folders, because git no longer has the commit that they were at.
    without_git: list[str]


@sandboxed("revision paths expect", required="in_place")
def restore(
    repo: Repo,
    revision: str,
    to: str | None = None,
    in_place: bool = False,
    paths: Sequence[str] = (),
    expect: str | None = None,
) -> RestoreData:
    """Write a checkpoint into a new folder or, with `in_place`, rewind its own trace to it.

    `expect` is the checkpoint that the caller saw. If the files to rewind differ from it, nothing is done.
    """
    if to is not None and in_place:
        raise Usage("--to and --in-place exclude each other", "use one of them")
    if expect is not None and not in_place:
        raise Usage("--expect goes with --in-place", "leave it out: a new folder replaces nothing")
    source = resolve(repo, revision)
    trace = repo.store.traces.get(source.trace)
    if in_place:
        return _rewind(repo, trace, source, repo.paths(paths), expected(repo, trace, expect))
    return _restore_to_folder(repo, trace, source, repo.paths(paths), to)


def _rewind(
    repo: Repo, trace: Trace, source: Checkpoint, paths: list[bytes], seen: Checkpoint | None
) -> RestoreData:
    message = f"back to {source.short_id}"
    place: Path | None
    if is_in_worktree(repo.store, trace):
        place = repo.worktree_of(trace).root
        with editing(repo, repo.worktree_of(trace)) as edit:
            require_same_files(repo.store, seen, edit.tree, paths)
            prepared = edit.prepare(_graft(repo, edit.tree, source, paths), earlier=source.tree)
            result = edit.commit(prepared, "restore", message, Operation.new(source))
    else:
        require_overlay(trace, "rewind")
        place = live.mount_path(repo, trace)
        result = move_trace(repo, trace, "restore", lambda now: _aim(repo, now, source, paths, message, seen))
    return {
        **result,
        "path": str(place) if place else None,
        "restored": source.id,
        "files": len(result["paths"]),
        "without_git": [],
    }


def _aim(
    repo: Repo, trace: Trace, source: Checkpoint, paths: list[bytes], message: str, seen: Checkpoint | None
) -> Target:
    """Across a pull the base goes along, or what was pulled would look like the trace's own doing."""
    store = repo.store
    require_same_files(store, seen, store.traces.head(trace).tree, paths)
    tree = _graft(repo, store.traces.head(trace).tree, source, paths)
    then, now = store.checkpoints.get(source.base), store.traces.base(trace)
    earlier, present = store.checkpoints.origin(then), store.checkpoints.origin(now)
    target = Target(tree, message, Operation.new(source), attached=None if paths else source.attached)
    if earlier.time == present.time:
        return target
    base = store.trees.graft(now.tree, then.tree, set(paths) or {b""})
    return target._replace(base=base, origin=present._replace(worktree="") if paths else earlier)


def _graft(repo: Repo, tree: bytes, source: Checkpoint, paths: list[bytes]) -> bytes:
    trees = repo.store.trees
    if unknown := [path for path in paths if not (trees.find(source.tree, path) or trees.find(tree, path))]:
        raise NotFound(
            f"{source.short_id} does not hold some of these paths",
            f"`overtrace ls {source.short_id}` lists its files",
            paths=decoded(unknown),
        )
    return trees.graft(tree, source.tree, set(paths) or {b""})


def _restore_to_folder(
    repo: Repo, trace: Trace, source: Checkpoint, paths: list[bytes], to: str | None
) -> RestoreData:
    from overtrace.worktree import registry
    from overtrace.worktree.git.clone import recreate
    from overtrace.worktree.git.repository import Worktree
    from overtrace.worktree.write.unpack import new_folder, unpack

    folder = _free_folder(repo, trace, source) if to is None else Path(os.path.realpath(repo.cwd / to))
    _check_folder(repo, folder)
    with repo.store.pinned():
        tree = _graft(repo, EMPTY, source, paths)
        with new_folder(folder) as partial, repo.progress("Restoring") as progress:
            files = unpack(repo.store, tree, partial, progress)
            git = None if paths else source.attached
            without_git = recreate(repo.store, git, repo.worktree_of(trace), partial) if git else []
    if not paths and folder == repo.worktree.root:  # it had been deleted
        registry.attach(repo.home, Worktree.at(folder), repo.store.folder.name)
    elif not paths:
        registry.adopt(repo.home, folder, repo.store.folder.name, source.id)
    return {
        "trace": trace.name,
        "id": source.id,
        "paths": decoded(paths),
        "left_behind": [],
        "path": str(folder),
        "restored": source.id,
        "files": files,
        "without_git": without_git,
    }


def _free_folder(repo: Repo, trace: Trace, source: Checkpoint) -> Path:
    """Beside the worktree, where people look, and where no scan of it goes."""
    root = repo.worktree.root
    stem = f"{root.name}-{trace.name}-{source.short_id}"
    names = (root.with_name(stem if number == 1 else f"{stem}-{number}") for number in count(1))
    return next(name for name in names if not os.path.lexists(name))


def _check_folder(repo: Repo, folder: Path) -> None:
    from overtrace.worktree.policy.rules import lies_in_git

    if lies_in_git(repo.worktree, folder):
        raise Refused(f"{folder} lies in git's own folder", "choose another with --to")
    if os.path.lexists(folder) and (not folder.is_dir() or any(folder.iterdir())):
        raise Refused(f"{folder} exists and is not an empty folder", "name a new or empty one with --to")
