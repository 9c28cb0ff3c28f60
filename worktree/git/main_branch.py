"""Which branch is a repository's main one."""

from __future__ import annotations

import os
from collections.abc import Mapping

from .repository import Worktree

_USUAL_NAMES = ("main", "master", "trunk")


def main_branches(worktree: Worktree) -> dict[str, str]:
    """The commit of each ref of the main branch. Without a main branch, that of HEAD."""
    remotes = (f"refs/remotes/*/{name}" for name in ("HEAD", *_USUAL_NAMES))
    listed = worktree.git(
        "for-each-ref", "--format=%(refname) %(objectname) %(symref)", *remotes, "refs/heads"
    )
    rows = [line.split(" ") for line in os.fsdecode(listed).split("\n")[:-1]]
    commits = {target or name: commit for name, commit, target in rows}
    if names := main_branches_among({name: target for name, _, target in rows}):
        return {name: commits[name] for name in names}
    return {"HEAD": commit} if (commit := worktree.commit()) else {}


def main_branches_among(refs: Mapping[str, str]) -> list[str]:
    """A remote's default branch and its local twin, or else one with a usual name.

    `refs` gives the target of each symbolic ref, and empty text for the others.
    """
    defaults = [
        target.split("/", 3)[-1] for name, target in refs.items() if target and name.endswith("/HEAD")
    ]
    for name in (*defaults, *_USUAL_NAMES):
        found = [ref for ref, target in refs.items() if not target and _is_branch(ref, name)]
        found += [target for target in refs.values() if _is_branch(target, name) and target not in found]
        if found:
            return found
    return []


def _is_branch(ref: str, name: str) -> bool:
    return ref == f"refs/heads/{name}" or (ref.startswith("refs/remotes/") and ref.split("/", 3)[-1] == name)
