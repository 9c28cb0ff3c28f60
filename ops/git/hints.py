"""What to tell a user whose trace conflicts with the worktree."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING

from overtrace.ops.core.repo import Repo
from overtrace.store.traces import Trace

if TYPE_CHECKING:
    from overtrace.worktree.git.ref_names import Resolved


def rebase_steps(repo: Repo, trace: Trace, ref: Resolved | None = None) -> str:
    """The rest of a hint, for a conflict with `ref` or else the worktree. Empty where git cannot help."""
    store, worktree = repo.store, repo.worktree_of(trace)
    began = store.checkpoints.origin(store.traces.base(store.traces.get(trace.n))).commit
    if not ref and (worktree.git_dir is None or worktree.commit() in (None, began)):
        return ""
    onto = shlex.quote(ref.label if ref else worktree.branch() or "real/HEAD")
    return (
        f". Or rebase in the trace: `overtrace pull --refs {trace.name}`, then `git rebase {onto}` "
        f"inside it, then `overtrace accept {trace.name}` or `overtrace branch {trace.name}`"
    )
