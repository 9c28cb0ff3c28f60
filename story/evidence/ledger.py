"""Add up a series of edits: what is left in the end, and what was written and taken out again."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from typing import NamedTuple

from overtrace.story.land.fingerprints import mark

from .diffs import MOST_CHANGED_LINES, Diff, FileChange

# Beyond this many, lines still count but are not remembered as attempts.
MOST_REMEMBERED = 60_000


class Removal(NamedTuple):
    time: float
    source: str
    fate: str = "reverted"


class Ledger:
    def __init__(self) -> None:
        # The mark of every line that was ever added or removed.
        self.touched: set[int] = set()
        self._net: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._last: Diff = {}
        self._lines_kept = 0
        # Lines that were written, in that order, and what removed each that is gone.
        self._written: dict[tuple[str, str], Removal | None] = {}
        # When each of them was first written, and how many lines were written at each such time.
        self._written_at: dict[tuple[str, str], float] = {}
        self._sizes: Counter[float] = Counter()

    def record(self, diff: Diff, step: Removal | None, is_authored: bool = True) -> None:
        """Lines that nobody wrote here, such as those that git checks out, are never an attempt.

        With no `step`, what goes has only been left on another branch.
        """
        for path, change in diff.items():
            net = self._net[path]
            net.update(change.added)
            net.subtract(change.removed)
            self._lines_kept += len(change.after) - len(self.last_lines(path))
            self._last[path] = change
            for line in change.removed:
                if (path, line) in self._written and net[line] <= 0:
                    self._written[path, line] = step
            for line in change.added:
                is_new = is_authored and net[line] > 0 and len(self._written) < MOST_REMEMBERED
                if is_new or (path, line) in self._written:
                    self._written[path, line] = None
                if is_new and step and (path, line) not in self._written_at:
                    self._written_at[path, line] = step.time
                    self._sizes[step.time] += 1
            if len(self.touched) < MOST_REMEMBERED:
                self.touched.update(map(mark, change.added), (mark(line, True) for line in change.removed))

    @property
    def is_full(self) -> bool:
        """Whether more lines were changed than one diff may hold, or more are kept than is wise."""
        return len(self.touched) > MOST_CHANGED_LINES or self._lines_kept > 10 * MOST_REMEMBERED

    def keep_only(self, paths: Container[str]) -> None:
        """Forget what was tried in other files."""
        self._written = {place: removal for place, removal in self._written.items() if place[0] in paths}

    def put_aside(self, marks: Container[int]) -> None:
        """These lines wait elsewhere, such as in a stash, and so were not given up."""
        self._written |= {place: None for place in self._written if mark(place[1]) in marks}

    def written_at(self, path: str, line: str) -> float:
        return self._written_at.get((path, line), 0.0)

    def lines_written_at(self, time: float) -> int:
        return self._sizes[time]

    def present(self, path: str) -> list[str]:
        """The lines that the edits have left in a file."""
        return list(self._net[path].elements()) if path in self._net else []

    def net(self) -> Diff:
        """A file with no lines to compare counts if it was touched at all."""
        diff = {}
        for path, net in self._net.items():
            added, removed = list(net.elements()), list((-net).elements())
            last = self._last[path]
            if added or removed or not net:
                diff[path] = FileChange(added, removed, last.after, last.size)
        return diff

    def last_lines(self, path: str) -> Sequence[str]:
        return self._last[path].after if path in self._last else []

    def dropped(self) -> dict[Removal, dict[str, list[str]]]:
        """The lines that each step took out for good, by file."""
        found: dict[Removal, dict[str, list[str]]] = {}
        for (path, line), removal in self._written.items():
            if removal:
                found.setdefault(removal, {}).setdefault(path, []).append(line)
        return dict(sorted(found.items()))
