"""Names, numbers and sizes as people read them, on a terminal or on a page."""

from __future__ import annotations


def escape(text: str) -> str:
    """Spell out control characters, those that reorder text, and bytes that are not UTF-8."""
    return text if text.isprintable() else "".join(map(_escape_character, text))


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


def _escape_character(character: str) -> str:
    if character.isprintable() or character in "\u00a0\u200c\u200d\u3000":  # harmless, and needed by scripts
        return character
    if "\udc80" <= character <= "\udcff":
        return f"\\x{ord(character) - 0xDC00:02x}"
    return character.encode("unicode_escape").decode()


def printable(text: str) -> str:
    """Text that JSON and SQLite can hold. A file name or an argument may carry bytes that are not UTF-8."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "")
