"""Turn what a trace has not committed into one commit, in each of its checkouts."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import cache, cached_property
from itertools import product
from typing import NamedTuple

from overtrace.ops.core.repo import Repo
from overtrace.overlayfs.gitdir.apply import set_index
from overtrace.overlayfs.gitdir.checkout import Checkout
from overtrace.overlayfs.gitdir.exchange import OPERATIONS, STOPPED_MERGE, exchange_locked
from overtrace.overlayfs.gitdir.reconcile import reconciling
from overtrace.overlayfs.gitdir.start import Real, real_checkout
from overtrace.store.checkpoints import Checkpoint
from overtrace.store.content.objects import object_id
from overtrace.store.content.trees import EMPTY, Entry, join, parents
from overtrace.store.diff import trees as tree_diff
from overtrace.store.diff.patches import git_mode
from overtrace.store.errors import Damaged, NotFound, OvertraceError, Refused
from overtrace.store.traces import Trace
from overtrace.system import log
from overtrace.system.nofollow import locked
from overtrace.worktree.git import trace_state
from overtrace.worktree.git.command import Git
from overtrace.worktree.git.commit_files import WorktreeFiles, subtree, uncommitted, write_tree
from overtrace.worktree.git.filters import Repositories
from overtrace.worktree.git.objects import GITLINK, GitFile, Listing, is_blob, list_commit
from overtrace.worktree.git.repository import Worktree
from overtrace.worktree.git.trace_state import OBJECTS, State, stored_objects
from overtrace.worktree.scan import Scan

# In a checkout's folder: the newest such commit, by a hash of what it was made from.
_LAST_MADE = "last-commit.json"


class Tip(NamedTuple):
    """The commit that holds all of one checkout's files."""

    checkout: Checkout
    real: Real
    # Before the commit.
    state: State
    commit: str

    @property
    def is_new(self) -> bool:
        return self.commit != self.state.commit

    @property
    def repositories(self) -> Repositories:
        return self.real.with_trace(self.checkout)


class Committer:
    """It writes only objects into the trace's git, until `advance`. Use it inside `Store.pinned`."""

    def __init__(
        self, repo: Repo, trace: Trace, scan: Callable[[], Scan], message: Callable[[], str]
    ) -> None:
        """`scan` gives the worktree as it is now, and is asked only if that is needed."""
        self.repo = repo
        self.store = store = repo.store
        self.trace = trace
        self.scan = cache(scan)
        self.message = cache(message)
        self.head = store.traces.head(trace)
        self.base = self._base_before_accepts()
        self.states = {
            path: stored
            for path, stored in trace_state.load(store, self.head.attached).items()
            if not self._is_only_in_trace(path)
        }
        if "" not in self.states:
            raise Damaged(
                f"git cannot read the repository inside {trace.name}", "restore an earlier checkpoint"
            )
        # Repositories with work that no commit can hold.
        self.left: list[str] = []
        # The files of each submodule that the trace has changed, and has no git state for.
        self.unopened: dict[str, bytes] = {}
        self._worktree_files = cache(self._read_worktree)

    def commit(self) -> dict[str, Tip]:
        """By path. Submodules come first, since their commits are part of the ones around them."""
        store, tips = self.store, dict[str, Tip]()
        for path, (state, _) in sorted(self.states.items(), reverse=True):
            is_edited = subtree(store, self.head.tree, path) != subtree(store, self.base.tree, path)
            if tip := self.tip(path):
                tips[path] = self._commit(tip, tips) if is_edited or state.tips or not path else tip
            elif is_edited:
                self.left.append(f"the changes in {path}, which is not checked out here")
        has_commits = self.count(tips[""]._replace(commit=tips[""].state.commit)) or any(
            self._has_moved(tip) for path, tip in tips.items() if path
        )
        if not tips[""].commit or (self.head.tree == self.base.tree and not has_commits):
            raise NotFound(f"{self.trace.name} holds no work", "there is nothing to put on a branch")
        return tips

    def count(self, tip: Tip) -> int:
        """The commits that the trace has made on the way to this one."""
        if not tip.commit:
            return 0
        own = {each.id for each in stored_objects(self.store, self.states[""].tree, OBJECTS)}
        users = {tip.state.first, tip.state.upstream, *(tip.checkout.start().known_commits - own)} - {""}
        return len(tip.checkout.plumbing.rev_list([tip.commit], users))

    def users_edits(self, tips: Mapping[str, Tip]) -> list[str]:
        """The files that were uncommitted in the base, and that the branch changes."""
        found: list[str] = []
        for path, tip in tips.items() if not self._is_base_a_checkout else ():
            git = tip.checkout.plumbing
            then = tip.state.upstream if path else self.store.checkpoints.origin(self.base).commit
            if then == tip.commit or (then and git.missing([then])):
                continue
            only = {each.path for each in git.differences("diff-tree", then or git.empty_tree(), tip.commit)}
            edits = uncommitted(
                *(self.store, tip.repositories, list_commit(git, then)),
                *(subtree(self.store, self.base.tree, path), self._worktree_files(path), only),
            )
            found += [os.path.join(path, os.fsdecode(each)) for each in edits]
        return sorted(found)

    def advance(self, tips: Mapping[str, Tip]) -> None:
        """Move the trace's own HEAD to each new commit, so that its next commits follow that."""
        if not any(tip.is_new for tip in tips.values()):
            return
        with reconciling(self.store, self.trace, self.repo.worktree_of(self.trace)) as reconciler:
            for tip in filter(lambda tip: tip.is_new, tips.values()):
                with locked(tip.checkout.folder):
                    exchange_locked(tip.checkout)
                    try:
                        self._advance(tip)
                    except OvertraceError as error:  # git in the trace is at work, or has committed since
                        log.warning("HEAD of %s stays: %s", self.trace.name, error.message)
                    exchange_locked(tip.checkout)
            reconciler.run()

    def _advance(self, tip: Tip) -> None:
        subject = self.message().strip().partition("\n")[0]
        if tip.checkout.plumbing.resolve() != tip.state.commit:
            raise Refused("it has moved")
        # In this order a kill leaves the work staged. In the other, the next commit would take it back.
        set_index(tip.checkout, tip.state.at(tip.commit))
        tip.checkout.plumbing.run(
            "update-ref", "-m", f"commit: {subject}", "HEAD", tip.commit, tip.state.commit
        )
        for name in STOPPED_MERGE:
            (tip.checkout.outside / name).unlink(missing_ok=True)

    def changes(self, tip: Tip, inner: Mapping[str, Tip]) -> Listing:
        """What one checkout has not committed. `inner` has the submodules."""
        if self._is_surely_committed(tip, inner):
            return {}
        path, listing = tip.state.path, list_commit(tip.checkout.plumbing, tip.state.commit)
        tree = subtree(self.store, self.head.tree, path)
        staged = [each.path for each in tip.state.staged if int(each.mode, 8) == GITLINK]
        for name in (*staged, *(os.fsdecode(name) for name, file in listing.items() if file.mode == GITLINK)):
            if (link := os.path.join(path, name)) not in self.states:
                files = subtree(self.store, self.head.tree, link)
                if files not in (EMPTY, subtree(self.store, self.base.tree, link)):
                    self.unopened[link] = files
        found = uncommitted(self.store, tip.repositories, listing, tree, self._worktree_files(path))
        found = {path: file for path, file in found.items() if file.mode or self._is_removed(tip, path)}
        return self._with_submodules(tip.state, listing, found, inner)

    @cached_property
    def _is_base_a_checkout(self) -> bool:
        """Whether the base is as `--from` made it, and so holds nobody's uncommitted work."""
        is_first = self.base.n == self.store.traces.first(self.trace).n
        is_own = not self.base.parent and not self.store.checkpoints.was_received(self.base)
        return is_first and is_own and bool(self.states[""].state.origin)

    def _is_surely_committed(self, tip: Tip, inner: Mapping[str, Tip]) -> bool:
        """Whether the files and the commits have changed alike since such a base. It reads no worktree."""
        store, state = self.store, tip.state
        if state.path or state.staged or not state.commit or not self._is_base_a_checkout:
            return False
        if any(map(self._has_moved, inner.values())):
            return False
        began = store.checkpoints.origin(self.base).commit
        found = tip.checkout.plumbing.differences(
            "diff-tree", "--ignore-submodules=none", began, state.commit
        )
        committed = {each.path: each for each in found}
        edited = {change.path for change in tree_diff.changes(store.trees, self.base.tree, self.head.tree)}

        def file_in(tree: bytes, path: bytes) -> Entry | None:
            entry = store.trees.find(tree, path)
            return entry if entry and not entry.is_folder else None

        def is_committed(path: bytes) -> bool:
            file, change = file_in(self.head.tree, path), committed.get(path)
            if not change:
                return not file and not file_in(self.base.tree, path)
            if not file:
                return not change.mode
            return git_mode(file) == change.mode and is_blob(store, file, change.id)

        return all(map(is_committed, edited | committed.keys()))

    def _is_only_in_trace(self, path: str) -> bool:
        """Such a submodule is for `new_submodules`."""
        checkout = Checkout.at(self.store.trace_folder(self.trace), os.fsencode(path))
        return (
            bool(checkout.module) and not Worktree.at(self.repo.worktree_of(self.trace).root / path).git_dir
        )

    def tip(self, path: str) -> Tip | None:
        """Where HEAD is now. None for a checkout that this machine lacks."""
        checkout = Checkout.at(self.store.trace_folder(self.trace), os.fsencode(path))
        real = real_checkout(self.repo.worktree_of(self.trace), self.store.folder / "pool", path)
        state = self.states[path].state
        return Tip(checkout, real, state, state.commit) if real and checkout.folder.exists() else None

    def _commit(self, tip: Tip, inner: Mapping[str, Tip]) -> Tip:
        state, git = tip.state, tip.checkout.plumbing
        self._require_at_rest(tip)
        pending = self.changes(tip, inner)
        if not pending and not state.merging:
            return tip
        options = [word for each in self._parents(git, state) for word in ("-p", each)]
        tree_id, text = write_tree(git, state.commit, pending), os.fsencode(self.message().strip() + "\n")
        identity = self._identity(tip)
        # After a kill, the same commit again: the branch may have it already.
        key = object_id(repr((tree_id, options, text, identity)).encode()).hex()
        if (made := tip.checkout.load(_LAST_MADE).get(key)) and not git.missing([made]):
            return tip._replace(commit=made)
        try:
            commit = git.with_environ(**identity).text("commit-tree", tree_id, *options, stdin=text)
        except OvertraceError as error:
            error.hint = "check `git config user.name` and `git config user.email`"
            raise
        tip.checkout.save(_LAST_MADE, {key: commit})
        return tip._replace(commit=commit)

    def _parents(self, git: Git, state: State) -> list[str]:
        """After `pull`, the files hold the user's newer commits, and the history should say so."""
        found = [state.commit, *state.merging] if state.commit else []
        pulled = "" if state.path else self.store.checkpoints.origin(self.base).commit
        if not found or pulled in ("", state.upstream, state.first) or git.missing([pulled]):
            return found
        if any(git.is_ancestor(pulled, each) for each in found):
            return found
        return [*(each for each in found if not git.is_ancestor(each, pulled)), pulled]

    def _identity(self, tip: Tip) -> dict[str, str]:
        """Who the user is in the real repository now, whatever the trace's git has been told."""
        settings = tip.real.worktree.config(r"^(user|author|committer)\.(name|email)$")
        found = {}
        for who, what in product(("author", "committer"), ("name", "email", "date")):
            variable = f"GIT_{who}_{what}".upper()
            value = settings.get(f"{who}.{what}".encode()) or settings.get(f"user.{what}".encode(), b"")
            found[variable] = self.repo.environ.get(variable) or os.fsdecode(value)
        return {variable: value for variable, value in found.items() if value}

    def _with_submodules(
        self, state: State, listing: Listing, changes: Listing, inner: Mapping[str, Tip]
    ) -> Listing:
        """A repository inside this one gives a commit, if it is a submodule, and never files."""
        staged = [each for each in state.staged if int(each.mode, 8) == GITLINK]
        links = {os.fsencode(each.path): GitFile(GITLINK, each.blob) for each in staged}
        repositories = set(links)
        for path, tip in inner.items():
            if self._holder(path) != state.path:
                continue
            name = os.fsencode(os.path.relpath(path, state.path or "."))
            repositories.add(name)
            is_submodule = name in links or (name in listing and listing[name].mode == GITLINK)
            if is_submodule and self._has_moved(tip) and name not in changes:
                links[name] = GitFile(GITLINK, tip.commit)
            elif not is_submodule and self._has_moved(tip):
                self.left.append(f"the changes in {path}, which is a repository but no submodule")
        inside = tuple(name + b"/" for name in repositories)
        outer = {path: file for path, file in changes.items() if not (file.mode and path.startswith(inside))}
        return outer | {path: file for path, file in links.items() if listing.get(path) != file}

    def _holder(self, path: str) -> str:
        """The nearest checkout around the one at this path."""
        return next(above for above in map(os.fsdecode, parents(os.fsencode(path))) if above in self.states)

    def _has_moved(self, tip: Tip) -> bool:
        return tip.commit != tip.state.first

    def _is_removed(self, tip: Tip, path: bytes) -> bool:
        """A committed file that no scan could read, or was redacted, is in no trace, yet not removed."""
        trees, whole = self.store.trees, join(tip.real.path, path)
        is_captured = trees.find(self.base.tree, whole) or trees.find(self.scan().tree, whole)
        return bool(is_captured) or not os.path.lexists(tip.real.root / os.fsdecode(path))

    def _require_at_rest(self, tip: Tip) -> None:
        sides = (tip.checkout.outside, tip.checkout.inside)
        unmerged = sorted(
            {os.path.join(tip.state.path, each.path) for each in tip.state.staged if each.stage}
        )
        if unmerged or any(os.path.lexists(side / name) for side in sides for name in OPERATIONS):
            raise Refused(
                f"git has stopped halfway through a rebase or a merge in {self.trace.name}",
                f"finish or abort it there: overtrace run {self.trace.name} -- git status",
                paths=unmerged,
            )

    def _read_worktree(self, path: str) -> WorktreeFiles:
        root = self.repo.worktree_of(self.trace).root / path
        return WorktreeFiles(self.store, Worktree.at(root), self.scan(), path)

    def _base_before_accepts(self) -> Checkpoint:
        checkpoints = self.store.checkpoints
        base = self.store.traces.base(self.trace)
        while base.step is None and base.parent:
            earlier = checkpoints.get(base.parent)
            if checkpoints.origin(earlier).time != checkpoints.origin(base).time:
                break
            base = earlier
        return base
