"""A change as the lines that it adds and removes. Their order does not matter to a story."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from functools import lru_cache
from typing import NamedTuple

from overtrace.store.wording import printable
from overtrace.story.land.fingerprints import mark, telling_lines
from overtrace.worktree.secrets.patterns import is_secret_name

# Past these limits a file counts by its name and size alone.
LARGEST_TEXT = 1 << 20
MOST_FILES_READ = 300
MOST_BYTES_READ = 16 << 20
MOST_CHANGED_LINES = 30_000

_GENERATED = re.compile(r".*(?:[.-]lock(?:\.json|\.ya?ml)?|go\.sum|\.min\.(?:js|css)|\.map|\.snap)")
_PROSE = re.compile(r"(?i).*\.(?:mdx?|rst|adoc)|(?:.*/)?(?:readme|changelog|changes|notes|todo)(?:\.txt)?")


class FileChange(NamedTuple):
    added: list[str]
    removed: list[str]
    # The new version's lines, and its size. A file that is gone has neither.
    after: Sequence[str] = ()
    size: int = 0


class Version(NamedTuple):
    """One side of a file's change."""

    size: int
    read: Callable[[], bytes]


Diff = dict[str, FileChange]


def path_text(path: bytes) -> str:
    return printable(os.fsdecode(path))


def is_readable(path: str, size: int) -> bool:
    name = path.rpartition("/")[2]
    return size <= LARGEST_TEXT and not _GENERATED.fullmatch(name) and not is_secret_name(name.encode())


def is_prose(path: str) -> bool:
    return _PROSE.fullmatch(path) is not None


def line_counts(diff: Diff) -> tuple[int, int]:
    """Lines added and removed. Those that went from a deleted file to a new one were renamed with it."""
    changes = diff.values()
    deleted = Counter(line for each in changes if not each.after for line in each.removed)
    created = Counter(
        line for each in changes if not each.removed and each.added == list(each.after) for line in each.added
    )
    moved = (deleted & created).total()
    added, removed = sum(len(each.added) for each in changes), sum(len(each.removed) for each in changes)
    return added - moved, removed - moved


def worth_reading(sizes: Mapping[str, Sequence[int]]) -> list[str]:
    """Of files with these sizes before and after, those that fit the limits.

    Smallest first, since what somebody wrote is small beside what a program generated.
    """
    chosen: list[str] = []
    total = 0
    for path in sorted(sizes, key=lambda path: (sum(sizes[path]), path)):
        if all(is_readable(path, size) for size in sizes[path]):
            total += sum(sizes[path])
            if total > MOST_BYTES_READ or len(chosen) == MOST_FILES_READ:
                break
            chosen.append(path)
    return chosen


def build_diff(files: Iterable[tuple[str, Version | None, Version | None]]) -> Diff:
    versions = {path: (old, new) for path, old, new in files}
    diff = {path: FileChange([], [], (), new.size if new else 0) for path, (_, new) in versions.items()}
    changed = 0
    for path in worth_reading({path: [v.size for v in sides if v] for path, sides in versions.items()}):
        before, after = (_lines(side.read()) if side else [] for side in versions[path])
        change = compare(before, after)
        changed += len(change.added) + len(change.removed)
        if changed > MOST_CHANGED_LINES:
            break
        diff[path] = change._replace(size=diff[path].size)
    return diff


def lines_held(diff: Diff) -> int:
    """A measure of the memory that a diff takes, and of the time that it took."""
    return sum(1 + len(change.after) + len(change.removed) for change in diff.values())


def compare(before: Sequence[str], after: Sequence[str]) -> FileChange:
    old, new = Counter(before), Counter(after)
    differing = {line for line, _ in old.items() ^ new.items()}
    added = [line for line in filter(differing.__contains__, new) for _ in range(new[line] - old[line])]
    removed = [line for line in filter(differing.__contains__, old) for _ in range(old[line] - new[line])]
    return FileChange(added, removed, after)


def marks_of(diff: Diff) -> set[int]:
    """A line that only moved is no part of a change. A change with no lines is known by its files."""
    added = {line for change in diff.values() for line in change.added}
    removed = {line for change in diff.values() for line in change.removed}
    came, went = set(map(mark, added)), set(map(mark, removed))
    marks = (came - went) | {each | 1 for each in went - came}
    return marks or {mark(f"{path} {change.size}") for path, change in diff.items()}


def leaving_out(diff: Diff, marks: Set[int]) -> Diff:
    """The part of a change that these marks do not account for."""
    if marks and marks_of(diff) <= marks:
        return {}
    rest = {}
    for path, change in diff.items():
        added = [line for line in change.added if mark(line) not in marks]
        removed = [line for line in change.removed if mark(line, True) not in marks]
        if added or removed or not (change.added or change.removed):
            rest[path] = change._replace(added=added, removed=removed)
    return rest


@lru_cache(maxsize=4)  # what one edit left is what the next one starts from
def _lines(content: bytes) -> list[str]:
    return [] if b"\0" in content else telling_lines(content.decode("utf-8-sig", "replace"))
