"""Tell from transcripts when the code became what landed.

People, formatters and generators change files too, and no transcript shows when. So a test run is known to
have seen the final code only if each changed line is in an edit that came before it.
"""

from __future__ import annotations

import math
import re
from itertools import islice

from .diffs import Diff, is_prose

_MOST_SEARCHED = 200


class FinalCode:
    def __init__(self, diff: Diff) -> None:
        self._diff = {path: change for path, change in diff.items() if not is_prose(path)}
        # By file and side, the lines that no edit has shown yet.
        self._unseen: dict[tuple[str, bool], set[str]] = {}
        for path, change in self._diff.items():
            added, removed = set(map(_bare, change.added)), set(map(_bare, change.removed))
            self._unseen[path, True], self._unseen[path, False] = added - removed, removed - added
        self._last_change = 0.0

    @property
    def since(self) -> float:
        return math.inf if any(self._unseen.values()) else self._last_change

    def edited(self, time: float, path: str, text: str, before: str | None) -> None:
        """`before` is None if the whole file was replaced or deleted."""
        for is_added, side in ((True, text), (False, before)):
            if unseen := self._unseen.get((path, is_added)):
                left = set() if side is None else _not_in(unseen, side)
                self._unseen[path, is_added] = left
                if len(left) < len(unseen):
                    self.changed(time)

    def changed(self, time: float) -> None:
        self._last_change = max(self._last_change, time)


def _not_in(lines: set[str], text: str) -> set[str]:
    """An edit may begin or end inside a line, and a formatter may have wrapped it."""
    written = [_bare(line) for line in text.strip().split("\n")]
    whole, ends = "".join(written), {each for each in (written[0], written[-1]) if len(each) > 3}
    rest = lines.difference(written)
    searched = islice(sorted(rest), _MOST_SEARCHED)
    return rest - {line for line in searched if line in whole or any(end in line for end in ends)}


def _bare(line: str) -> str:
    return re.sub(r"""[\s,;'"()]+""", "", line)
