"""Read commits and their changes from git, with plumbing that no user setting alters."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from overtrace.store.diff.patches import blob_id
from overtrace.store.errors import NotFound, Usage
from overtrace.worktree.git import objects
from overtrace.worktree.git.command import parse_differences
from overtrace.worktree.git.repository import Worktree
from overtrace.worktree.secrets.patterns import is_secret_name

from .diffs import MOST_FILES_READ, Diff, Version, build_diff, lines_held, path_text, worth_reading

_MOST_STASHES = 5
MOST_COMMITS = 500
LIST_COMMITS = ("rev-list", "--no-commit-header", "--encoding=UTF-8", "--format=%x00%H %at %ct %P%x00%B")

# The modes of an absent file and of a submodule.
_NO_FILE = (0, 0o160000)
_LARGEST_COMPARED = 16 << 20
_MOST_LINES_CACHED = 300_000


class Commit(NamedTuple):
    id: str
    authored: int
    time: int
    parents: list[str]
    message: str

    @property
    def parent(self) -> str | None:
        return self.parents[0] if self.parents else None


class Span(NamedTuple):
    """Commits that landed as one, oldest first, and what they changed together."""

    commits: list[Commit]
    base: str | None
    diff: Diff

    @property
    def tip(self) -> Commit:
        return self.commits[-1]


class _Raw(NamedTuple):
    path: bytes
    # Blob ids. None where there is no file, and "" for a file in the worktree.
    old: str | None
    new: str | None


def parse_commits(listing: bytes) -> list[Commit]:
    """The output of `LIST_COMMITS`, oldest first."""
    fields = listing.decode(errors="replace").split("\0")[1:]
    commits = []
    for head, message in zip(fields[::2], fields[1::2], strict=True):
        id, authored, time, *parents = head.split()
        commits.append(Commit(id, int(authored), int(time), parents, message.strip()))
    return commits[::-1]


class History:
    def __init__(self, worktree: Worktree) -> None:
        self.worktree = worktree
        self._git = worktree.git
        self._diffs: dict[tuple[str | None, str], Diff] = {}

    def commits(self, *arguments: str, paths: Iterable[str] = ()) -> list[Commit]:
        """A commit that has been pruned, or that this clone never had, is passed over."""
        listed = ("--topo-order", "--ignore-missing", *arguments, "--", *_literal(paths))
        return parse_commits(self._git(*LIST_COMMITS, *listed))

    def commit(self, id: str) -> Commit | None:
        return next(iter(self.commits("-1", id)), None)

    def is_ancestor(self, older: str, newer: str) -> bool:
        return self.worktree.merge_base(older, newer) == older

    def reflog(self, ref: str, most: int = MOST_COMMITS) -> list[list[str]]:
        """Where a ref has lately pointed: each commit's id, followed by those of its parents."""
        walk = ("rev-list", "--walk-reflogs", "--parents", "--ignore-missing", f"--max-count={most}")
        return [line.split() for line in self._git(*walk, ref, "--").decode().splitlines()]

    def span(self, revision: str) -> Span:
        """A commit, a merge with the commits that it brought, or `A..B`."""
        start, dots, end = re.sub(r"\.{3}", "..", revision, count=1).partition("..")
        worktree, tip = self.worktree, self._required(end if dots else start)
        base = worktree.merge_base(self._required(start), tip) if dots else worktree.commit(f"{tip}^")
        commits = self.commits(f"--max-count={MOST_COMMITS + 1}", tip, *([f"^{base}"] if base else []))
        if not commits:
            raise Usage(f"{revision} holds no commits", "name the older commit first, as in main..feature")
        if len(commits) > MOST_COMMITS:
            raise Usage(
                f"{revision} holds more than {MOST_COMMITS} commits", "land one piece of work at a time"
            )
        return Span(commits, base, self.diff(base, tip))

    def diff(self, base: str | None, tip: str) -> Diff:
        if (base, tip) not in self._diffs:
            if sum(map(lines_held, self._diffs.values())) > _MOST_LINES_CACHED:
                self._diffs.clear()
            self._diffs[base, tip] = self._read(self._changed(base, tip))
        return self._diffs[base, tip]

    def changed_paths(self, commit: Commit) -> set[str]:
        return {path_text(each.path) for each in self._changed(commit.parent, commit.id)}

    def uncommitted(self, base: str | None) -> Diff:
        """From a commit to the files in the worktree, the untracked ones too."""
        tracked = self._git("diff-index", "-z", "--raw", "--no-renames", base, "--") if base else b""
        others = ["--others", "--exclude-standard"] + ([] if base else ["--cached"])
        new = self._git("ls-files", "-z", *others).split(b"\0")[:-1]
        untracked = [_Raw(path, None, "") for path in new if not is_secret_name(os.path.basename(path))]
        # The index only says which files may differ, and after a copy of the repository that is all of them.
        suspects = (each._replace(new=None if each.new is None else "") for each in _parse_raw(tracked))
        edited = [each for each in suspects if not _holds(self._file(each.path), each.old)]
        diff = self._read([*edited, *untracked])
        # A text whose lines are all the same differs only in how git stores them.
        old = {path_text(each.path) for each in edited if each.old}
        return {p: c for p, c in diff.items() if c.added or c.removed or not (c.after and p in old)}

    def stashed(self) -> Diff:
        """What the newest stashes hold, their untracked files too."""
        diff: Diff = {}
        for stash, base, *others in self.reflog("refs/stash", _MOST_STASHES):
            parts = [self.diff(base, stash), *(self.diff(None, untracked) for untracked in others[1:])]
            for path, change in (each for part in parts for each in part.items()):
                newer = diff[path].added if path in diff else []
                diff[path] = change._replace(added=change.added + newer)
        return diff

    def _file(self, path: bytes) -> Path:
        return self.worktree.root / os.fsdecode(path)

    def _required(self, revision: str) -> str:
        found = self.worktree.commit(revision or "HEAD")
        if found is None:
            raise NotFound(
                f"git has no commit {revision or 'HEAD'}", "commit the work first, or see `git log`"
            )
        return found

    def _changed(self, base: str | None, tip: str) -> list[_Raw]:
        sides = [base, tip] if base else ["--root", "--no-commit-id", tip]
        return list(_parse_raw(self._git("diff-tree", "-r", "-z", "--raw", "--no-renames", *sides, "--")))

    def _read(self, files: Sequence[_Raw]) -> Diff:
        sizes = blob_sizes(self.worktree, {blob for each in files for blob in each[1:] if blob})
        contents: dict[str, bytes] = {}

        def version(path: bytes, blob: str | None) -> Version | None:
            if blob == "":
                return _on_disk(self._file(path))
            return Version(sizes.get(blob, 0), lambda: contents.get(blob, b"")) if blob else None

        versions = [(path_text(path), version(path, old), version(path, new)) for path, old, new in files]
        read = set(worth_reading({path: [v.size for v in sides if v] for path, *sides in versions}))
        wanted = {blob for each in files if path_text(each.path) in read for blob in each[1:] if blob}
        contents.update(objects.read(self.worktree, wanted))
        return build_diff(versions)


def blob_sizes(worktree: Worktree, blobs: Iterable[str]) -> dict[str, int]:
    """Those that a partial clone lacks are left out."""
    return {
        name: each.size for name, each in objects.describe(worktree, blobs).items() if each.kind == "blob"
    }


def _parse_raw(listing: bytes) -> Iterator[_Raw]:
    for each in parse_differences(listing):
        old = None if each.old_mode in _NO_FILE else each.old_id
        yield _Raw(each.path, old, None if each.mode in _NO_FILE else each.id)


def _on_disk(file: Path) -> Version | None:
    """A symlink is not followed, since it may lead to a hidden file."""
    try:
        status = file.lstat()
    except OSError:
        return None
    if stat.S_ISLNK(status.st_mode):
        return Version(status.st_size, lambda: os.fsencode(file.readlink()))
    is_plain = stat.S_ISREG(status.st_mode) and os.access(file, os.R_OK)
    return Version(status.st_size, file.read_bytes if is_plain else bytes)


def _holds(file: Path, blob: str | None) -> bool:
    version = _on_disk(file)
    if blob is None or version is None or version.size > _LARGEST_COMPARED:
        return False
    return blob_id(objects.hash_name(blob), version.size, [version.read()]) == blob


def _literal(paths: Iterable[str]) -> list[str]:
    return [f":(top,literal){path}" for path in list(paths)[:MOST_FILES_READ]]
