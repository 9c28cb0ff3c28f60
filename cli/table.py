"""Tables for a terminal."""

from __future__ import annotations

import sys
import time
from collections.abc import Sequence
from datetime import datetime

from .invocation import Invocation
from .terminal import Styled, escape, line, styled

_UNITS = ((86400, "d"), (3600, "h"), (60, "m"))


def print_table(cli: Invocation, titles: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """A column that is empty in every row is left out."""
    if cli.wants_json or not rows:
        return
    columns = []
    for title, cells in zip(titles, zip(*rows, strict=True), strict=True):
        if any(cells):
            cells = (styled("bold", title), *cells)
            texts = list(map(escape, cells))
            width = max(map(len, texts))
            columns.append(
                [
                    line((cell,), True) + " " * (width - len(text))
                    if cli.colour and isinstance(cell, Styled)
                    else text.ljust(width)
                    for cell, text in zip(cells, texts, strict=True)
                ]
            )
    sys.stdout.write("".join("  ".join(row).rstrip() + "\n" for row in zip(*columns, strict=True)))


def age(timestamp: str) -> str:
    """How long ago a time of the API was."""
    seconds = max(0, int(time.time() - datetime.fromisoformat(timestamp).timestamp()))
    for length, unit in _UNITS:
        if seconds >= length:
            return f"{seconds // length}{unit} ago"
    return f"{seconds}s ago"
