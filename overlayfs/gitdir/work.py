"""What a trace did with git: its branch, commits and stashes."""

from __future__ import annotations

import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from overtrace.store.errors import NotFound, OvertraceError
from overtrace.system.nofollow import locked
from overtrace.worktree.git.command import lines
from overtrace.worktree.git.trace_state import OWN_REFS

from .checkout import LIST_REFS, Checkout, parse_refs
from .exchange import exchange

_LEFT_DETACHED = re.compile(rb"\tcheckout: moving from ([0-9a-f]{40,64}) to ")


class Summary(NamedTuple):
    # Short branch names. None is a detached head, or no repository.
    base_branch: str | None = None
    branch: str | None = None
    commits: int = 0
    stashes: int = 0
    # The full names of the refs that hold those commits. `HEAD` is among them when it is detached.
    refs: tuple[str, ...] = ()
    # Submodules and nested repositories with commits or stashes of the trace's own.
    nested: tuple[str, ...] = ()
    # Why git cannot read the folder, if a command in the trace has broken it. The files are unaffected.
    damage: str = ""

    @property
    def branch_changed(self) -> bool:
        return self.branch != self.base_branch


def summary(folder: Path) -> Summary:
    exchange(folder)
    try:
        return _summarise(folder)
    except OvertraceError as error:
        return Summary(damage=error.message)


def _summarise(folder: Path) -> Summary:
    root = Checkout.at(folder)
    others = [checkout for checkout in Checkout.all(folder) if checkout != root]
    nested = tuple(other.start().path for other in others if _own_commits(other)[0] or _stashes(other))
    if not root.folder.exists():
        return Summary(nested=nested)
    commits, refs = _own_commits(root)
    return Summary(
        _branch(root.start().head), _branch(root.head()), commits, len(_stashes(root)), refs, nested
    )


def bundle(folder: Path, file: Path) -> list[str]:
    """Write the trace's own commits and stashes as a git bundle. Returns the refs in it."""
    exchange(folder)
    checkout = Checkout.at(folder)
    refs = list(_own_commits(checkout)[1]) if checkout.folder.exists() else []
    # A bundle holds refs, and only the newest stash has one.
    stashes = {f"refs/stashes/{number}": commit for number, commit in enumerate(_stashes(checkout))}
    if not refs and not stashes:
        raise NotFound("the trace holds no commits of its own", "export its changes with --patch instead")
    with locked(checkout.folder):
        checkout.update_refs([f"update {name} {commit}" for name, commit in stashes.items()])
        try:
            arguments = ("bundle", "create", "--quiet", str(file.absolute()), *refs, *stashes, "--stdin")
            checkout.plumbing.run(*arguments, stdin=_not_the_users(checkout))
        finally:
            checkout.update_refs([f"delete {name}" for name in stashes])
    return [*refs, *stashes]


def has_added(folder: Path, paths: Collection[bytes]) -> bool:
    """Whether the trace's own commits, its stashes or its index hold a version of one of these paths."""
    exchange(folder)
    for checkout in Checkout.all(folder):
        git, inside = checkout.plumbing, checkout.pathspecs(paths)
        own = ("rev-list", "--all", "--reflog", "--full-history", "-1", "--stdin")
        staged = ("diff", "--cached", "--name-only", "--diff-filter=d")
        # A folder that git cannot read may hold anything.
        try:
            if inside and (
                git.run(*own, "--", *inside, stdin=_not_the_users(checkout))
                or git.run(*staged, "--", *inside)
            ):
                return True
        except OvertraceError:
            return True
    return False


def loose_ends(checkout: Checkout) -> set[str]:
    """The trace's commits that no branch, tag or HEAD reaches, and that it has not replaced or reset."""
    refs = parse_refs(checkout.plumbing.run(*LIST_REFS))[0]
    usual = (*OWN_REFS, "refs/remotes/", "refs/stash", "refs/real/", "refs/original/", "refs/prefetch/")
    found = {id for name, id in refs.items() if not name.startswith(usual)}
    if (reflog := checkout.outside / "logs/HEAD").exists():
        found.update(map(bytes.decode, _LEFT_DETACHED.findall(reflog.read_bytes())))
    if not found:
        return found
    reached = {id for name, id in refs.items() if name.startswith((*OWN_REFS, "refs/remotes/"))}
    listed = checkout.plumbing.rev_list(
        found, {"HEAD", *reached, *checkout.start().known_commits}, "--objects"
    )
    return found & {line.split()[0].decode() for line in listed}


def list_own_commits(folder: Path, *rev_list: str) -> bytes:
    """The output of a `git rev-list` command over the commits that the trace made."""
    exchange(folder)
    checkout = Checkout.at(folder)
    refs = _own_commits(checkout)[1] if checkout.folder.exists() else ()
    return checkout.plumbing.run(*rev_list, *refs, "--stdin", stdin=_not_the_users(checkout)) if refs else b""


def _own_commits(checkout: Checkout) -> tuple[int, tuple[str, ...]]:
    """How many commits the trace made, and the refs at their tips."""
    start, head = checkout.start(), checkout.head()
    tips = {
        name: target
        for name, target in checkout.refs().items()
        if name.startswith(("refs/heads/", "refs/tags/")) and target != start.refs.get(name)
    }
    if not head.startswith("refs/") and head != start.head:
        tips["HEAD"] = head
    if not tips:
        return 0, ()
    git, wanted = checkout.plumbing, lines(f"{target}^{{}}" for target in tips.values())
    peeled = git.text("cat-file", "--batch-check=%(objectname)", stdin=wanted).splitlines()
    own = set(git.text("rev-list", "--stdin", stdin=wanted + _not_the_users(checkout)).split())
    return len(own), tuple(name for name, commit in zip(tips, peeled, strict=True) if commit in own)


def _not_the_users(checkout: Checkout) -> bytes:
    return lines(f"^{commit}" for commit in checkout.start().known_commits)


def _stashes(checkout: Checkout) -> list[str]:
    """Newest first."""
    if not (checkout.outside / "logs/refs/stash").exists():
        return []
    return checkout.plumbing.text("rev-list", "--ignore-missing", "--walk-reflogs", "refs/stash").split()


def _branch(head: str) -> str | None:
    return head.removeprefix("refs/heads/") if head.startswith("refs/") else None
