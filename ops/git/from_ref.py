"""Start a trace from a git ref."""

from __future__ import annotations

import os
import re
import time

from overtrace.ops.core.repo import Repo
from overtrace.overlayfs.gitdir.start import real_checkout
from overtrace.store.checkpoints import Origin
from overtrace.store.content.trees import EMPTY
from overtrace.store.diff.trees import changed_paths
from overtrace.store.errors import NotFound, Refused
from overtrace.store.traces import Trace, check_new_name
from overtrace.worktree.git import objects, trace_state
from overtrace.worktree.git.commit_files import WorktreeFiles, checked_out
from overtrace.worktree.git.filters import Repositories
from overtrace.worktree.git.main_branch import main_branches
from overtrace.worktree.git.objects import list_commit
from overtrace.worktree.git.ref_names import Resolved, branch_for_trace, resolve
from overtrace.worktree.git.repository import Worktree
from overtrace.worktree.git.trace_state import State
from overtrace.worktree.scan import Scan

_LOCK_FILE = re.compile(
    rb"(?:.*/)?(?:[^/]+(?:\.lockb?|\.lockfile|[-.]lock\.(?:json|yaml))|npm-shrinkwrap\.json|go\.sum"
    rb"|Package\.resolved|pylock[^/]*\.toml|(?:requirements|constraints)[^/]*\.txt)"
)


def check_start(repo: Repo, name: str, ref: str) -> Resolved:
    if repo.find_trace(name):
        raise Refused(
            f"a trace named {name} exists", "leave out --from to go on in it, or choose another name"
        )
    return resolve(repo.worktree, ref)


def start_from(repo: Repo, name: str, resolved: Resolved, scan: Scan) -> tuple[Trace, list[str]]:
    """The new trace, and the lock files in which it differs from the worktree. Call it in `Store.pinned`."""
    check_new_name(name)
    store = repo.store
    states = [_root_state(repo.worktree, name, resolved)]
    tree = _checkout(repo, repo.worktree, "", resolved.commit, scan, states)
    attached = trace_state.attach(store, None, [trace_state.describe(store, each, EMPTY) for each in states])
    trace = store.traces.create(name, tree, repo.worktree.key, origin=origin_at(resolved), attached=attached)
    changed = changed_paths(store.trees, scan.tree, tree)
    return trace, [os.fsdecode(path) for path in changed if _LOCK_FILE.fullmatch(path)]


def followed_ref(repo: Repo, trace: Trace) -> Resolved | None:
    """The ref that a trace began at, as it is now, unless the worktree is further along the same branch.

    The worktree's files would otherwise bring in another branch, or take the ref's own commits back.
    """
    store, worktree = repo.store, repo.worktree_of(trace)
    trace = store.traces.get(trace.n)
    root = trace_state.load(store, store.traces.head(trace).attached).get("")
    if not root or not root.state.origin or worktree.git_dir is None:
        return None
    base, git = store.checkpoints.origin(store.traces.base(trace)), worktree.plumbing
    ref = root.state.origin if root.state.origin.startswith("refs/") else ""
    began = Resolved(base.commit, ref)
    if base.worktree or base.branch != origin_at(began).branch or git.missing([base.commit]):
        return None  # it has taken the worktree's files since
    is_same_branch = not ref or base.branch == worktree.branch()
    if is_same_branch and (head := worktree.commit()) and git.is_ancestor(base.commit, head):
        return None
    return Resolved((ref and worktree.commit(ref)) or base.commit, ref)


def files_at(repo: Repo, trace: Trace, commit: str, scan: Scan) -> bytes:
    """The tree that a checkout gives. Call it in `Store.pinned`."""
    return _checkout(repo, repo.worktree_of(trace), "", commit, scan, [])


def origin_at(resolved: Resolved) -> Origin:
    commit, ref = resolved
    branch = ref.split("/", 3 if ref.startswith("refs/remotes/") else 2)[-1]
    return Origin(commit, "" if ref.startswith("refs/tags/") else branch, "", time.time_ns())


def _root_state(worktree: Worktree, name: str, resolved: Resolved) -> State:
    """On that branch if it is a local one, or else on a new one with the trace's name, if that is free."""
    commit, ref = resolved
    head, refs = ref, {ref: [commit, commit]}
    if not ref.startswith("refs/heads/"):
        head = f"refs/heads/{branch_for_trace(name)}"
        is_taken = worktree.git("for-each-ref", "--count=1", head)
        head, refs = (commit, {}) if is_taken else (head, {head: [commit, ""]})
    return State(
        "",
        head,
        commit,
        refs,
        needs=[commit],
        start_head=head,
        origin=ref or commit,
        first=commit,
        upstream=commit,
        mains=sorted(set(main_branches(worktree).values())),
    )


def _checkout(repo: Repo, top: Worktree, path: str, commit: str, scan: Scan, states: list[State]) -> bytes:
    """The files of one checkout. The state of each submodule is added to `states`."""
    store = repo.store
    real = real_checkout(top, store.folder / "pool", path)
    if real is None:  # a submodule that the user has not initialised
        return EMPTY
    worktree = real.worktree
    if path and not objects.exists(worktree, commit):
        raise NotFound(
            f"the submodule {path} lacks commit {commit[:12]}, which that ref names",
            f"run `git -C {path} fetch`, and try again",
        )
    if path:
        states.append(State(path, commit, commit, start_head=commit, first=commit, upstream=commit))
    git = worktree.plumbing
    repositories = Repositories(git, git, [real.pool / "lfs", real.lfs_folder])
    return checked_out(
        *(store, repositories, list_commit(git, commit)),
        WorktreeFiles(store, worktree, scan, path),
        lambda inner, id: _checkout(repo, top, os.path.join(path, os.fsdecode(inner)), id, scan, states),
    )
