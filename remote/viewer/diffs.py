"""The difference between two checkpoints, as much of it as one page can show."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple

from overtrace.remote.viewer.syntax.highlighting import Highlighter, Line, mark_change, mark_invisible
from overtrace.store.checkpoints import Checkpoint
from overtrace.store.content.objects import object_id
from overtrace.store.diff.files import FileChange, file_changes
from overtrace.store.diff.hunks import Hunk, hunks, text_lines
from overtrace.store.diff.lines import Lines
from overtrace.store.reviews import version_of

from .files import MAX_TEXT, ROWS, image_type
from .review import Placed, Review
from .sizes import lines_of, size_of
from .visit import Pager, Visit

FILES = 100
# The bytes that one page compares. A file that does not fit gets a page to itself.
_COMPARED = 2 << 20
# So does one with more rows than this, so that a lock file cannot crowd out the rest.
_ROWS_AMONG_OTHERS = 600


class Row(NamedTuple):
    # A space, `-` or `+`.
    sign: str
    # Counted from 1, and 0 on the side that lacks the line.
    old: int
    new: int
    line: Line
    lacks_newline: bool

    @property
    def key(self) -> tuple[bool, int]:
        """Whether it is only on the old side, and its number."""
        return not self.new, self.new or self.old


class ShownHunk(NamedTuple):
    id: str
    header: str
    rows: list[Row]

    @property
    def groups(self) -> list[list[Row]]:
        """Runs of unchanged lines, and of changed ones. Side by side, each run starts level."""
        return [list(rows) for _, rows in groupby(self.rows, lambda row: row.sign == " ")]


@dataclass
class FileDiff:
    change: FileChange
    # Why no lines show: "binary", "image", "large", "folded", "seen", or "" if none changed.
    reason: str = ""
    added: int = 0
    removed: int = 0
    hunks: list[ShownHunk] = field(default_factory=list)
    # How many the whole file has.
    hunk_count: int = 0
    # Set if its rows take several pages.
    pager: Pager | None = None
    # By `Row.key`.
    comments: dict[tuple[bool, int], list[Placed]] = field(default_factory=dict)

    @property
    def id(self) -> str:
        return file_id(self.change)

    @property
    def version(self) -> str:
        return version_of(self.change.new)


def file_id(change: FileChange) -> str:
    """It outlasts updates of the page. A file that became an empty folder is two changes at one path."""
    return f"file-{object_id(change.path + b'/' * change.is_folder)[:6].hex()}"


class Diff:
    """The query may name a `path`, and say how many files to `skip` and at which `row` to start."""

    def __init__(self, visit: Visit, old: Checkpoint, new: Checkpoint, review: Review | None = None) -> None:
        self.old, self.new, self.review = old, new, review
        self.path = visit.path()
        self._visit, self._store = visit, visit.store
        self._highlighter = Highlighter()
        self._rows_left, self._bytes_left = ROWS, _COMPARED
        everything = file_changes(visit.store, old.tree, new.tree)
        changed = [each for each in everything if each.is_within([self.path])] if self.path else everything
        # A file that became a folder shares its path with what is now under it.
        changed = [each for each in changed if each.path == self.path and not each.is_folder] or changed
        self.size = size_of(visit.store, everything)
        self.seen = sum(map(review.is_seen, everything)) if review else 0
        self._is_alone = len(changed) == 1
        shown, self.pager = visit.portion(changed, FILES)
        # Where the whole change goes on, if only a path is shown.
        self.whole = visit.here(path="", row="", skip="")
        if self.path and everything and not changed[1:]:
            # Once the file is accepted or discarded, the review goes on from where it was.
            at = everything.index(changed[0]) if changed else bisect([c.path for c in everything], self.path)
            near = min(at, len(everything) - 1)
            page = visit.here(path="", row="", skip=near // FILES * FILES)
            self.whole = f"{page}#{file_id(everything[near])}"
            previous, following = (
                visit.here(path=everything[each].path, row="", skip="") if 0 <= each < len(everything) else ""
                for each in (at - 1, at + len(changed))
            )
            self.pager = Pager(previous, following, at + 1, at + len(changed), len(everything))
        elif visit.reading:
            shown = self._with_those_read(changed)
        self.files = [self._file(change) for change in shown]

    def _with_those_read(self, changed: list[FileChange]) -> list[FileChange]:
        """Files that come or go above must not push the ones in view onto another page."""
        in_view = {each.removesuffix(".folded") for each in self._visit.reading}
        read = [at for at, each in enumerate(changed) if file_id(each) in in_view]
        start, end = self.pager.first - 1, self.pager.last
        if read and not start <= read[0] <= read[-1] < end:
            start = read[0] if read[0] < start else max(read[-1] + 1 - FILES // 2, 0)
            self.pager = Pager.of(start, FILES, len(changed), lambda at: self._visit.here(skip=at))
        return changed[start : self.pager.last]

    def _file(self, change: FileChange) -> FileDiff:
        path, _, old, new = change
        file = FileDiff(change)
        if self.size.added is not None:
            file.added, file.removed = lines_of(self._store, change)
        sizes = [entry.size for entry in (old, new) if entry]
        may_fold = not self._is_alone and file.id not in self._visit.reading
        if self.review and self.review.is_seen(change):
            return replace(file, reason="seen")
        if change.is_folder or (old and new and (old.id, old.size) == (new.id, new.size)):
            return file
        if image_type(self._store, path, new or old):
            return replace(file, reason="image")
        if max(sizes) > MAX_TEXT:
            return replace(file, reason="large")
        if may_fold and sum(sizes) > self._bytes_left:
            return replace(file, reason="folded")
        self._bytes_left -= sum(sizes)
        before, after = text_lines(self._store.files, old), text_lines(self._store.files, new)
        if before is None or after is None:
            return replace(file, reason="binary")
        found = hunks(path, before, after)
        rows = sum(len(hunk.lines) for hunk in found)
        if may_fold and rows > min(self._rows_left, _ROWS_AMONG_OTHERS):
            return replace(file, reason="folded")
        self._rows_left -= rows
        start = min(self._visit.number("row") if self._is_alone else 0, max(rows - 1, 0) // ROWS * ROWS)
        file.hunk_count = len(found)
        if rows > ROWS:
            file.pager = Pager.of(start, ROWS, rows, lambda at: self._visit.here(path=path, skip="", row=at))
        for hunk in found:
            if -ROWS < start < len(hunk.lines):
                shown = list(self._rows(change, hunk, before, after, max(start, 0), start + ROWS))
                file.hunks.append(ShownHunk(hunk.id, hunk.header, _with_endings(_with_marks(shown))))
            start -= len(hunk.lines)
        if self.review:
            lines = {row.key for hunk in file.hunks for row in hunk.rows}
            file.comments = self.review.comments_on(change, (self.old.tree, self.new.tree), lines)
        return file

    def _rows(
        self, change: FileChange, hunk: Hunk, before: Lines, after: Lines, start: int, end: int
    ) -> Iterator[Row]:
        skipped, lines = hunk.lines[:start], hunk.lines[start:end]
        old = hunk.span.old_start + _without(b"+", skipped)
        new = hunk.span.new_start + _without(b"-", skipped)
        # Unchanged lines come from the new side, so the old one is lexed only as far as its last removal.
        last_removal = max((at + 1 for at, line in enumerate(lines) if line.startswith(b"-")), default=0)
        old_end = old + _without(b"+", lines[:last_removal])
        olds = dict(enumerate(self._highlighter.lines(change.old_path, before, old, old_end), old + 1))
        news = iter(self._highlighter.lines(change.path, after, new, new + _without(b"-", lines)))
        for raw in lines:
            sign = chr(raw[0])
            old, new = old + (sign != "+"), new + (sign != "-")
            line = olds[old] if sign == "-" else next(news)
            yield Row(sign, old * (sign != "+"), new * (sign != "-"), line, not raw.endswith(b"\n"))


def _without(sign: bytes, lines: Lines) -> int:
    return sum(not line.startswith(sign) for line in lines)


def _with_marks(rows: list[Row]) -> list[Row]:
    """Pair each run of removed lines with the added ones that follow it."""
    removed: list[int] = []
    for at, row in enumerate(rows):
        if row.sign == " ":
            removed.clear()
        elif row.sign == "-":
            removed.append(at)
        elif removed:
            partner = removed.pop(0)
            old, new = mark_change(rows[partner].line, row.line)
            rows[partner], rows[at] = rows[partner]._replace(line=old), row._replace(line=new)
    return rows


def _with_endings(rows: list[Row]) -> list[Row]:
    """Mark the carriage returns and byte order marks of lines that changed in nothing else."""
    removed = {row.line.visible: row.line.text for row in rows if row.sign == "-"}
    added = (row.line for row in rows if row.sign == "+")
    twins = {line.visible for line in added if removed.get(line.visible, line.text) != line.text}
    return [
        row._replace(line=mark_invisible(row.line)) if row.sign != " " and row.line.visible in twins else row
        for row in rows
    ]
