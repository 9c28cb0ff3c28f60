"""Text for a terminal. Whatever a user or an agent wrote stays text."""

from __future__ import annotations

import os
from typing import TextIO

from overtrace.store.wording import count as count
from overtrace.store.wording import escape as escape
from overtrace.store.wording import size as size
from overtrace.store.wording import some as some

_CODES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "blue": 34, "magenta": 35, "cyan": 36}


class Styled(str):
    """Text that prints in a colour, where there is colour."""

    style: str


def styled(style: str, text: object) -> Styled:
    made = Styled(text)
    made.style = style
    return made


def has_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def line(parts: tuple[object, ...], colour: bool) -> str:
    return "".join(
        f"\x1b[{_CODES[part.style]}m{escape(part)}\x1b[0m"
        if colour and isinstance(part, Styled)
        else escape(str(part))
        for part in parts
    )


def clipped(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 1]}…"


def local_time(timestamp: str) -> str:
    """A time of the API, to the second, in the user's zone."""
    from datetime import datetime

    return datetime.fromisoformat(timestamp).astimezone().strftime("%Y-%m-%d %H:%M:%S")
