"""What to tell a user whose trace conflicts with the worktree."""

from __future__ import annotations

import shlex

from overtrace.ops.core.repo import Repo
from overtrace.store.traces import Trace


def rebase_steps(repo: Repo, trace: Trace) -> str:
    """The rest of a hint. Empty where git cannot help, since the worktree has no newer commit."""
    store, worktree = repo.store, repo.worktree_of(trace)
    began = store.checkpoints.origin(store.traces.base(store.traces.get(trace.n))).commit
    if worktree.git_dir is None or worktree.commit() in (None, began):
        return ""
    onto = shlex.quote(worktree.branch() or "real/HEAD")
    return (
        f". Or rebase in the trace: `overtrace pull --refs {trace.name}`, then `git rebase {onto}` "
        f"inside it, then `overtrace accept {trace.name}` or `overtrace branch {trace.name}`"
    )
