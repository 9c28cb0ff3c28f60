"""Merge two edits of one text, line by line. Edits that overlap or touch conflict, as they do in git."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from overtrace.store.diff.lines import Edit, Lines, diff_lines, trim

_LF, _CRLF = b"\n", b"\r\n"
_OURS, _THEIRS = 0, 1


class Labels(NamedTuple):
    """What conflict markers call each side."""

    ours: str = "ours"
    theirs: str = "theirs"


class MergedText(NamedTuple):
    # Holds conflict markers unless it is clean.
    text: bytes
    is_clean: bool


def merge_lines(base: Lines, ours: Lines, theirs: Lines, labels: Labels | None) -> MergedText:
    """Without `labels` there are no markers: where the sides conflict, theirs wins."""
    base, ours, theirs = _with_one_ending(base, ours, theirs)
    ending = _CRLF if any(lines and lines[0].endswith(_CRLF) for lines in (ours, theirs)) else _LF
    merged: list[bytes] = []
    is_clean = True
    done = 0
    for spans in _regions(diff_lines(base, ours), diff_lines(base, theirs)):
        start, end = spans[_OURS][:2]
        mine, other = ours[slice(*spans[_OURS][2:])], theirs[slice(*spans[_THEIRS][2:])]
        merged += base[done:start]
        done = end
        if other in (mine, base[start:end]):
            merged += mine
        elif mine == base[start:end] or labels is None:
            merged += other
        else:
            merged += _marked(mine, other, labels, ending)
            is_clean = False
    return MergedText(b"".join([*merged, *base[done:]]), is_clean)


def _regions(*sides: list[Edit]) -> Iterator[list[Edit]]:
    """Each stretch of the base that has edits, as one edit for each side."""
    edits = sorted((edit, side) for side in (_OURS, _THEIRS) for edit in sides[side])
    growth = [0, 0]
    at = 0
    while at < len(edits):
        start = end = edits[at][0].old_start
        before = list(growth)
        while at < len(edits) and edits[at][0].old_start <= end:
            edit, side = edits[at]
            end = max(end, edit.old_end)
            growth[side] = edit.new_end - edit.old_end
            at += 1
        yield [Edit(start, end, start + before[side], end + growth[side]) for side in (_OURS, _THEIRS)]


def _marked(ours: Lines, theirs: Lines, labels: Labels, ending: bytes) -> list[bytes]:
    """Lines that both sides begin or end with stay outside the markers."""
    differing = trim(ours, theirs, Edit(0, len(ours), 0, len(theirs)))
    between = [
        b"<<<<<<< " + labels.ours.encode(),
        *ours[differing.old_start : differing.old_end],
        b"=======",
        *theirs[differing.new_start : differing.new_end],
        b">>>>>>> " + labels.theirs.encode(),
    ]
    ended = (line if line.endswith(_LF) else line + ending for line in between)
    return [*ours[: differing.old_start], *ended, *ours[differing.old_end :]]


def _with_one_ending(*versions: Lines) -> tuple[Lines, ...]:
    """A side that converted every line ending has made one change, not one on each line."""
    base, ours, theirs = endings = [_ending(lines) for lines in versions]
    if None in endings or base == ours == theirs:
        return versions
    old, new = (_LF, _CRLF) if base == _LF else (_CRLF, _LF)
    return tuple(
        [line.replace(old, new) for line in lines] if ending == old else lines
        for lines, ending in zip(versions, endings, strict=True)
    )


def _ending(lines: Lines) -> bytes | None:
    """None if the lines differ in it, or none has any."""
    found = {_CRLF if line.endswith(_CRLF) else _LF for line in lines if line.endswith(_LF)}
    return found.pop() if len(found) == 1 else None
