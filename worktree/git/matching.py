"""How much of one change another holds, by the fingerprints of their lines.

Closing a trace, pruning it and binding its story to a commit all ask this, each with its own threshold.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Set

from blake3 import blake3

# To close a trace that nobody has accepted.
ALL = 1.0
# To prune one. Review changes a little of most work on its way in.
ENOUGH = 0.8
# To bind a story, which must hold more than this. A wrong guess there destroys nothing.
MOST = 0.5


def mark(line: str, removed: bool = False) -> int:
    """White space does not count, so a reformatted line keeps its mark. Odd marks are removals."""
    return _exact_mark("".join(line.split()), removed)


def share(wanted: Collection[int], held: Collection[int]) -> float:
    """The part of the wanted marks that is held. In a `Counter`, a line counts as often as it occurs."""
    if isinstance(wanted, Set) and isinstance(held, Set):
        return len(wanted & held) / len(wanted) if wanted else 0
    counted = Counter(wanted)
    return (counted & Counter(held)).total() / counted.total() if counted else 0


def share_of_edit(old: list[str], new: list[str], other: list[str]) -> float:
    """How much of the edit from `old` to `new` `other` holds: the lesser of additions and removals."""
    for marker in (mark, _exact_mark):  # the second for an edit of white space alone
        wanted, held = _change(old, new, marker), _change(old, other, marker)
        if any(wanted):
            return min(share(want, got) for want, got in zip(wanted, held, strict=True) if want)
    return 0


def _change(
    old: Iterable[str], new: Iterable[str], marker: Callable[[str], int]
) -> tuple[Counter[int], Counter[int]]:
    before, after = Counter(map(marker, old)), Counter(map(marker, new))
    return after - before, before - after


def _exact_mark(line: str, removed: bool = False) -> int:
    return int.from_bytes(blake3(line.encode(errors="replace")).digest(6)) & ~1 | removed
