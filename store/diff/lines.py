"""Which lines differ between two texts.

Myers' algorithm finds a shortest edit. Where that would take too long, lines that occur once on each side
split the work, and past a fixed budget the rest counts as replaced. The result is always a correct edit.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from io import BytesIO
from typing import NamedTuple

# One search gives up at twice this many differences. Its cost grows with the square.
_MAX_DISTANCE = 256
# Steps of search for one pair of texts: about a second, plus some for each line.
_BUDGET = 2_000_000
_BUDGET_PER_LINE = 10

Lines = Sequence[bytes]


class Edit(NamedTuple):
    """`old[old_start:old_end]` becomes `new[new_start:new_end]`."""

    old_start: int
    old_end: int
    new_start: int
    new_end: int


def split_lines(text: bytes) -> list[bytes]:
    """Lines keep their endings. As in git, only a line feed ends one."""
    return BytesIO(text).readlines()


def diff_lines(old: Lines, new: Lines) -> list[Edit]:
    """The edits in order, with at least one unchanged line between neighbours."""
    middle = trim(old, new, Edit(0, len(old), 0, len(new)))
    old_changed = _flags(len(old), middle.old_start, middle.old_end)
    new_changed = _flags(len(new), middle.new_start, middle.new_end)
    # A line that the other side lacks cannot match, and most changed lines are of that kind.
    shared = set(old).intersection(new) if middle.old_start < middle.old_end else ()
    old_kept = [at for at in range(middle.old_start, middle.old_end) if old[at] in shared]
    new_kept = [at for at in range(middle.new_start, middle.new_end) if new[at] in shared]
    for x, y in _Matcher([old[at] for at in old_kept], [new[at] for at in new_kept]).matches():
        old_changed[old_kept[x]] = new_changed[new_kept[y]] = 0
    _slide(old, old_changed, new_changed)
    _slide(new, new_changed, old_changed)
    return _edits(old_changed, new_changed)


def _flags(size: int, start: int, end: int) -> bytearray:
    """A 1 for each changed line. One more 0 at the end closes the last run, and also serves as item -1."""
    return bytearray(start) + b"\1" * (end - start) + bytes(size - end + 1)


def trim(old: Lines, new: Lines, box: Edit) -> Edit:
    """The box without the lines that both sides begin or end with."""
    left, right, top, bottom = box
    while left < right and top < bottom and old[left] == new[top]:
        left, top = left + 1, top + 1
    while left < right and top < bottom and old[right - 1] == new[bottom - 1]:
        right, bottom = right - 1, bottom - 1
    return Edit(left, right, top, bottom)


class _Matcher:
    """Works on boxes of the edit graph: x counts old lines, and y new ones."""

    def __init__(self, old: Lines, new: Lines) -> None:
        self.old, self.new = old, new
        self.budget = _BUDGET + _BUDGET_PER_LINE * (len(old) + len(new))

    def matches(self) -> list[tuple[int, int]]:
        found: list[tuple[int, int]] = []
        boxes = [Edit(0, len(self.old), 0, len(self.new))]
        while boxes:
            outer = boxes.pop()
            left, right, top, bottom = box = trim(self.old, self.new, outer)
            found += zip(range(outer.old_start, left), range(outer.new_start, top), strict=True)
            found += zip(range(right, outer.old_end), range(bottom, outer.new_end), strict=True)
            if left < right and top < bottom and self.budget > 0:
                middle, is_best = self._search(box)
                for x, y in [*(() if is_best else self._anchors(box))] or [middle]:
                    boxes.append(Edit(left, x, top, y))
                    left, top = x, y
                boxes.append(Edit(left, right, top, bottom))
        return found

    def _search(self, box: Edit) -> tuple[tuple[int, int], bool]:
        """Search from both corners. Returns where they meet, or else the furthest point that was reached."""
        old, new = self.old, self.new
        left, right, top, bottom = box
        lowest, highest = left - bottom, right - top
        # For each diagonal x - y, the furthest x so far.
        ahead, back = {left - top: left}, {right - bottom: right}
        for _ in range(_MAX_DISTANCE):
            last, ahead = ahead, {}
            for diagonal in _next_diagonals(last, lowest, highest):
                start = x = max(last.get(diagonal - 1, -2) + 1, last.get(diagonal + 1, -1))
                while x < right and x - diagonal < bottom and old[x] == new[x - diagonal]:
                    x += 1
                self.budget -= x - start + 1
                ahead[diagonal] = x
                if diagonal in back and back[diagonal] <= x:
                    return (x, x - diagonal), True
            last, back = back, {}
            for diagonal in _next_diagonals(last, lowest, highest):
                start = x = min(last.get(diagonal - 1, right + 1), last.get(diagonal + 1, right + 2) - 1)
                while x > left and x - diagonal > top and old[x - 1] == new[x - diagonal - 1]:
                    x -= 1
                self.budget -= start - x + 1
                back[diagonal] = x
                if diagonal in ahead and x <= ahead[diagonal]:
                    return (x, x - diagonal), True
            if self.budget <= 0:
                break
        return max(((min(x, right), min(x - d, bottom)) for d, x in ahead.items()), key=sum), False

    def _anchors(self, box: Edit) -> list[tuple[int, int]]:
        """The longest chain of lines that occur once on each side, in the same order."""
        old, new = self.old[box.old_start : box.old_end], self.new[box.new_start : box.new_end]
        self.budget -= (len(old) + len(new)) // 4
        in_old, in_new = Counter(old), Counter(new)
        places = {line: x for x, line in enumerate(old, box.old_start) if in_old[line] == in_new[line] == 1}
        ends: list[int] = []
        links: dict[int, tuple[int, int]] = {}
        for y, line in enumerate(new, box.new_start):
            if (x := places.get(line, -1)) >= 0:
                length = bisect_left(ends, x)
                ends[length : length + 1] = [x]
                links[x] = y, ends[length - 1] if length else -1
        chain = []
        x = ends[-1] if ends else -1
        while x >= 0:
            y, earlier = links[x]
            chain.append((x, y))
            x = earlier
        return chain[::-1]


def _next_diagonals(last: dict[int, int], lowest: int, highest: int) -> range:
    high, low = next(iter(last)), next(reversed(last))
    return range(high + 1 if high < highest else high - 1, low - 2 if low > lowest else low, -2)


def _slide(lines: Lines, changed: bytearray, other: bytearray) -> None:
    """Among repeated lines, a run of changes could sit in several places. Give it one.

    It joins its neighbours where it can, then faces a change on the other side, or else goes last. Two
    sides that made the same edit then report it alike, which a merge depends on.
    """
    faced = set(_run_places(other))
    end = unchanged = 0
    while (start := changed.find(1, end)) >= 0:
        unchanged += start - end
        end, size = changed.find(0, start), 0
        while size != end - start:
            size = end - start
            while start and lines[start - 1] == lines[end - 1]:
                changed[start - 1], changed[end - 1] = 1, 0
                start, end, unchanged = changed.rfind(0, 0, start) + 1, end - 1, unchanged - 1
            facing = end if unchanged in faced else None
            while end < len(lines) and lines[start] == lines[end]:
                changed[start], changed[end] = 0, 1
                start, end, unchanged = start + 1, changed.find(0, end), unchanged + 1
                facing = end if unchanged in faced else facing
        if facing is not None and facing < end:
            changed[start:end] = bytes(size)
            changed[facing - size : facing] = b"\1" * size
            unchanged, end = unchanged - (end - facing), facing


def _run_places(changed: bytearray) -> dict[int, int]:
    """The length of each run of changes, by the number of unchanged lines before it."""
    runs = {}
    end = unchanged = 0
    while (start := changed.find(1, end)) >= 0:
        unchanged += start - end
        end = changed.find(0, start)
        runs[unchanged] = end - start
    return runs


def _edits(old_changed: bytearray, new_changed: bytearray) -> list[Edit]:
    removed, added = _run_places(old_changed), _run_places(new_changed)
    edits = []
    gone = come = 0
    for place in sorted(removed.keys() | added.keys()):
        old_start, new_start = place + gone, place + come
        gone, come = gone + removed.get(place, 0), come + added.get(place, 0)
        edits.append(Edit(old_start, place + gone, new_start, place + come))
    return edits
