"""Lines of a file as HTML: coloured by syntax, with the changed part of a line marked."""

from __future__ import annotations

import html
import os
import re
import time
from collections.abc import Sequence
from typing import NamedTuple

from markupsafe import Markup

from overtrace.remote.viewer.rendering import legible
from overtrace.store.diff.lines import Edit, Lines, trim

from . import lexing

MAX_LINE = 5000
# A page colours no more code once this time has passed.
_SECONDS = 1.5
# How far back to look for a place from which a lexer can start.
_LEAD_IN = 200
_WORD = re.compile(r"\w+|\s+|.")
_RUN = re.compile(r"(.)\1*")


class Line(NamedTuple):
    """Without its line feed."""

    text: str
    # A letter for each character, and a capital where it is marked as changed.
    styles: str
    # Bytes past `MAX_LINE`.
    left_off: int

    @property
    def visible(self) -> str:
        return self.text.removeprefix("\ufeff").removesuffix("\r")

    def marked(self, start: int, end: int) -> Line:
        return self._replace(styles=self.styles[:start] + self.styles[start:end].upper() + self.styles[end:])

    @property
    def html(self) -> Markup:
        text = self.text
        # A carriage return and a byte order mark show only where they are the change.
        start = int(text.startswith("\ufeff") and self.styles[0].islower())
        end = len(text) - (text.endswith("\r") and self.styles[-1].islower())
        pieces = []
        for run in _RUN.finditer(self.styles, start, end):
            piece, letter = html.escape(legible(text[run.start() : run.end()]), quote=False), run[1]
            if letter.isupper():
                piece = f'<mark class="{letter.lower()}">{piece}</mark>'
            elif letter != lexing.PLAIN:
                piece = f'<span class="{letter}">{piece}</span>'
            pieces.append(piece)
        if self.left_off:
            pieces.append(f'<span class="left-off">and {self.left_off:,} more bytes</span>')
        return Markup("".join(pieces))


class Highlighter:
    """One for each page."""

    def __init__(self) -> None:
        self._deadline = time.monotonic() + _SECONDS

    def lines(self, path: bytes, lines: Lines, start: int, end: int) -> list[Line]:
        """`lines[start:end]`. Those before them tell whether they begin in a string or a comment."""
        if start >= min(end, len(lines)):
            return []
        lead = _outermost(lines, start)
        bare = [line.removesuffix(b"\n") for line in lines[lead:end]]
        texts = [line[:MAX_LINE].decode(errors="surrogateescape") for line in bare]
        whole = "\n".join(texts) + "\n"
        if len(whole) <= lexing.MAX_SIZE and time.monotonic() < self._deadline:
            styles = lexing.styles(os.fsdecode(path.rpartition(b"/")[2]), whole)
        else:
            styles = lexing.PLAIN * len(whole)
        found, at = [], 0
        for line, text in zip(bare, texts, strict=True):
            found.append(Line(text, styles[at : at + len(text)], max(0, len(line) - MAX_LINE)))
            at += len(text) + 1
        return found[start - lead :]


def mark_change(old: Line, new: Line) -> tuple[Line, Line]:
    """Mark the words between the start and the end that the two share, unless they share too little."""
    before, after = _WORD.findall(old.text), _WORD.findall(new.text)
    box = trim(before, after, Edit(0, len(before), 0, len(after)))
    start, end = len("".join(before[: box.old_start])), len("".join(before[box.old_end :]))
    shared = (old.text[:start] + old.text[len(old.text) - end :]).strip()
    if len(shared) < max(len(old.text.strip()), len(new.text.strip())) / 3:
        return old, new
    return old.marked(start, len(old.text) - end), new.marked(start, len(new.text) - end)


def mark_invisible(line: Line) -> Line:
    start = line.text.index(line.visible)
    return line.marked(0, start).marked(start + len(line.visible), len(line.text))


def _outermost(lines: Sequence[bytes], start: int) -> int:
    """The top of the file if that is near, or else the nearest unindented line after a blank one."""
    if start <= _LEAD_IN:
        return 0
    earlier = range(start, start - _LEAD_IN, -1)
    return next((at for at in earlier if lines[at][:1].strip() and not lines[at - 1].strip()), start)
