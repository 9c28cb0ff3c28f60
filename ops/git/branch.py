"""Put a trace's work on a branch of the real repository."""

from __future__ import annotations

import os
from functools import cache
from typing import TYPE_CHECKING, TypedDict

from overtrace.ops.core import live
from overtrace.ops.core.expect import expected, require_same_files
from overtrace.ops.core.repo import Repo
from overtrace.ops.core.transitions import require_kept, require_overlay
from overtrace.ops.review.conflicts import pending_conflicts
from overtrace.store import git_folders
from overtrace.store.errors import NotFound, Refused, Usage
from overtrace.store.traces import Trace

if TYPE_CHECKING:
    from .last_commit import Tip


class BranchData(TypedDict):
    trace: str
    branch: str
    # Its tip, and how many of the trace's commits it holds.
    commit: str
    commits: int
    # "created", "fast-forwarded", "unchanged", or "replaced" where the trace has rewritten its own commits.
    outcome: str
    # The tip before.
    previous: str | None
    # Whether uncommitted work became the last commit.
    made_commit: bool
    # The files in which the branch has edits that were uncommitted in the worktree when the trace took them.
    uncommitted: list[str]
    # The submodules that got commits, and how many LFS objects came along.
    submodules: list[str]
    lfs_objects: int
    # What stays in the trace alone, in words.
    left: list[str]
    discarded: list[str]


def branch(
    repo: Repo,
    trace: str | None = None,
    name: str | None = None,
    message: str | None = None,
    discard_rivals: bool = False,
    expect: str | None = None,
) -> BranchData:
    """Make or fast-forward a branch that holds the trace's commits, and its uncommitted work as a last one.

    The worktree, the index and HEAD stay as they are. The default name is that of the branch that the trace
    has made for itself, or else the trace's own. `expect` is the checkpoint that the caller saw. If the
    files differ from it, nothing is done.
    """
    from overtrace.ops.core.snapshots import read_worktree
    from overtrace.store.content.promises import make_whole
    from overtrace.worktree.git.ref_names import check_branch_name
    from overtrace.worktree.policy.rules import Rules

    from .folders import has_git, known_checkouts, prepare_git, require_git
    from .last_commit import Committer
    from .publish import Publication

    if name is not None:
        check_branch_name(name)
    if message is not None and (not message.strip() or "\0" in message):
        raise Usage("the commit message is empty, or holds a NUL", "give some text, or leave out -m")
    store, found = repo.store, repo.trace(trace)
    require_overlay(found, "make a branch of")
    require_kept(found)
    require_git(repo, found)
    make_whole(store, found)
    live.flush(repo, found)
    with store.lock("branch"), store.pinned():
        scan = cache(lambda: read_worktree(repo, Rules(repo.worktree_of(found))))
        prepare_git(repo, found, known_checkouts(repo, found) if has_git(repo, found) else scan().nested)
        found = store.traces.get(found.n)
        require_same_files(store, expected(repo, found, expect), store.traces.head(found).tree, ())
        _require_no_conflicts(repo, found)
        committer = Committer(repo, found, scan, lambda: message or _story_summary(repo, found))
        publication = Publication(repo, found, committer.states[""].state, name)
        tips = committer.commit()
        published = publication.publish(tips, committer.unopened)
        uncommitted = committer.users_edits(tips)
        committer.advance(tips)
    return {
        "trace": found.name,
        "branch": publication.name,
        "commit": tips[""].commit,
        "commits": committer.count(tips[""]),
        "outcome": published.outcome,
        "previous": published.previous,
        "made_commit": tips[""].is_new,
        "uncommitted": uncommitted,
        "submodules": published.submodules,
        "lfs_objects": published.lfs_objects,
        "left": [*published.left, *committer.left, *_other_work(tips[""])],
        "discarded": _discard_rivals(repo, found) if discard_rivals else [],
    }


def _require_no_conflicts(repo: Repo, trace: Trace) -> None:
    if paths := [os.fsdecode(path) for path, _ in pending_conflicts(repo.store, trace)]:
        raise Refused(
            f"{trace.name} has unresolved conflicts", "resolve them in the trace first", paths=paths
        )


def _story_summary(repo: Repo, trace: Trace) -> str:
    from overtrace.ops.stories.write import story_draft

    try:
        summary = story_draft(repo, trace.name)["story"]["summary"].strip()
    except NotFound:  # its files are as they began, and only its commits differ
        summary = ""
    # A story with nothing else to go on repeats a commit's subject.
    if summary in {each.message for each in git_folders.commit_checkpoints(repo.store, trace)} - {""}:
        return f"{summary} (continued)"
    return summary or f"Work of {trace.name}"


def _other_work(tip: Tip) -> list[str]:
    state = tip.state
    others = {name: id for name, id in state.own_refs.items() if name != state.head}
    git = tip.checkout.plumbing
    left = [
        f"the {'tag' if name.startswith('refs/tags/') else 'branch'} {name.split('/', 2)[2]}"
        for name, id in others.items()
        if name.startswith("refs/tags/")
        or (name.startswith("refs/heads/") and not git.is_ancestor(id, tip.commit))
    ]
    return left + [f"the stash {text}" for _, text in state.stashes]


def _discard_rivals(repo: Repo, trace: Trace) -> list[str]:
    from overtrace.ops.review.accept import discard
    from overtrace.ops.supervise.rivals import rivals_of
    from overtrace.ops.supervise.runs import stop_runs

    rivals = rivals_of(repo, trace)
    stop_runs(repo, rivals)
    return discard(repo, [each.name for each in rivals])["traces"] if rivals else []
