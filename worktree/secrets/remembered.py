"""Recognise a secret after the file that held it has changed or gone, without storing the secret.

A store has a line for each: its first bytes, which say where to look, its length, and a keyed hash.
"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path
from typing import TYPE_CHECKING

from overtrace.system import log

if TYPE_CHECKING:
    from ahocorasick_rs import BytesAhoCorasick

FILE = "secret-hashes"
# Of a secret, in bytes. `known` searches for a longer one by its lines, and by pieces of that size.
SHORTEST, LONGEST = 6, 512
# A file with more secrets than this is a data set.
_MOST_AT_ONCE = 500
# Only the newest are searched for.
_MOST = 5000
# Bounds the list of matches where the same value overlaps itself throughout.
_WINDOW = 64 << 10


def find_all(automaton: BytesAhoCorasick, data: bytes) -> Iterator[tuple[int, int, int]]:
    """The pattern's index, the start and the end of each match. No pattern is longer than `LONGEST`."""
    for at in range(0, len(data), _WINDOW):
        window = data[at : at + _WINDOW + LONGEST]
        for index, start, end in automaton.find_matches_as_indexes(window, overlapping=True):
            if start < _WINDOW:
                yield index, at + start, at + end


class Remembered:
    def __init__(self, store_folder: Path) -> None:
        self._file = store_folder / FILE
        self._key = os.fsencode(store_folder.name)[: blake2b.MAX_KEY_SIZE]
        # The lines of the values that this process has in full, and so finds in a better way.
        self._present: set[bytes] = set()
        self._lines: dict[bytes, None] = {}
        self._size = 0
        self._search: tuple[BytesAhoCorasick, list[set[int]]] | None = None
        self._is_stale = False

    def add(self, secrets: Iterable[bytes]) -> None:
        lines = {self._line(each) for each in secrets if SHORTEST <= len(each) <= LONGEST}
        if lines <= self._present or len(lines) > _MOST_AT_ONCE:
            return
        self._present |= lines
        self._is_stale = True
        self._load()
        if new := lines - self._lines.keys():
            try:
                with open(
                    self._file, "ab", 0, opener=lambda path, flags: os.open(path, flags, 0o600)
                ) as file:
                    file.write(b"".join(b"\n" + line for line in new))
            except OSError as error:
                log.warning("cannot add to %s: %s", self._file, error)

    def find(self, data: bytes) -> Iterator[tuple[int, int]]:
        """Where each starts and ends."""
        self._load()
        if self._is_stale:
            self._search, self._is_stale = self._compile(), False
        if self._search is None:
            return
        automaton, lengths = self._search
        for index, start, _ in find_all(automaton, data):
            for length in lengths[index]:
                if self._line(data[start : start + length]) in self._lines:
                    yield start, min(start + length, len(data))

    def _line(self, secret: bytes) -> bytes:
        start = secret[: 2 if len(secret) < 16 else 3]
        digest = blake2b(secret, digest_size=12, key=self._key).hexdigest()
        return f"{start.hex()} {len(secret)} {digest}".encode()

    def _load(self) -> None:
        """Other processes add to the file."""
        with suppress(FileNotFoundError):
            if self._file.stat().st_size != self._size:
                content = self._file.read_bytes()
                self._lines = dict.fromkeys(content.split(b"\n"))
                self._size, self._is_stale = len(content), True

    def _compile(self) -> tuple[BytesAhoCorasick, list[set[int]]] | None:
        lengths = defaultdict(set)
        for line in list(self._lines)[-_MOST:]:
            if line and line not in self._present:
                try:
                    start, length, _ = line.decode().split(" ")
                    lengths[bytes.fromhex(start)].add(int(length))
                except ValueError:
                    log.debug("%s has a line that was cut short", self._file)
        lengths.pop(b"", None)
        if not lengths:
            return None
        from ahocorasick_rs import BytesAhoCorasick

        return BytesAhoCorasick(lengths), list(lengths.values())
