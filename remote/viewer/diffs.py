"""The difference between two checkpoints, as much of it as one page can show."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from overtrace.store.checkpoints import Checkpoint
from overtrace.store.diff.files import FileChange, file_changes
from overtrace.store.diff.hunks import Hunk, hunks, text_lines
from overtrace.store.diff.lines import Lines

from .files import MAX_TEXT, ROWS, image_type
from .highlighting import Highlighter, Line, mark_change, mark_invisible
from .visit import Visit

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


class ShownHunk(NamedTuple):
    id: str
    header: str
    rows: list[Row]


@dataclass
class FileDiff:
    change: FileChange
    # Why no lines show: "binary", "image", "large", "folded", or "" if none changed.
    reason: str = ""
    added: int = 0
    removed: int = 0
    hunks: list[ShownHunk] = field(default_factory=list)
    # The row at which the next page starts, or 0.
    next_row: int = 0


class Diff:
    """The query may name a `path`, and say how many files to `skip` and at which `row` to start."""

    def __init__(self, visit: Visit, old: Checkpoint, new: Checkpoint) -> None:
        self.old, self.new = old, new
        self.path, self.skip, self.row = visit.path(), visit.number("skip"), visit.number("row")
        self._store = visit.store
        self._highlighter = Highlighter()
        self._rows_left, self._bytes_left = ROWS, _COMPARED
        changed = file_changes(visit.store, old.tree, new.tree, [self.path] if self.path else ())
        # A file that became a folder shares its path with what is now under it.
        changed = [each for each in changed if each.path == self.path and not each.is_folder] or changed
        self.total = len(changed)
        self.next_skip = self.skip + FILES if self.skip + FILES < self.total else 0
        self.files = [self._file(change) for change in changed[self.skip : self.skip + FILES]]
        self.added = sum(file.added for file in self.files)
        self.removed = sum(file.removed for file in self.files)
        self.is_counted = len(self.files) == self.total and all(
            file.added or file.removed for file in self.files if file.reason in ("folded", "large")
        )

    def _file(self, change: FileChange) -> FileDiff:
        path, _, old, new = change
        if change.is_folder or (old and new and (old.id, old.size) == (new.id, new.size)):
            return FileDiff(change)
        if image_type(self._store, path, new or old):
            return FileDiff(change, "image")
        sizes = [entry.size for entry in (old, new) if entry]
        if max(sizes) > MAX_TEXT:
            return FileDiff(change, "large")
        is_alone = self.total == 1
        if not is_alone and sum(sizes) > self._bytes_left:
            return FileDiff(change, "folded")
        self._bytes_left -= sum(sizes)
        before, after = text_lines(self._store.files, old), text_lines(self._store.files, new)
        if before is None or after is None:
            return FileDiff(change, "binary")
        found = hunks(path, before, after)
        added, removed = (sum(hunk.tally(sign) for hunk in found) for sign in (b"+", b"-"))
        file = FileDiff(change, "", added, removed)
        rows = sum(len(hunk.lines) for hunk in found)
        if not is_alone and rows > min(self._rows_left, _ROWS_AMONG_OTHERS):
            file.reason = "folded"
            return file
        self._rows_left -= rows
        start = self.row if is_alone else 0
        file.next_row = start + ROWS if start + ROWS < rows else 0
        for hunk in found:
            if -ROWS < start < len(hunk.lines):
                shown = list(self._rows(change, hunk, before, after, max(start, 0), start + ROWS))
                file.hunks.append(ShownHunk(hunk.id, hunk.header, _with_endings(_with_marks(shown))))
            start -= len(hunk.lines)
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
