"""What a commit in a trace changed, for the checkpoint that it cut, which itself changes no file."""

from __future__ import annotations

import os

from overtrace.ops.core.repo import Repo
from overtrace.overlayfs.gitdir.checkout import Checkout
from overtrace.overlayfs.gitdir.start import real_checkout
from overtrace.store import git_folders
from overtrace.store.checkpoints import Checkpoint
from overtrace.store.errors import NotFound
from overtrace.worktree.git import trace_state
from overtrace.worktree.git.commit_files import changed_between
from overtrace.worktree.git.stored_pack import write_objects

from .folders import prepare_git


def commit_change(repo: Repo, checkpoint: Checkpoint) -> tuple[bytes, bytes]:
    """Two trees that differ as its first parent and the commit do. Call it in `Store.pinned`."""
    store, trace = repo.store, repo.store.traces.get(checkpoint.trace)
    commit = git_folders.commit_made(store, checkpoint)
    prepare_git(repo, trace)
    for path, (state, stored) in trace_state.load(store, checkpoint.attached).items():
        checkout = Checkout.at(store.trace_folder(trace), os.fsencode(path))
        # A submodule that only the trace has cloned takes its filters from the outer repository.
        reals = (real_checkout(repo.worktree_of(trace), store.folder / "pool", each) for each in (path, ""))
        real = next(filter(None, reals), None)
        if state.commit != commit or not real or not checkout.folder.exists():
            continue
        git = checkout.plumbing
        write_objects(store, git, checkout.lfs_folders, list(trace_state.stored_objects(store, stored)))
        if git.missing([commit]):
            break
        parent = git.resolve(f"{commit}^")
        return changed_between(store, real.with_trace(checkout), checkpoint.tree, path, parent, commit)
    raise NotFound(
        f"git here lacks the commit of {checkpoint.short_id}",
        "name the edits before it, from `overtrace log`",
    )
