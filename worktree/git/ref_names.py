"""What a user's name for a commit means, and which names a branch may have."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from overtrace.store.errors import NotFound, Usage

from .command import GitFailed
from .repository import Worktree

# The rules of git-check-ref-format(1), and the two more that `git branch` has.
_ILLEGAL = re.compile(
    r"\A-|\A(?:HEAD|@|)\Z|[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|\A[./]|/\.|\.lock(?:/|\Z)|[./]\Z"
)
# Git writes NAME.lock, and a file's name has at most 255 bytes.
_LONGEST_PART = 250
_PLACES = ("refs/{}", "refs/tags/{}", "refs/heads/{}", "refs/remotes/{}")


class Resolved(NamedTuple):
    commit: str
    # The ref's full name. Empty for a commit's id or an expression such as `main~2`.
    ref: str

    @property
    def label(self) -> str:
        return self.ref.split("/", 2)[-1] or self.commit[:12]


def resolve(worktree: Worktree, given: str) -> Resolved:
    """As git reads it. Like `git switch`, this also finds a branch that only one remote has."""
    if worktree.git_dir is None:
        raise NotFound(f"{worktree.root} is not a git repository", "leave the ref out, or run `git init`")
    if not given or "\0" in given or "\n" in given or given[0] in "-^":
        raise Usage(f"{given!r} is not a git ref", "name a branch, a tag or a commit")
    exact = [place.format(given) for place in _PLACES]
    named = _existing(worktree, exact) if not _ILLEGAL.search(given) else {}
    named = {name: commit for name, commit in named.items() if name in exact}
    if not named and not _ILLEGAL.search(given) and not _commit(worktree, given):
        found = _existing(worktree, [f"refs/remotes/*/{given}"])
        named = {name: commit for name, commit in found.items() if name.split("/", 3)[-1] == given}
    if len(set(named.values())) > 1:
        raise Usage(f"{given} is ambiguous", f"use one of: {', '.join(named)}", candidates=list(named))
    ref = next((name for name in named if name.startswith("refs/heads/")), next(iter(named), ""))
    commit = _commit(worktree, ref or given)
    if commit is None:
        raise _unknown(worktree, given)
    if not ref and given.startswith("refs/") and not _ILLEGAL.search(given):
        ref = given
    return Resolved(commit, ref)


def check_branch_name(name: str) -> None:
    is_long = any(len(os.fsencode(part)) > _LONGEST_PART for part in name.split("/"))
    if is_long or _ILLEGAL.search(name) or name.startswith("refs/"):
        raise Usage(f"{name!r} cannot name a branch", "use letters, digits and - _ /, as in fix/login")


def branch_for_trace(trace_name: str) -> str:
    """A trace's name, less the little that a branch's may not have."""
    name = re.sub(r"\.(?=\.|lock\Z|\Z)", "-", trace_name)
    return "head" if name == "HEAD" else name


def _existing(worktree: Worktree, patterns: list[str]) -> dict[str, str]:
    """What each matching ref points to, through a tag."""
    listed = worktree.git("for-each-ref", "--format=%(refname) %(objectname) %(*objectname)", *patterns)
    return {os.fsdecode(words[0]): words[-1].decode() for words in map(bytes.split, listed.splitlines())}


def _commit(worktree: Worktree, revision: str) -> str | None:
    try:
        return worktree.commit(revision)
    except GitFailed as failure:  # as for `@{upstream}` without one
        raise NotFound(
            f"git cannot resolve {revision}: {os.fsdecode(failure.stderr).strip()}", "name a branch"
        ) from None


def _unknown(worktree: Worktree, given: str) -> NotFound | Usage:
    if re.fullmatch("[0-9a-f]{4,63}", given):
        candidates = worktree.git("rev-parse", f"--disambiguate={given}").decode().split()
        if len(candidates) > 1:
            return Usage(f"{given} is ambiguous", "give more digits of the commit", candidates=candidates)
    if worktree.git("rev-parse", "--is-shallow-repository").strip() == b"true":
        return NotFound(
            f"this clone is shallow, and has no commit named {given}",
            "fetch it: `git fetch origin BRANCH:BRANCH`, or `git fetch --unshallow` for older commits",
        )
    return NotFound(
        f"git has no commit named {given}", "`git fetch` brings a remote's; `git branch -a` lists them"
    )
