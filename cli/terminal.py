"""Text for a terminal. Whatever a user or an agent wrote stays text."""

from __future__ import annotations

import os
from typing import TextIO

_CODES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "blue": 34, "magenta": 35, "cyan": 36}


class Styled(str):
    """Text that prints in a colour, where there is colour."""

    style: str


def styled(style: str, text: object) -> Styled:
    made = Styled(text)
    made.style = style
    return made


def escape(text: str) -> str:
    """Spell out control characters, those that reorder text, and bytes that are not UTF-8."""
    return text if text.isprintable() else "".join(map(_escape_character, text))


def has_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def line(parts: tuple[object, ...], colour: bool) -> str:
    return "".join(
        f"\x1b[{_CODES[part.style]}m{escape(part)}\x1b[0m"
        if colour and isinstance(part, Styled)
        else escape(str(part))
        for part in parts
    )


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def some(names: list[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")


def size(number: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if number < 999.5:
            return f"{number:.3g} {unit}"
        number /= 1000
    return f"{number:.3g} TB"


def local_time(timestamp: str) -> str:
    """A time of the API, to the second, in the user's zone."""
    from datetime import datetime

    return datetime.fromisoformat(timestamp).astimezone().strftime("%Y-%m-%d %H:%M:%S")


def _escape_character(character: str) -> str:
    if character.isprintable() or character in "\u00a0\u200c\u200d\u3000":  # harmless, and needed by scripts
        return character
    if "\udc80" <= character <= "\udcff":
        return f"\\x{ord(character) - 0xDC00:02x}"
    return character.encode("unicode_escape").decode()
