"""Positions in a folder's listing that stay valid while the folder changes."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Collection, Iterator

# `.` and `..` come first.
DOTS = 2


class Listing:
    """A name keeps its position, and a new name gets a later one than any before it."""

    __slots__ = ("_last", "_names", "_positions", "is_stale")

    def __init__(self) -> None:
        self._names: list[bytes] = []
        self._positions: list[int] = []
        self._last = DOTS
        self.is_stale = True

    def refresh(self, present: Collection[bytes]) -> None:
        kept = {name: at for name, at in zip(self._names, self._positions, strict=True) if name in present}
        new = [name for name in present if name not in kept]
        self._names = [*kept, *new]
        self._positions = [*kept.values(), *range(self._last + 1, self._last + 1 + len(new))]
        self._last += len(new)
        self.is_stale = False

    def after(self, position: int) -> Iterator[tuple[bytes, int]]:
        """Names and their positions. Some may have been removed since the last refresh."""
        for index in range(bisect_right(self._positions, position), len(self._names)):
            yield self._names[index], self._positions[index]
