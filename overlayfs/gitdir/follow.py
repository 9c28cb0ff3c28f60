"""Bring a trace's git up to date with the real repository, for `pull`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import NamedTuple

from overtrace.store.content.trees import join
from overtrace.store.errors import OvertraceError
from overtrace.system import log
from overtrace.system.nofollow import locked
from overtrace.worktree.git.objects import GITLINK, list_commit
from overtrace.worktree.git.ref_names import branch_for_trace
from overtrace.worktree.git.repository import Worktree
from overtrace.worktree.git.trace_state import State

from .apply import set_index
from .checkout import Checkout, Start
from .exchange import exchange
from .start import Real, copy_files, copy_index, create, real_checkouts


class Followed(NamedTuple):
    """What happened in the outermost checkout, by the refs' full names."""

    updated: Sequence[str] = ()
    # The real repository has moved these, and so has the trace.
    kept: Sequence[str] = ()
    # The new branch that HEAD is on, if it had to leave one so that that could follow.
    switched_to: str | None = None


def refresh(
    worktree: Worktree,
    folder: Path,
    pool: Path,
    nested: Sequence[bytes] = (),
    refs_only_as: str | None = None,
    onto: str = "",
) -> Followed:
    """Follow the real repository wherever the trace has not moved a ref itself.

    With `refs_only_as`, the trace's name, HEAD stays at its commit and the index as it is, unless it can
    go forward to `onto`, whose files the trace has just been given.
    """
    exchange(folder)
    result = Followed()
    wanted = {b"": onto}
    for real in real_checkouts(worktree, pool, sorted(nested)):
        checkout = Checkout.at(folder, real.path)
        if checkout.module:  # it is a clone of its own remote, not of the worktree's submodule
            continue
        if checkout.folder.exists():
            with locked(checkout.folder):
                followed = _follow(real, checkout, refs_only_as, commit := wanted.get(real.path, ""))
                if commit and nested:
                    files = list_commit(checkout.plumbing, commit).items()
                    wanted |= {join(real.path, path): file.id for path, file in files if file.mode == GITLINK}
            result = result if real.path else followed
        elif refs_only_as is None:
            create(real, checkout)
    exchange(folder)
    return result


def _follow(real: Real, checkout: Checkout, refs_only_as: str | None, onto: str) -> Followed:
    old, (new, _) = checkout.start(), real.start()
    copy_files(real.common_dir, checkout.outside, "shallow", "info/exclude")
    real.fill_pool()
    if onto:
        _fast_forward(checkout, onto)
        new = new._replace(followed=sorted({*new.followed, onto}))
    switched_to = _leave_moved_branch(checkout, old, new, refs_only_as) if refs_only_as else None
    own, head = checkout.refs(), checkout.head()
    changed = {name for name, _ in old.refs.items() ^ new.refs.items()}
    untouched = {name for name in {*old.refs, *new.refs} if own.get(name) == old.refs.get(name)}
    if refs_only_as and (commit := own.get(head) if head.startswith("refs/") else head):
        # A branch that HEAD has moved on from can follow without loss.
        left = {name for name in (changed - untouched) & own.keys() & old.refs.keys() if "/heads/" in name}
        untouched |= {name for name in left if checkout.plumbing.is_ancestor(own[name], commit)}
    # With commits or another branch of its own, the trace keeps its head and its index.
    follows = not refs_only_as and head == old.head and {head, new.head} & own.keys() <= untouched
    if not follows:
        untouched.discard(head)
    staged = _staged(checkout, old.commit) if follows else {}
    if follows:
        copy_index(real.git_dir, checkout.outside)
        copy_files(real.git_dir, checkout.outside, "info/sparse-checkout")

    gone = [name for name in untouched if name not in new.refs and name in own]
    _update_refs(checkout, [f"delete {name} {own[name]}" for name in gone])
    moved = [name for name in untouched if name in new.refs and new.refs[name] != own.get(name)]
    _update_refs(checkout, [f"update {name} {new.refs[name]} {own.get(name, '')}".strip() for name in moved])
    if new.commit:
        checkout.plumbing.run("update-ref", "refs/real/HEAD", new.commit)
    if follows:
        checkout.set_head(new.head)
        _stage_again(checkout, staged, old.commit, new.commit)

    seen = old.known_commits | new.known_commits
    kept = sorted(
        name for name in (changed - untouched) & old.refs.keys() if own.get(name) != new.refs.get(name)
    )
    if not follows:
        # The head stayed where it was, and the next pull must not mistake that for a move by the trace.
        new = new._replace(head=old.head, origin=old.origin)
        if head not in old.refs:
            new.refs.pop(head, None)  # it is still the trace's own once `branch` has made a real one
        elif not onto or not own.get(head) == new.refs.get(head) == onto:
            new.refs[head] = old.refs[head]
    checkout.set_start(new._replace(born=old.born, earlier=sorted(seen - set(new.refs.values()))))
    return Followed(sorted(gone + moved), kept, switched_to)


def _fast_forward(checkout: Checkout, onto: str) -> None:
    git = checkout.plumbing
    commit = git.resolve()
    if commit and commit != onto and git.is_ancestor(commit, onto):
        staged = _staged(checkout, commit)
        git.run("update-ref", "-m", "overtrace pull", "HEAD", onto, commit)
        set_index(checkout, State("", onto, onto))
        _stage_again(checkout, staged, commit, onto)


def _leave_moved_branch(checkout: Checkout, old: Start, new: Start, trace_name: str) -> str | None:
    """A trace works on `main`, if that was checked out. `git rebase main` needs the name for the real one."""
    git, own, head = checkout.plumbing, checkout.refs(), checkout.head()
    if head not in own or head not in old.refs or git.is_ancestor(new.refs.get(head, own[head]), own[head]):
        return None
    if new.refs[head] == old.refs[head]:  # the trace has rewritten or reset it
        return None

    def is_free(name: str, refs: Mapping[str, str]) -> bool:
        if any(each.startswith(f"{name}/") for each in refs):
            return False
        # The real one may be there from `overtrace branch`.
        return name not in refs or (name not in old.refs and git.is_ancestor(refs[name], own[head]))

    stem = f"refs/heads/{branch_for_trace(trace_name)}"
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    name = next(name for name in names if name not in own and is_free(name, {**own, **new.refs}))
    checkout.update_refs([f"create {name} {own[head]}"])
    checkout.set_head(name, "-m", "overtrace pull --refs")
    return name


def _update_refs(checkout: Checkout, orders: list[str]) -> None:
    try:
        checkout.update_refs(orders)
    except OvertraceError as error:
        log.debug("a ref stays as the trace has it: %s", error.message)
        # A ref of the trace's own is in the way of one of these (`a` and `a/b`), or has just moved. It wins.
        if len(orders) > 1:
            _update_refs(checkout, orders[: len(orders) // 2])
            _update_refs(checkout, orders[len(orders) // 2 :])


def _staged(checkout: Checkout, commit: str | None) -> dict[bytes, bytes]:
    """The mode and object of each staged path."""
    git = checkout.plumbing
    found = git.differences("diff-index", "--cached", "--ita-invisible-in-index", commit or git.empty_tree())
    return {each.path: b"%06o %b" % (each.mode, each.id.encode()) for each in found if each.status != "U"}


def _stage_again(checkout: Checkout, staged: dict[bytes, bytes], old: str | None, new: str | None) -> None:
    if staged and old and new:
        # What was staged against an older version of a file would undo the pulled change.
        for each in checkout.plumbing.differences("diff-tree", old, new):
            staged.pop(each.path, None)
    if staged:
        entries = b"".join(b"%b\t%b\0" % (entry, path) for path, entry in staged.items())
        checkout.plumbing.run("update-index", "-z", "--index-info", stdin=entries)
