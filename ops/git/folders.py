"""Give a trace its private git folders, and have them follow the real repository."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Sequence

from overtrace.ops.core.repo import Repo
from overtrace.ops.core.snapshots import read_worktree
from overtrace.overlayfs.gitdir.checkout import Checkout
from overtrace.overlayfs.gitdir.follow import Followed, refresh
from overtrace.overlayfs.gitdir.reconcile import reconciling
from overtrace.overlayfs.gitdir.start import prepare
from overtrace.store import git_folders
from overtrace.store.checkpoints import Checkpoint
from overtrace.store.errors import NotFound
from overtrace.store.traces import Trace
from overtrace.worktree.git import trace_state
from overtrace.worktree.policy.rules import Rules


def prepare_git(repo: Repo, trace: Trace, nested: Sequence[bytes] | None = None) -> None:
    """Afterwards the folders hold the git state of the trace's head. `nested` is that of a recent scan."""
    store, worktree = repo.store, repo.worktree_of(trace)
    if nested is None:
        with store.pinned():
            nested = read_worktree(repo, Rules(worktree)).nested
    with reconciling(store, trace, worktree) as reconciler:
        states = trace_state.load(store, store.traces.head(store.traces.get(trace.n)).attached)
        if "" in states and states[""].state.origin:  # that ref may have plain folders there, or nothing
            nested = [path for path in nested if os.fsdecode(path) in states]
        prepare(worktree, store.trace_folder(trace), reconciler.pool, nested)
        reconciler.run()


def has_git(repo: Repo, trace: Trace) -> bool:
    return Checkout.at(repo.store.trace_folder(trace)).folder.exists()


def known_checkouts(repo: Repo, trace: Trace) -> list[bytes]:
    """The submodules and nested repositories that the trace's head has a git state for."""
    head = repo.store.traces.head(repo.store.traces.get(trace.n))
    return [os.fsencode(path) for path in trace_state.load(repo.store, head.attached) if path]


def follow_worktree(
    repo: Repo, trace: Trace, nested: Sequence[bytes], pulled: Checkpoint, source: Checkpoint
) -> Followed | None:
    """After a pull of `source`. Git's change joins the pull's checkpoint, so that `undo` covers both."""
    is_pull = pulled.cause in ("pull", "follow") and not repo.store.checkpoints.was_received(pulled)
    store, worktree = repo.store, repo.worktree_of(trace)
    if not (store.trace_folder(trace) / "git").exists():
        # It gets the real refs when it is first mounted. With commits of its own it keeps its HEAD.
        is_plain = not any(each.state.tips for each in trace_state.load(store, pulled.attached).values())
        if pulled.attached and is_plain and is_pull:
            with store.pinned():
                git_folders.set_attached(store, pulled, trace_state.from_worktree(store, source.attached))
        return None
    prepare_git(repo, trace, nested)
    with reconciling(store, trace, worktree) as reconciler:
        followed = refresh(worktree, store.trace_folder(trace), reconciler.pool, nested)
        reconciler.run(pulled if is_pull else None, is_pulled=True)
    return followed


def follow_refs(
    repo: Repo, trace: Trace, pulled: Checkpoint | None = None, nested: Sequence[bytes] | None = None
) -> Followed:
    """`pulled` has just merged the files of a git ref. Each HEAD that is behind goes forward to them."""
    store, worktree = repo.store, repo.worktree_of(trace)
    require_git(repo, trace)
    prepare_git(repo, trace, nested)
    folder = store.trace_folder(trace)
    nested = [os.fsencode(path) for each in Checkout.all(folder) if (path := each.start().path)]
    with reconciling(store, trace, worktree) as reconciler:
        onto = store.checkpoints.origin(store.checkpoints.get(pulled.base)).commit if pulled else ""
        followed = refresh(worktree, folder, reconciler.pool, nested, trace.name, onto)
        reconciler.run(pulled, is_pulled=pulled is not None, rereads=True)
    return followed


def redact_git(repo: Repo, trace: Trace, paths: Collection[bytes], clean: Callable[[str], str]) -> None:
    """Rewrite the trace's own commits, stashes and index without these files. It must not be mounted."""
    from overtrace.overlayfs.gitdir.redact import redact

    if checkouts := Checkout.all(repo.store.trace_folder(trace)):
        with reconciling(repo.store, trace, repo.worktree_of(trace)) as reconciler:
            reconciler.run()
            for checkout in checkouts:
                redact(checkout, paths, clean)
            reconciler.run()


def require_git(repo: Repo, trace: Trace) -> None:
    worktree = repo.worktree_of(trace)
    if worktree.git_dir is None:
        raise NotFound(
            f"{worktree.root} is not a git repository", "use `overtrace accept` and `overtrace pull`"
        )
