"""A trace's commits as a git bundle, and what that leaves behind."""

from __future__ import annotations

import os
from pathlib import Path

from overtrace.ops.core.repo import Repo
from overtrace.ops.core.snapshots import read_worktree
from overtrace.overlayfs.gitdir.work import bundle
from overtrace.store.traces import Trace
from overtrace.store.wording import some
from overtrace.worktree.git import trace_state
from overtrace.worktree.policy.rules import Rules

from .folders import prepare_git
from .last_commit import Committer

_NAMED = 5


def write_bundle(repo: Repo, trace: Trace, file: Path) -> tuple[list[str], list[str]]:
    """The refs in it, and in words what is not. It works without the real repository too."""
    store, worktree = repo.store, repo.worktree_of(trace)
    left = []
    with store.pinned():
        if worktree.git_dir:
            scan = read_worktree(repo, Rules(worktree))
            prepare_git(repo, trace, scan.nested)
        refs = bundle(store.trace_folder(trace), file)
        trace = store.traces.get(trace.n)
        states = trace_state.load(store, store.traces.head(trace).attached)
        if worktree.git_dir and "" in states:
            committer = Committer(repo, trace, lambda: scan, str)
            tip = committer.tip("")
            if tip and (paths := sorted(map(os.fsdecode, committer.changes(tip, {})))):
                left.append(f"the uncommitted changes to {some(paths, _NAMED)}")
        if inner := [path for path, each in states.items() if path and each.state.tips]:
            left.append(f"the commits in {some(inner, _NAMED)}")
        stored = (
            trace_state.stored_objects(store, states[""].tree, trace_state.COMMITTED) if "" in states else ()
        )
        if large := sorted({os.fsdecode(each.path) for each in stored if each.kind == trace_state.LFS}):
            left.append(f"the LFS objects of {some(large, _NAMED)}")
    return refs, left
