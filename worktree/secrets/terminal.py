"""Scrub a terminal's output as it arrives, in pieces that may split a secret anywhere."""

from __future__ import annotations

import re

from overtrace.store.wording import printable

from .known import LONGEST, to_bytes
from .patterns import REDACTED
from .scrubber import Scrubber

# Colours and cursor movements, which `grep --color` and pagers put into the middle of a word.
_CONTROL = re.compile(rb"\x1b(?:\[[0-?]*+[ -/]*+[@-~]|[()][0-9A-Z]|[=>78DEM])|\0")
# A full-screen program may never end a line.
_LONGEST_LINE = 64 << 10
_KEY_BEGIN = re.compile(rb"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY")
_KEY_LINE = re.compile(rb"[A-Za-z0-9+/=]{4,}\s*+|(?:[\w-]++: .*)?\s*+")


class StreamScrubber:
    """Holds back the unfinished line. A line without a secret comes out byte for byte."""

    def __init__(self, scrubber: Scrubber) -> None:
        # A long-lived caller may replace it.
        self.scrubber = scrubber
        self._held = b""
        self._is_in_key = False

    def feed(self, data: bytes) -> bytes:
        """What may be stored now."""
        held = self._held + data
        end = max(held.rfind(b"\n"), held.rfind(b"\r")) + 1
        if len(held) - end > _LONGEST_LINE:
            end = self._safe_end(held)
        self._held = held[end:]
        return self._clean(held[:end])

    def peek(self) -> bytes:
        """The unfinished line, scrubbed, such as a prompt. Show it, but do not store it: it comes again."""
        was_in_key = self._is_in_key
        try:
            return self._clean(self._held)
        finally:
            self._is_in_key = was_in_key

    def flush(self) -> bytes:
        """The rest, once the output has ended."""
        held, self._held = self._held, b""
        return self._clean(held)

    def _safe_end(self, held: bytes) -> int:
        """A place to break a long line: at a space if there is one, and inside no known value."""
        end = len(held) - 2 * LONGEST
        end = held.rfind(b" ", end - 8 * LONGEST, end) + 1 or end
        return self.scrubber.start_of_value(held, end) or end

    def _clean(self, data: bytes) -> bytes:
        # Most output has no secret, and one pass over all its lines shows that.
        if not self._is_in_key and self._scrubbed(data) is None:
            return data
        return b"".join(map(self._clean_line, data.splitlines(keepends=True)))

    def _clean_line(self, line: bytes) -> bytes:
        body = line.rstrip(b"\r\n")
        plain, ending = _CONTROL.sub(b"", body), line[len(body) :]
        if self._is_in_key and _KEY_LINE.fullmatch(plain):
            return REDACTED.encode() + ending if plain else line
        self._is_in_key = bool(_KEY_BEGIN.search(plain)) and b"-----END" not in plain
        clean = self._scrubbed(body)
        return line if clean is None else clean + ending

    def _scrubbed(self, data: bytes) -> bytes | None:
        """Without its secrets and its control sequences. None if it has no secret."""
        plain = _CONTROL.sub(b"", data)
        # Moving the cursor also stands for a space.
        for reading in dict.fromkeys((plain, _CONTROL.sub(b" ", data))):
            text = reading.decode(errors="surrogateescape")
            if (clean := self.scrubber.clean(text)) != printable(text):
                return to_bytes(clean)
        return None
