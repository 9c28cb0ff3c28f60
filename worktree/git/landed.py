"""Notice that a change has reached git's main branch, however it was committed. Git is only read.

A squash or a rebase leaves no commit of the trace behind, and someone else may have edited the same files.
So this looks at content: whether the branch has gained the lines that the change adds, and lost those that
it removes.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from functools import cache, cached_property, partial
from itertools import groupby
from typing import NamedTuple

from overtrace.store.content.trees import Entry, is_within_any, join
from overtrace.store.diff.patches import git_mode
from overtrace.store.diff.trees import changes
from overtrace.store.merge import accepted
from overtrace.store.store import Store
from overtrace.store.traces import Trace

from . import lfs, objects
from .command import parse_differences, records
from .main_branch import main_branches
from .matching import ENOUGH, share_of_edit
from .repository import Worktree

# How far back to look on a branch.
MAX_COMMITS = 5000
# A larger file must match whole.
_LARGEST_TEXT = 4 << 20
# These filters keep what they clean under .git.
_WRITING_FILTERS = (b"lfs", b"annex", b"media", b"fat")
_ATTRIBUTES = ("filter", "ident", "working-tree-encoding")


class Landing(NamedTuple):
    # The commit of the branch's own line that completed the change, and its time in nanoseconds.
    commit: str
    time: int
    # Every such commit that brought a part of it, oldest first.
    commits: list[str]
    # How much of the change the branch then held, up to 1.
    share: float


class _Version(NamedTuple):
    """A file in a commit. Its mode is 0 where the commit removed it."""

    mode: int
    blob: str
    # The repository or the submodule that has the blob.
    checkout: Worktree


# Commits, each with its time and the files that it changed.
_History = list[tuple[str, int, dict[bytes, _Version]]]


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
    return find_landing(store, worktree, base.tree, head.tree, [store.checkpoints.origin(base).commit])


def find_landing(
    store: Store,
    worktree: Worktree,
    base: bytes,
    head: bytes,
    since: Sequence[str] = (),
    tips: Sequence[str] | None = None,
    least: float = ENOUGH,
    histories: Histories | None = None,
) -> Landing | None:
    """Where the change from tree `base` to tree `head` reached one of `tips`, after the commits `since`.

    `least` is how much of it must have. `histories` spares reading a branch again for each of many changes.
    """
    edits = {}
    for path, before, after in changes(store.trees, base, head):
        old, new = (entry if entry and not entry.is_folder else None for entry in (before, after))
        if _as_git_sees(old) != _as_git_sees(new):
            edits[path] = _Edit(store, worktree, path, old, new)
    if not edits or worktree.git_dir is None:
        return None
    histories, found = histories or Histories(worktree), []
    for tip in tips or set(main_branches(worktree).values()):
        history = histories.of(tip, frozenset(filter(None, since)))
        if _may_hold(history, edits, least):
            _mark_filtered(worktree, edits)
            found.append(_search(worktree, edits, tip, history))
    best = max(filter(None, found), key=lambda each: (each.share, -each.time), default=None)
    return best if best and best.share >= least else None


class Histories:
    def __init__(self, worktree: Worktree) -> None:
        self.of = cache(partial(_history, worktree))


def _may_hold(history: _History, edits: dict[bytes, _Edit], least: float) -> bool:
    """By the paths alone, which rules out most changes without reading a file."""
    touched = {path for _, _, versions in history for path in versions}
    possible = [e.new is None or is_within_any(path, touched) for path, e in edits.items()]
    return bool(history) and sum(possible) >= least * len(edits)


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
        content = objects.read_blob(version.checkout, version.blob, _LARGEST_TEXT)
        if content is None:
            return 0
        if pointed := lfs.pointed_to(content):
            return float(pointed == lfs.identify(self.store.files.chunks(new)))
        return self._share_of_lines(content)

    def _share_of_lines(self, content: bytes) -> float:
        old, new = map(self._lines, (self.old, self.new))
        if old is None or new is None or b"\0" in content:
            return 0
        committed = _split(content)
        return 1 if committed == new else share_of_edit(old, new, committed)

    def _lines(self, entry: Entry | None) -> list[str] | None:
        if entry is None:
            return []
        return _split(self.store.files.read(entry)) if entry.size <= _LARGEST_TEXT else None

    @cached_property
    def _cleaned(self) -> str:
        """The blob that `git add` would make of the new version."""
        if self.new is None or self.new.size > 16 * _LARGEST_TEXT:
            return ""
        content = self.store.files.read(self.new)
        named = self.worktree.git("hash-object", "--stdin", b"--path=" + self.path, stdin=content)
        return named.decode().strip()


def _search(worktree: Worktree, edits: dict[bytes, _Edit], tip: str, history: _History) -> Landing | None:
    shares: dict[bytes, float] = {}
    total = best = 0.0
    commits: list[str] = []
    completed = None
    for commit, time, versions in history:
        versions = dict(_through_submodules(versions, edits))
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
        unseen -= objects.list_commit(worktree.reader, tip).keys()
    share = best / (len(edits) - len(unseen))
    return Landing(*completed, share)


def _through_submodules(
    versions: dict[bytes, _Version], edits: dict[bytes, _Edit]
) -> Iterator[tuple[bytes, _Version]]:
    """A submodule's commit stands for all the edited files inside it."""
    for path, version in versions.items():
        if version.mode != objects.GITLINK:
            yield path, version
        elif inside := [each for each in edits if each.startswith(path + b"/")]:
            checkout = Worktree.at(edits[inside[0]].worktree.root / os.fsdecode(path))
            if objects.exists(checkout, version.blob):
                files = dict.fromkeys(inside, _Version(0, "", checkout))
                for name, file in objects.list_commit(checkout.reader, version.blob).items():
                    files[join(path, name)] = _Version(*file, checkout)
                yield from _through_submodules(files, edits)


def _history(worktree: Worktree, tip: str, since: frozenset[str]) -> _History:
    """The commits of a branch's own line, oldest first, with the files that each changed."""
    listed = worktree.git(
        *("rev-list", "--first-parent", "--reverse", f"--max-count={MAX_COMMITS}", "--ignore-missing"),
        *("--end-of-options", tip, *(f"^{commit}" for commit in since), "--"),
    )
    # Plumbing, so that none of the user's settings for `git log` changes the output.
    output = worktree.git(
        *("diff-tree", "--ignore-submodules=none", "--stdin", "-r", "-z", "--root"),
        *("--diff-merges=first-parent", "--format=%H %ct"),
        stdin=listed,
    )
    found: _History = []
    for line, files in groupby(parse_differences(output), lambda each: each.commit):
        id, time = line.split()
        found.append((id, int(time) * 10**9, {f.path: _Version(f.mode, f.id, worktree) for f in files}))
    return found


def _mark_filtered(worktree: Worktree, edits: dict[bytes, _Edit]) -> None:
    fields = worktree.git("check-attr", "--stdin", "-z", *_ATTRIBUTES, stdin=records(edits)).split(b"\0")
    values = list(zip(fields[0::3], fields[2::3], strict=False))
    writing = {path for path, value in values if value in _WRITING_FILTERS}
    for path, value in values:
        if value not in (b"unspecified", b"unset") and path not in writing:
            edits[path].is_filtered = True


def _as_git_sees(entry: Entry | None) -> tuple[int, int, bytes] | None:
    return (git_mode(entry), entry.size, entry.id) if entry else None


def _split(content: bytes) -> list[str]:
    """Any bytes, as text that keeps them apart."""
    return [line.decode(errors="backslashreplace") for line in content.splitlines()]
