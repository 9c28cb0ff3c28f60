"""Draw traces as lanes that join where one was forked from another."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from overtrace.ops.history.log import EntryData, ForkData


def draw(
    checkpoints: Sequence[EntryData], forks: Sequence[ForkData]
) -> Iterator[tuple[str, EntryData | str]]:
    """Rows, newest first: the drawing, and the checkpoint or the remark that goes beside it."""
    shown = {checkpoint["id"] for checkpoint in checkpoints}
    last = {checkpoint["trace"]: checkpoint["id"] for checkpoint in checkpoints}
    # A fork's lane stays open down to the checkpoint that it left from.
    joining = {fork["trace"] for fork in forks if fork["at"] in shown}
    lanes: list[str | None] = []
    for checkpoint in checkpoints:
        trace = checkpoint["trace"]
        own = _lane(lanes, trace)
        for fork in forks:
            if fork["at"] == checkpoint["id"]:
                if fork["trace"] not in lanes:
                    yield _row(lanes, _lane(lanes, fork["trace"]), "○"), f"fork {fork['trace']}"
                yield _join(lanes, own, lanes.index(fork["trace"])), ""
        yield _row(lanes, own, "●"), checkpoint
        for fork in forks:
            if fork["first"] == checkpoint["id"] and fork["at"] not in shown:
                yield _row(lanes, own, "○"), f"forked from {fork['source']} at {fork['at'][:10]}"
        if last[trace] == checkpoint["id"] and trace not in joining:
            _close(lanes, own)


def _lane(lanes: list[str | None], trace: str) -> int:
    if trace not in lanes:
        if None not in lanes:
            lanes.append(None)
        lanes[lanes.index(None)] = trace
    return lanes.index(trace)


def _close(lanes: list[str | None], lane: int) -> None:
    lanes[lane] = None
    while lanes and lanes[-1] is None:
        lanes.pop()


def _row(lanes: list[str | None], lane: int, mark: str) -> str:
    return " ".join(mark if at == lane else "│" if trace else " " for at, trace in enumerate(lanes))


def _join(lanes: list[str | None], source: int, fork: int) -> str:
    cells = list(_row(lanes, source, "├" if source < fork else "┤"))
    for at in range(2 * min(source, fork) + 1, 2 * max(source, fork)):
        cells[at] = "┼" if cells[at] == "│" else "─"
    cells[2 * fork] = "╯" if source < fork else "╰"
    _close(lanes, fork)
    return "".join(cells)
