"""Write a trace's commits into the real repository: objects first, and the branch last.

So a kill leaves at most objects that nothing refers to, which git itself prunes.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from overtrace.ops.core.repo import Repo
from overtrace.overlayfs.gitdir.checkout import Checkout
from overtrace.remote.sync.secret_check import SecretCheck
from overtrace.store.errors import OvertraceError, Refused
from overtrace.store.traces import Trace
from overtrace.worktree.git import lfs
from overtrace.worktree.git.command import Git, lines
from overtrace.worktree.git.objects import GITLINK
from overtrace.worktree.git.ref_names import branch_for_trace
from overtrace.worktree.git.trace_state import State

from .last_commit import Tip

if TYPE_CHECKING:
    from .new_submodules import NewSubmodule

# In a checkout's folder: each branch that the trace has written, with the commits that it set it to.
_PUBLISHED = "published.json"
# Longer than any secret, for one that spans two chunks.
_OVERLAP = 16 << 10
# Git's own threshold for keeping a fetched pack whole.
_UNPACK_LIMIT = 100
_ANOTHER_NAME = "choose another with --name"


class Published(NamedTuple):
    outcome: str
    previous: str | None
    submodules: list[str]
    lfs_objects: int
    left: list[str]


class _Transfer(NamedTuple):
    """What one real repository lacks."""

    tip: Tip
    # The commits that must stay reachable there.
    commits: set[str]
    # The lines of `git rev-list --objects`.
    listed: list[bytes]
    lfs_files: dict[str, Path]


class Publication:
    """Making one checks the name, so that a refusal comes before any work."""

    def __init__(self, repo: Repo, trace: Trace, state: State, name: str | None) -> None:
        self.store = repo.store
        self.trace = trace
        self.secret_check = SecretCheck(repo.store, repo.worktree_of(trace), ())
        checkout = Checkout.at(repo.store.trace_folder(trace))
        self.name = name or _default_name(trace, state, checkout.load(_PUBLISHED))
        self.ref = f"refs/heads/{self.name}"
        self.left: list[str] = []
        self._previous = self._present_tip(repo.worktree_of(trace).plumbing)

    def publish(self, tips: Mapping[str, Tip], unopened: Mapping[str, bytes]) -> Published:
        """`unopened` has the files of each changed submodule that is not among `tips`."""
        with ExitStack() as cleanup:
            return self._publish(tips, unopened, cleanup)

    def _publish(
        self, tips: Mapping[str, Tip], unopened: Mapping[str, bytes], cleanup: ExitStack
    ) -> Published:
        root = tips[""]
        outcome = self._outcome(root, self._previous)
        wanted = {"": {root.commit}}
        transfers = []
        for path in sorted(tips):  # each repository before its submodules
            if path in wanted:
                transfers.append(self._plan_transfer(tips[path], wanted[path], wanted))
        new, tips, seen = [], dict(tips), set(tips)
        while waiting := {*wanted, *unopened} - seen:
            seen.add(path := min(waiting))
            if found := self._new_submodule(path, tips, wanted.get(path, set()), unopened.get(path), cleanup):
                new.append(found)
                tips[path] = found.tip
                transfers.append(self._plan_transfer(found.tip, wanted[path], wanted))
        if self._previous is None and root.commit == root.state.first and self.left:
            raise Refused(
                f"no branch can hold {self.left[0]}",
                f"commit them there and around it, or run `overtrace accept {self.trace.name}`",
            )
        for transfer in reversed(transfers):
            self._copy(transfer)
            if transfer.tip is not root and transfer.listed:
                self._keep_in_submodule(transfer)
        for each in reversed(new):  # an inner one goes into the folder of the one around it
            each.install()
        if outcome != "unchanged":
            self._move(root, self._previous)
        submodules = [each.tip.state.path for each in transfers[1:] if each.listed]
        return Published(
            outcome, self._previous, submodules, sum(len(each.lfs_files) for each in transfers), self.left
        )

    def _new_submodule(
        self, path: str, tips: Mapping[str, Tip], commits: set[str], files: bytes | None, cleanup: ExitStack
    ) -> NewSubmodule | None:
        """None unless it has commits to bring over."""
        from .new_submodules import NewSubmodule

        parent = tips[max((each for each in tips if path.startswith(each and f"{each}/")), key=len)]
        found = NewSubmodule.find(parent, path, cleanup)
        if commits and not found:
            self.left.append(f"the commits of {path}, which is no submodule here yet")
        elif files and not (found and found.is_committed(self.store, files)):
            self.left.append(f"the uncommitted changes in {path}, a submodule that the worktree lacks")
        return found if found and commits and found.has_unpushed(commits) else None

    def _present_tip(self, real: Git) -> str | None:
        """Raises `Refused` unless the branch is free to be made or moved."""
        parts = self.ref.split("/")
        related = ["/".join(parts[:end]) for end in range(3, len(parts) + 1)]
        found = None
        listed = real.run("for-each-ref", "--format=%(refname) %(objectname) %(symref)", *related)
        for line in listed.splitlines():
            name, commit, *target = map(os.fsdecode, line.split())
            if name in related[:-1] or name.startswith(f"{self.ref}/") or (name == self.ref and target):
                raise Refused(
                    f"the branch {name.split('/', 2)[2]} is in the way of {self.name}", _ANOTHER_NAME
                )
            found = commit if name == self.ref else found
        if place := _checked_out_at(real, self.ref):
            raise Refused(
                f"the branch {self.name} is checked out in {place}",
                f"{_ANOTHER_NAME}, or bring the files over with `overtrace accept {self.trace.name}`",
            )
        return found

    def _outcome(self, tip: Tip, previous: str | None) -> str:
        if previous is None or previous == tip.commit:
            return "unchanged" if previous else "created"
        git, state = tip.checkout.plumbing, tip.state
        is_behind = not git.missing([previous]) and git.is_ancestor(previous, tip.commit)
        earlier = tip.checkout.load(_PUBLISHED).get(self.name, [])
        if previous in earlier:
            return "fast-forwarded" if is_behind else "replaced"
        if is_behind and (
            earlier or self.ref in (state.head, state.start_head) or self._is_own(tip, previous)
        ):
            return "fast-forwarded"
        if is_behind:
            raise Refused(f"a branch named {self.name} exists, and is not this trace's", _ANOTHER_NAME)
        raise Refused(
            f"the branch {self.name} exists, and has commits that {self.trace.name} lacks",
            f"{_ANOTHER_NAME}, or take them in: overtrace pull --refs {self.trace.name} && "
            f"overtrace run {self.trace.name} -- git rebase {previous[:12]}",
        )

    def _is_own(self, tip: Tip, commit: str) -> bool:
        """Whether the trace made it. Another machine, or the source of a fork, may have made the branch."""
        return not tip.state.upstream or not tip.checkout.plumbing.is_ancestor(commit, tip.state.upstream)

    def _plan_transfer(self, tip: Tip, commits: set[str], wanted: dict[str, set[str]]) -> _Transfer:
        """Checks the new objects, and adds the commits that they name in submodules to `wanted`."""
        git, real = tip.checkout.plumbing, tip.repositories.real
        commits = commits - git.missing(commits)
        present = {*real.text("for-each-ref", "--format=%(objectname)").split()}
        present |= {real.resolve()} - {""}
        listed = git.rev_list(commits, present, "--objects")
        paths = {id.decode(): os.fsdecode(path) for id, _, path in (line.partition(b" ") for line in listed)}
        transfer, new_commits = _Transfer(tip, commits, listed, {}), []
        folders = tip.checkout.lfs_folders
        for each in git.objects(paths):
            where = os.path.join(tip.state.path, paths[each.id]) if paths[each.id] else ""
            is_small = each.kind == "blob" and each.size < lfs.MAX_POINTER
            chunks: Iterable[bytes] = list(each.chunks) if is_small else each.chunks
            self._require_no_secret(chunks, tip, each.id, each.kind, where)
            new_commits += [each.id] * (each.kind == "commit")
            id = lfs.pointed_to(b"".join(chunks)) if is_small else None
            if id and not lfs.find([tip.real.lfs_folder], id) and (file := lfs.find(folders, id)):
                self._require_no_secret(lfs.read(file), tip, each.id, each.kind, where)
                transfer.lfs_files[id] = file
        for path, commit in _submodule_commits(git, new_commits):
            wanted.setdefault(os.path.join(tip.state.path, path), set()).add(commit)
        return transfer

    def _require_no_secret(self, chunks: Iterable[bytes], tip: Tip, id: str, kind: str, path: str) -> None:
        before = b""
        for chunk in chunks:
            if self.secret_check.holds_hidden_secret(before + chunk):
                found = id if kind == "commit" else _commit_with(tip, id)
                place = {"commit": "its message", "tree": "a file's name"}.get(kind, path)
                what = f"commit {found[:12]}"
                hint = "take it out of the trace's history, with `git rebase -i`"
                if tip.is_new and found == tip.commit:
                    what, hint = "the uncommitted work", "take it out, and try again"
                paths = [path] if kind == "blob" else []
                raise Refused(f"{what} holds a secret from a hidden file, in {place}", hint, paths=paths)
            before = chunk[-_OVERLAP:]

    def _copy(self, transfer: _Transfer) -> None:
        tip = transfer.tip
        for id, file in transfer.lfs_files.items():
            lfs.write(tip.real.lfs_folder, id, lfs.read(file))
        if transfer.listed:
            asked = b"\n".join([*transfer.listed, b""])
            with tip.checkout.plumbing.stream("pack-objects", "--stdout", "-q", stdin=asked) as pack:
                tip.repositories.real.take_pack(pack, unpacks=len(transfer.listed) < _UNPACK_LIMIT)

    def _keep_in_submodule(self, transfer: _Transfer) -> None:
        """It gets a branch of the same name. Without a ref, `git gc` there would drop the commits."""
        tip, real = transfer.tip, transfer.tip.repositories.real
        loose = transfer.commits
        if tip.commit in loose:
            try:
                previous = self._present_tip(real)
                self._outcome(tip, previous)
                self._move(tip, previous)
                loose = {each for each in loose if not real.is_ancestor(each, tip.commit)}
            except Refused as error:
                self.left.append(f"a branch in {tip.state.path}, where {error.message}; see refs/overtrace")
        if loose:
            real.run("update-ref", "--stdin", stdin=lines(f"update refs/overtrace/{id} {id}" for id in loose))

    def _move(self, tip: Tip, previous: str | None) -> None:
        published = tip.checkout.load(_PUBLISHED)
        published[self.name] = [*published.pop(self.name, []), tip.commit]
        try:
            tip.checkout.save(_PUBLISHED, published)
            reason = ("-m", f"overtrace branch: {self.trace.name}", "--no-deref")
            tip.repositories.real.run("update-ref", *reason, self.ref, tip.commit, previous or "")
        except OvertraceError as error:
            locks = (tip.real.common_dir / f"{name}.lock" for name in (self.ref, "reftable/tables.list"))
            if lock := next(filter(Path.exists, locks), None):
                raise Refused(
                    f"git has locked the branch {self.name}", f"if no git command is running, delete {lock}"
                ) from error
            raise Refused(
                f"the branch {self.name} cannot be written: {error.message}", "try again"
            ) from error


def _default_name(trace: Trace, state: State, published: Mapping[str, list[str]]) -> str:
    own = state.head.removeprefix("refs/heads/")
    if own in published or not published:
        is_own = own in published or state.refs.get(state.head, ["", "real"])[1] == ""
        is_first = not state.first and state.head == state.start_head  # of a repository without commits
        return own if is_own and not is_first else branch_for_trace(trace.name)
    return list(published)[-1]


def _checked_out_at(real: Git, ref: str) -> str | None:
    """Also while it is being rebased or bisected, when HEAD is detached."""
    for entry in real.text("worktree", "list", "--porcelain").split("\n\n"):
        if f"branch {ref}" in entry.split("\n"):
            return entry.split("\n")[0].removeprefix("worktree ")
    common = real.work_tree / real.text("rev-parse", "--git-common-dir")
    for git_dir in (common, *common.glob("worktrees/*")):
        for name in ("rebase-merge/head-name", "rebase-apply/head-name", "BISECT_START"):
            named = os.fsdecode((git_dir / name).read_bytes().strip()) if (git_dir / name).is_file() else ""
            if named in (ref, ref.removeprefix("refs/heads/")):
                return f"{git_dir}, by a rebase or a bisection"
    return None


def _submodule_commits(git: Git, commits: list[str]) -> Iterator[tuple[str, str]]:
    options = ("--stdin", "-m", "--root", "--no-commit-id", "--ignore-submodules=none")
    for each in git.differences("diff-tree", *options, stdin=lines(commits)) if commits else ():
        if each.mode == GITLINK:
            yield os.fsdecode(each.path), each.id


def _commit_with(tip: Tip, id: str) -> str:
    """The oldest commit that has this object."""
    git, after = tip.checkout.plumbing, [f"^{tip.state.upstream}"] if tip.state.upstream else []
    commits = git.run("rev-list", "--reverse", tip.commit, *after)
    found = git.text("diff-tree", "--stdin", "-r", "-t", "-s", "--root", f"--find-object={id}", stdin=commits)
    return found.partition("\n")[0] or tip.commit
