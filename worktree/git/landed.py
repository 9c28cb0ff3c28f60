"""Notice that a change has reached git's main branch, however it was committed. Git is only read.

A squash or a rebase leaves no commit of the trace behind, and someone else may have edited the same files.
So this looks at content: whether the branch has gained the lines that the change adds, and lost those that
it removes.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from overtrace.store.diff.patches import git_mode
from overtrace.store.diff.trees import changes
from overtrace.store.merge import accepted
from overtrace.store.store import Store
from overtrace.store.traces import Trace
from overtrace.store.trees import Entry

from . import objects
from .repository import Worktree

# Review changes a little of most work on its way in.
ENOUGH = 0.8
# How far back to look on a branch.
MAX_COMMITS = 5000
# A larger file must match whole.
_LARGEST_TEXT = 4 << 20
_MAIN_NAMES = ("main", "master", "trunk")
# These filters keep what they clean under .git.
_WRITING_FILTERS = (b"lfs", b"annex", b"media", b"fat")
_ATTRIBUTES = ("filter", "ident", "working-tree-encoding")


class Landing(NamedTuple):
    # The commit of the branch's own line that completed the change, and its time in nanoseconds.
    commit: str
    time: int
    # Every such commit that brought a part of it, oldest first.
    commits: list[str]
    # How much of the change the branch then held, from `ENOUGH` to 1.
    share: float


class _Version(NamedTuple):
    """A file in a commit. Its mode is 0 where the commit removed it."""

    mode: int
    blob: str


def main_branches(worktree: Worktree) -> list[str]:
    """The remote's default branch and its local twin; else one with a usual name; else the current one."""
    listed = worktree.git(
        "for-each-ref",
        "--format=%(refname) %(symref)",
        *(f"refs/remotes/*/{name}" for name in ("HEAD", *_MAIN_NAMES)),
        "refs/heads",
    )
    refs = {name: target for name, _, target in (line.partition(" ") for line in _text(listed))}
    defaults = [
        target.split("/", 3)[-1] for name, target in refs.items() if name.endswith("/HEAD") and target
    ]
    for name in (*defaults, *_MAIN_NAMES):
        found = [ref for ref in refs if ref == f"refs/heads/{name}" or _is_remote(ref, name)]
        found += [target for target in refs.values() if _is_remote(target, name) and target not in found]
        if found:
            return found
    return ["HEAD"]


def last_commit_time(worktree: Worktree, before: int) -> int | None:
    """When the main branch last moved before that time, in nanoseconds."""
    until = f"--min-age={max(0, before // 10**9)}"
    found = worktree.git(
        "rev-list", "--timestamp", "-1", "--ignore-missing", until, *main_branches(worktree), "--"
    )
    return int(found.split()[0]) * 10**9 if found else None


def trace_landing(store: Store, worktree: Worktree, trace: Trace) -> Landing | None:
    work = accepted.work(store, trace)
    if work is None:
        return None
    base, head = work
    since = store.checkpoints.origin(base).commit or None
    return find_landing(store, worktree, base.tree, head.tree, since)


def find_landing(
    store: Store,
    worktree: Worktree,
    base: bytes,
    head: bytes,
    since: str | None = None,
    tips: Sequence[str] | None = None,
) -> Landing | None:
    """Where the change from tree `base` to tree `head` reached one of `tips`, after the commit `since`."""
    edits = {}
    for path, before, after in changes(store.trees, base, head):
        old, new = (entry if entry and not entry.is_folder else None for entry in (before, after))
        if _as_git_sees(old) != _as_git_sees(new):
            edits[path] = _Edit(store, worktree, path, old, new)
    if not edits or worktree.git_dir is None:
        return None
    _mark_filtered(worktree, edits)
    found = (_search(worktree, edits, tip, since) for tip in tips or main_branches(worktree))
    return max(filter(None, found), key=lambda each: (each.share, -each.time), default=None)


class _Edit:
    """The change to one file."""

    def __init__(
        self, store: Store, worktree: Worktree, path: bytes, old: Entry | None, new: Entry | None
    ) -> None:
        self.store = store
        self.worktree = worktree
        self.path = path
        self.old = old
        self.new = new
        self.is_filtered = False

    def share_in(self, version: _Version) -> float:
        """How much of this change a committed version holds."""
        old, new = self.old, self.new
        if new is None or not version.mode:
            return float(new is None and not version.mode)
        if old and (old.id, old.size) == (new.id, new.size):
            return float(version.mode == git_mode(new))
        if objects.is_blob(self.store, new, version.blob):
            return 1
        if self.is_filtered and version.blob == self._cleaned:
            return 1
        content = objects.read_blob(self.worktree, version.blob, _LARGEST_TEXT)
        if content is None:
            return 0
        if objects.is_lfs_pointer(content):
            return float(objects.points_at(content, self.store, new))
        return self._share_of_lines(content)

    def _share_of_lines(self, content: bytes) -> float:
        old, new = map(self._lines, (self.old, self.new))
        if old is None or new is None or b"\0" in content:
            return 0
        if content.splitlines() == new:
            return 1
        before, after, committed = Counter(old), Counter(new), Counter(content.splitlines())
        parts = [(after - before, committed - before), (before - after, before - committed)]
        return min(((want & got).total() / want.total() for want, got in parts if want), default=0)

    def _lines(self, entry: Entry | None) -> list[bytes] | None:
        if entry is None:
            return []
        return self.store.files.read(entry).splitlines() if entry.size <= _LARGEST_TEXT else None

    @cached_property
    def _cleaned(self) -> str:
        """The blob that `git add` would make of the new version."""
        if self.new is None or self.new.size > 16 * _LARGEST_TEXT:
            return ""
        content = self.store.files.read(self.new)
        named = self.worktree.git("hash-object", "--stdin", b"--path=" + self.path, stdin=content)
        return named.decode().strip()


def _search(worktree: Worktree, edits: dict[bytes, _Edit], tip: str, since: str | None) -> Landing | None:
    shares: dict[bytes, float] = {}
    total = best = 0.0
    commits: list[str] = []
    completed = None
    for commit, time, versions in _history(worktree, tip, since):
        touched = {path: edits[path].share_in(v) for path, v in versions.items() if path in edits}
        gained = sum(share - shares.get(path, 0) for path, share in touched.items())
        shares |= touched
        total += gained
        if gained > 0:
            commits.append(commit)
        if round(total, 6) > best:
            best, completed = round(total, 6), (commit, time, list(commits))
        if best == len(edits):
            break
    if completed is None:
        return None
    # Removing a file that git never had leaves nothing to commit.
    unseen = {path for path, edit in edits.items() if edit.new is None and path not in shares}
    if unseen:
        unseen -= set(worktree.git("ls-tree", "-r", "-z", "--name-only", tip).split(b"\0"))
    share = best / (len(edits) - len(unseen))
    return Landing(*completed, share) if share >= ENOUGH else None


def _history(worktree: Worktree, tip: str, since: str | None) -> list[tuple[str, int, dict[bytes, _Version]]]:
    """The commits of a branch's own line, oldest first, with the files that each changed."""
    listed = worktree.git(
        *("rev-list", "--first-parent", "--reverse", f"--max-count={MAX_COMMITS}", "--ignore-missing"),
        *("--end-of-options", tip, *([f"^{since}"] if since else []), "--"),
    )
    # Plumbing, so that none of the user's settings for `git log` changes the output.
    output = worktree.git(
        *("diff-tree", "--stdin", "-r", "-z", "--root", "--diff-merges=first-parent", "--format=%H %ct"),
        stdin=listed,
    )
    fields = iter(output.split(b"\0")[:-1])
    found: list[tuple[str, int, dict[bytes, _Version]]] = []
    for field in fields:
        words = field.decode().split()
        if words[0].startswith(":"):
            found[-1][2][next(fields)] = _Version(int(words[1], 8), words[3])
        else:
            found.append((words[0], int(words[1]) * 10**9, {}))
    return found


def _mark_filtered(worktree: Worktree, edits: dict[bytes, _Edit]) -> None:
    asked = b"".join(path + b"\0" for path in edits)
    fields = worktree.git("check-attr", "--stdin", "-z", *_ATTRIBUTES, stdin=asked).split(b"\0")
    values = list(zip(fields[0::3], fields[2::3], strict=False))
    writing = {path for path, value in values if value in _WRITING_FILTERS}
    for path, value in values:
        if value not in (b"unspecified", b"unset") and path not in writing:
            edits[path].is_filtered = True


def _as_git_sees(entry: Entry | None) -> tuple[int, int, bytes] | None:
    return (git_mode(entry), entry.size, entry.id) if entry else None


def _is_remote(ref: str, branch: str) -> bool:
    return ref.startswith("refs/remotes/") and ref.split("/", 3)[-1] == branch


def _text(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\n")[:-1]
