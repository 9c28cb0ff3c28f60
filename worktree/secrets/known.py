"""Search bytes for many known values at once, in each spelling that a program might give them."""

from __future__ import annotations

import json
from binascii import b2a_base64
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import quote, quote_plus

from .remembered import LONGEST, Remembered, find_all
from .values import Value

if TYPE_CHECKING:
    from ahocorasick_rs import BytesAhoCorasick

# A shorter value ("true", "8080") is part of an ordinary word far more often than it is a secret.
SHORTEST_ANYWHERE = 6
# Settings such as NODE_ENV=production would otherwise blank an everyday word in every story.
_ORDINARY = {
    *("production", "development", "staging", "testing", "default", "enabled", "disabled"),
    *("localhost", "127.0.0.1", "0.0.0.0"),
}


class Match(NamedTuple):
    start: int
    end: int
    value: Value


class KnownValues:
    def __init__(self, store_folder: Path | None = None) -> None:
        """With a store, it also knows the secrets that hidden files held earlier, in their plain spelling."""
        self._values: dict[bytes, Value] = {}
        self._remembered = Remembered(store_folder) if store_folder else None

    def add_from_file(self, values: Iterable[Value]) -> None:
        self.add(found := set(values))
        if self._remembered:
            self._remembered.add(to_bytes(value.text) for value in found if value.is_secret)

    def add(self, values: Iterable[Value]) -> None:
        for value in set(values):
            is_distinctive = len(value.text) >= SHORTEST_ANYWHERE and value.text.lower() not in _ORDINARY
            if value.is_secret or is_distinctive:
                for spelling in _spellings(value):
                    if value.is_secret or spelling not in self._values:
                        self._values[spelling] = value
        vars(self).pop("_automaton", None)

    def find(self, data: bytes) -> Iterator[Match]:
        """Every place that holds a value. They may overlap."""
        for start, end in self._remembered.find(data) if self._remembered else ():
            found = Match(start, end, Value(data[start:end].decode(errors="surrogateescape"), True))
            if not _is_part_of_word(data, found):
                yield found
        if not self._values:
            return
        automaton, values = self._automaton
        for index, start, end in find_all(automaton, data):
            if not _is_part_of_word(data, found := Match(start, end, values[index])):
                yield found

    @cached_property
    def _automaton(self) -> tuple[BytesAhoCorasick, list[Value]]:
        from ahocorasick_rs import BytesAhoCorasick

        return BytesAhoCorasick(self._values), list(self._values.values())


def to_bytes(text: str) -> bytes:
    """As a file or a command line would hold it."""
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:  # half of a pair, which JSON can spell
        return text.encode(errors="backslashreplace")


def _is_part_of_word(data: bytes, found: Match) -> bool:
    """A short value or a number counts only where it stands alone."""
    if len(found.value.text) >= SHORTEST_ANYWHERE and not found.value.text.isdigit():
        return False
    return data[found.start - 1 : found.start].isalnum() or data[found.end : found.end + 1].isalnum()


def _spellings(value: Value) -> Iterator[bytes]:
    text, raw = value.text, to_bytes(value.text)
    forms = {raw}
    if value.is_secret and len(raw) <= LONGEST:
        if not raw.isalnum():
            forms.update(map(to_bytes, _escaped(text, raw)))
        if len(raw) >= 8:
            forms.update((raw.hex().encode(), *_in_base64(raw)))
            # As .NET and Windows keep text. Without its last byte, ASCII is the same in both byte orders.
            forms.add(text.encode("utf-16-le", "surrogatepass")[:-1])
    for form in forms:
        last = max(0, len(form) - LONGEST)
        yield from (form[at : at + LONGEST] for at in (*range(0, last, LONGEST), last))


def _escaped(text: str, raw: bytes) -> Iterator[str]:
    """In a URL, a string literal, markup and a shell."""
    yield from (quote(raw), quote(raw, safe=""), quote(raw, safe="!*'()"), quote_plus(raw))
    yield from (json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1], repr(text)[1:-1])
    markup = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    yield from (markup, markup.replace('"', "&quot;").replace("'", "&#x27;"))
    yield from (text.replace("'", each) for each in ("''", "\\'", "'\\''", "'\"'\"'"))
    yield text.replace("$", "$$")
    for special in ('\\"$`', "\\\"$`'!&()*;<>?[]{}|# "):
        yield "".join("\\" + letter if letter in special else letter for letter in text)


def _in_base64(raw: bytes) -> Iterator[bytes]:
    """The letters that depend on these bytes alone, for each of the three ways in which they can align."""
    for offset in range(3):
        encoded = b2a_base64(bytes(offset) + raw)[(offset * 8 + 5) // 6 : (offset + len(raw)) * 8 // 6]
        yield from (encoded, encoded.translate(bytes.maketrans(b"+/", b"-_")))
