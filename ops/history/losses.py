"""Find files that were just destroyed in a watched worktree, and the `restore` that brings them back."""

from __future__ import annotations

import os
import shlex
import time
from itertools import islice, pairwise, takewhile
from typing import NamedTuple

from overtrace.ops.core import live
from overtrace.ops.core.repo import Repo
from overtrace.ops.watch.service import watcher
from overtrace.store.checkpoints import Checkpoint
from overtrace.store.content.trees import EMPTY, parents
from overtrace.store.diff.trees import Change
from overtrace.store.errors import OvertraceError
from overtrace.store.store import Store
from overtrace.store.traces import WORKTREE
from overtrace.store.wording import count, some
from overtrace.system import log

# How far back to look. Each step that is examined may cost some calls of git.
_STEPS = 12
_RECENT = 24 * 3600 * 10**9
# Steps this close together are taken for one command's.
_SAME_COMMAND = 5 * 10**9
_NAMED_PATHS = 12


class Loss(NamedTuple):
    # The last state that had the files, and the last step that destroyed any.
    before: Checkpoint
    last: Checkpoint
    paths: list[str]
    # What happened, and the command to run.
    advice: str


def recent_loss(repo: Repo) -> Loss | None:
    """The newest deletion, or reset of uncommitted edits, that no operation made and that still stands."""
    if repo.confined_to is not None or repo.is_mount:
        return None
    running = watcher(repo).running()
    if not (running and running.mode):
        return None
    try:
        return _find(repo)
    except OvertraceError as error:  # advice must not keep anyone from their history
        log.warning("cannot look for destroyed files: %s", error.message)
        return None


def _find(repo: Repo) -> Loss | None:
    store, find = repo.store, repo.store.trees.find
    trace = live.flush(repo, repo.trace(WORKTREE))
    head = store.traces.head(trace)
    steps = pairwise(islice(store.checkpoints.line(trace.n), _STEPS + 1))
    lost: set[bytes] = set()
    first = last = None
    for step, parent in takewhile(lambda pair: pair[0].time > time.time_ns() - _RECENT, steps):
        if step.tree == parent.tree:
            continue
        if first and first[0].time - step.time > _SAME_COMMAND:
            break
        destroyed = [] if store.operations.at(step) else _destroyed(repo, parent, step)
        still_lost = {path for path in destroyed if find(head.tree, path) != find(parent.tree, path)}
        if still_lost:
            lost |= still_lost
            first, last = (step, parent), last or step
        elif first:
            break
    if not (first and last):
        return None
    before = first[1]
    paths = sorted(path for path in lost if find(before.tree, path))
    names = list(map(os.fsdecode, paths))
    advice = (
        f"{count(len(paths), 'file')} in the worktree lost content after {before.short_id}: "
        f"{some(names, 3)}. To bring that back: {_command(repo, before, head, paths)}"
    )
    if any(not find(head.tree, path) for path in paths):
        advice += "  (Ignored and hidden files are in no checkpoint, so any that went cannot come back.)"
    return Loss(before, last, names, advice) if paths else None


def _destroyed(repo: Repo, parent: Checkpoint, step: Checkpoint) -> list[bytes]:
    """A checkout deletes files too, and loses nothing that is committed."""
    from overtrace.store.diff.files import file_changes
    from overtrace.store.diff.patches import git_id
    from overtrace.worktree.git import objects
    from overtrace.worktree.git.uncommitted import dropped_work
    from overtrace.worktree.policy.rules import Rules

    store = repo.store
    then, now = map(store.checkpoints.origin, (parent, step))
    commit, has_moved = then.commit, (then.commit, then.branch) != (now.commit, now.branch)
    found = [
        Change(each.path, each.old, each.new)
        for each in file_changes(store, parent.tree, step.tree)
        if each.kind in ("deleted", "modified") and not each.is_folder and each.old and each.old.size
    ]
    wiped = {each.path for each in found if not (each.new and each.new.size) and not has_moved}
    rest = [each for each in found if each.path not in wiped]
    if rest and commit and has_moved:  # one step can hold a commit and the checkout after it
        ids = {each.path: git_id(store, each.old, objects.hash_name(commit)) for each in rest if each.old}
        known = objects.describe(repo.worktree, ids.values())
        rest = [each for each in rest if ids[each.path] not in known]
    # Any edit can end up in git, so a likeness to what git holds counts only when HEAD has jumped.
    has_jumped = has_moved and repo.worktree.commit(f"{now.commit}^") != commit
    dropped = dropped_work(store, Rules(repo.worktree), commit, rest, (lambda _: ()) if has_jumped else None)
    return [*wiped, *dropped, *(each.path for each in rest if _is_staged(store, parent, each))]


def _is_staged(store: Store, checkpoint: Checkpoint, change: Change) -> bool:
    """`git checkout -- .` goes back to the index."""
    staged = store.trees.find(checkpoint.attached or EMPTY, b"stage0/" + change.path)
    return bool(staged and change.new and change.old and staged.id == change.new.id != change.old.id)


def _command(repo: Repo, before: Checkpoint, head: Checkpoint, paths: list[bytes]) -> str:
    """Only the lost paths, so that other edits stay. A folder that went whole stands for its files."""
    find = repo.store.trees.find
    tops = {
        min((each for each in parents(path) if each and not find(head.tree, each)), key=len, default=path)
        for path in paths
    }
    named = [os.path.relpath(repo.worktree.root / os.fsdecode(top), repo.cwd) for top in sorted(tops)]
    only = ["--", *named] if len(named) <= _NAMED_PATHS else []
    return shlex.join(["overtrace", "restore", before.short_id, "--in-place", *only])
