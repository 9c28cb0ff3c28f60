"""One write to a worktree: checkpoint it, plan, write, and record."""

from __future__ import annotations

import stat
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from overtrace.store import units
from overtrace.store.content.trees import EMPTY, Entry, parents
from overtrace.store.diff.trees import changed_paths
from overtrace.store.errors import Refused
from overtrace.store.operations import Operation
from overtrace.worktree.git.repository import Worktree
from overtrace.worktree.policy.exposure import exposed_files
from overtrace.worktree.policy.retained import keep_capturing
from overtrace.worktree.policy.rules import Rules
from overtrace.worktree.write.journal import write
from overtrace.worktree.write.plan import Disk, Plan, plan_write, with_held

from .repo import Repo
from .snapshots import read_worktree, record, scan_lock
from .transitions import Outcome, decoded


class Prepared(NamedTuple):
    plan: Plan
    # The tree to record, which leaves uncaptured files out.
    tree: bytes
    result: Outcome


@contextmanager
def editing(repo: Repo, worktree: Worktree) -> Iterator[WorktreeEdit]:
    """Checkpoint a worktree, and keep other scans and writes out of it for the while."""
    if repo.confined_to is not None:
        raise Refused("a sandbox cannot change the worktree", "run this outside the sandbox")
    with scan_lock(repo.store, worktree), repo.store.pinned():
        yield WorktreeEdit(repo, worktree)


class WorktreeEdit:
    """Made by `editing`."""

    def __init__(self, repo: Repo, worktree: Worktree) -> None:
        self.store = repo.store
        self.worktree = worktree
        self.rules = Rules(worktree)
        self.scan = read_worktree(repo, self.rules)
        self.trace = record(repo, worktree, self.scan.tree, self.scan.nested, "edit")
        self.head = self.store.traces.head(self.trace)
        self.origin = self.store.checkpoints.origin(self.head)
        # The files that may be replaced or removed, because a checkpoint or a layer holds them.
        self.tree = self.scan.tree
        # The captured files that `commit` wrote, and that `git add` would skip.
        self.ignored: list[bytes] = []

    def located(self, operation: Operation) -> Operation:
        """The operation, with the worktree and the branch that it writes to."""
        return operation._replace(worktree=self.origin.worktree, branch=self.origin.branch)

    def include(self, files: Mapping[bytes, Entry]) -> None:
        """Count these stored files as part of the worktree, where the disk has exactly them."""
        self.tree = with_held(self.store, self.worktree, self.tree, files)

    def is_free(self, path: bytes) -> bool:
        """Whether nothing is at this path, nor a file or symlink above it."""
        disk = Disk(self.worktree)
        above = filter(None, map(disk.status, parents(path)))
        return not disk.status(path) and all(stat.S_ISDIR(each.st_mode) for each in above)

    def prepare(
        self, tree: bytes, uncaptured: Mapping[bytes, Entry | None] | None = None, earlier: bytes = EMPTY
    ) -> Prepared:
        """Plan the way to `tree`. `uncaptured` files are written or removed too, and stay out of history.

        `earlier` is the worktree's own state that this goes back to. What was captured then may be again.
        """
        trees = self.store.trees
        uncaptured = uncaptured or {}
        plan = plan_write(self.store, self.worktree, self.tree, trees.edit(tree, uncaptured))
        self._keep_hidden(plan.tree, earlier)
        result: Outcome = {
            "trace": self.trace.name,
            "id": self.head.id,
            "paths": decoded(changed_paths(trees, self.tree, plan.tree)),
            "left_behind": decoded(plan.left_behind),
        }
        return Prepared(plan, trees.graft(plan.tree, self.scan.tree, uncaptured.keys()), result)

    def commit(
        self,
        prepared: Prepared,
        cause: str,
        message: str,
        operation: Operation,
        also: Callable[[], None] | None = None,
    ) -> Outcome:
        """`also` runs in the same transaction, and writes the operation's other checkpoints."""
        checkpoints = self.store.checkpoints
        result = prepared.result.copy()

        def record_write() -> None:
            if also:
                also()
            new = units.append(self.store, self.trace, prepared.tree, cause, self.head.attached)
            checkpoints.set_message(new, message)
            checkpoints.set_origin(new, self.origin._replace(time=time.time_ns()))
            self.store.operations.add(new, operation)
            result["id"] = new.id

        if prepared.plan.steps or also or operation.undoes:
            self.store.objects.flush()
            write(self.store, self.worktree, prepared.plan.steps, record_write)
            changed = changed_paths(self.store.trees, self.scan.tree, prepared.tree)
            entries = ((path, self.store.trees.find(prepared.tree, path)) for path in changed)
            files = [path for path, entry in entries if entry and not entry.is_folder]
            added = {p for p in files if cause == "accept" and not self.store.trees.find(self.scan.tree, p)}
            self.ignored = keep_capturing(self.store, self.worktree, files, added)
        return result

    def _keep_hidden(self, tree: bytes, earlier: bytes) -> None:
        """The next scan, or `git add`, would take a hidden file that `tree` no longer ignores."""
        find = self.store.trees.find
        found = exposed_files(self.store, self.rules, self.scan, tree)
        staying = (path for path in found if find(tree, path) or not find(self.tree, path))
        if exposed := [path for path in staying if not find(earlier, path)]:
            raise Refused(
                "git would no longer ignore these hidden files, so nothing was written",
                "add them to .git/info/exclude, or move them away, and try again",
                paths=decoded(exposed),
            )
