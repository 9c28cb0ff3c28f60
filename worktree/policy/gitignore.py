"""Patterns as git's ignore files mean them, matched on bytes."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import NamedTuple

# Git refuses to read a larger one.
MAX_IGNORE_FILE = 100 << 20

_CLASSES = {
    b"alnum": rb"a-zA-Z0-9",
    b"alpha": rb"a-zA-Z",
    b"blank": rb" \t",
    b"cntrl": rb"\x00-\x1f\x7f",
    b"digit": rb"0-9",
    b"graph": rb"!-~",
    b"lower": rb"a-z",
    b"print": rb" -~",
    b"punct": rb"!-/:-@\[-`{-~",
    b"space": rb" \t\n\r",
    b"upper": rb"A-Z",
    b"xdigit": rb"0-9a-fA-F",
}
_TOKEN = rb"(?s)\*+|\?|\\.?|\[[!^]?+(?:\[:[^\]]*:\]|\\.|[^\\])(?>(?:\[:[^\]]*:\]|\\.|[^\]\\])*)\]|."
_MEMBER = rb"(?s)\[:([^\]]*):\]|(\\.|.)(?:-(\\.|.))?"
_NEVER = b"(?!)"
_LITERAL = re.compile(rb"(?!#)!?+(/?)((?>[^*?\[\\ /]++(?:/[^*?\[\\ /]++)*))(/?)")
# No path is longer. Finding the ends of brackets takes time that grows with the square of a line's length.
_LONGEST_LINE = 4096


class _Pattern(NamedTuple):
    # One regular expression for each name of the path. None stands for `**`.
    parts: list[bytes | None]
    is_negated: bool
    is_anchored: bool
    folders_only: bool


class Patterns:
    """The lines of one file. Paths are relative to the folder that holds it."""

    def __init__(self, lines: Iterable[bytes], ignore_case: bool = False) -> None:
        # Last first, because the last pattern that matches decides.
        self._lines = list(
            dict.fromkeys(line for line in reversed(list(lines)) if len(line) <= _LONGEST_LINE)
        )
        self._flags = re.DOTALL | (re.IGNORECASE if ignore_case else 0)
        self._ignores_case = ignore_case
        # Generated files list names by the ten thousand, and compiling those would take seconds. Each is
        # spelled with a slash in front if it is anchored, and with its place in `_lines` as the value.
        self._literals: dict[bytes, int] = {}
        self._wildcards: list[tuple[int, _Pattern]] = []
        for place, line in enumerate(self._lines):
            if found := _LITERAL.fullmatch(line):
                key = (b"/" if found[1] or b"/" in found[2] else b"") + found[2] + found[3]
                self._literals.setdefault(key.lower() if ignore_case else key, place)
            elif pattern := _parse(line):
                self._wildcards.append((place, pattern))

    def match(self, path: bytes, is_folder: bool) -> bool | None:
        """True if a pattern takes the path, False if a `!` pattern spares it, None if none matches."""
        found = self._any.fullmatch(path + b"/" if is_folder else path) if self._wildcards else None
        first = self._wildcards[found.lastindex - 1][0] if found and found.lastindex else len(self._lines)
        if self._literals:
            path = path.lower() if self._ignores_case else path
            for key in (b"/" + path, path.rpartition(b"/")[2]):
                first = min(first, self._literals.get(key, first))
                first = min(first, self._literals.get(key + b"/", first)) if is_folder else first
        return not self._lines[first].startswith(b"!") if first < len(self._lines) else None

    def may_match_inside(self, folder: bytes) -> bool:
        """Whether a pattern spells out a way into this folder."""
        names = folder.split(b"/")
        return any(
            self._leads_into(pattern.parts, names)
            for pattern in self._patterns
            if pattern.is_anchored and not pattern.is_negated
        )

    def _leads_into(self, parts: list[bytes | None], names: list[bytes]) -> bool:
        for index, (part, name) in enumerate(zip(parts, names, strict=False)):
            if part is None:
                return index > 0 or self._leads_into(parts[1:], names[-1:])
            if not re.fullmatch(part, name, self._flags):
                return False
        return len(parts) > len(names)

    @cached_property
    def _patterns(self) -> list[_Pattern]:
        return list(filter(None, map(_parse, self._lines)))

    @cached_property
    def _any(self) -> re.Pattern[bytes]:
        return re.compile(b"|".join(b"%b()" % _expression(each) for _, each in self._wildcards), self._flags)


@lru_cache(maxsize=256)
def parse(content: bytes, ignore_case: bool = False) -> Patterns:
    lines = content.removeprefix(codecs.BOM_UTF8).split(b"\n")
    return Patterns((line.removesuffix(b"\r") for line in lines), ignore_case)


class Ignores(NamedTuple):
    """The ignore files that apply in one folder, the deepest first, each with its own folder."""

    files: tuple[tuple[bytes, Patterns], ...] = ()
    ignore_case: bool = False

    def with_file(self, folder: bytes, content: bytes) -> Ignores:
        if not content:
            return self
        return self._replace(files=((folder, parse(content, self.ignore_case)), *self.files))

    def match(self, path: bytes, is_folder: bool) -> bool:
        """Whether this path itself is ignored. The caller knows about the folders above it."""
        for folder, patterns in self.files:
            found = patterns.match(path[len(folder) + 1 :] if folder else path, is_folder)
            if found is not None:
                return found
        return False


def _parse(line: bytes) -> _Pattern | None:
    tokens: list[bytes] = re.findall(_TOKEN, line)
    while tokens and tokens[-1] == b" ":
        tokens.pop()
    if not tokens or tokens[0] == b"#":
        return None
    is_negated = tokens[0] == b"!"
    del tokens[:is_negated]
    folders_only = tokens[-1:] == [b"/"]
    del tokens[len(tokens) - folders_only :]
    is_anchored = any(b"/" in token for token in tokens)
    del tokens[: tokens[:1] == [b"/"]]
    names: list[list[bytes]] = [[]]
    for token in tokens:
        if token in (b"/", b"\\/"):
            names.append([])
        else:
            names[-1].append(token)
    parts = [
        None if is_anchored and len(name) == 1 and name[0].startswith(b"**") else _name(name)
        for name in names
    ]
    return _Pattern(parts, is_negated, is_anchored, folders_only)


def _name(tokens: list[bytes]) -> bytes:
    runs = [b""]
    for token in tokens:
        if token.startswith(b"*"):
            runs.append(b"")
        else:
            runs[-1] += _single(token)
    if len(runs) == 1:
        return runs[0] or _NEVER
    # Taking the first fit between stars is always right, and keeps `*a*a*a*b` from taking for ever.
    middle = b"".join(b"(?>[^/]*?%b)" % run for run in runs[1:-1])
    return b"(?=[^/])%b%b[^/]*%b" % (runs[0], middle, runs[-1])


def _single(token: bytes) -> bytes:
    if token == b"?":
        return b"[^/]"
    if token in (b"[", b"\\"):
        return _NEVER
    if not token.startswith(b"["):
        return re.escape(token[-1:])
    is_negated = token[1:2] in (b"!", b"^")
    members = b""
    for member in re.finditer(_MEMBER, token[1 + is_negated : -1]):
        named, first, last = member.groups()
        if named is None:
            members += b"\\x%02x-\\x%02x" % (first[-1], max(first[-1], (last or first)[-1]))
        elif named in _CLASSES:
            members += _CLASSES[named]
        else:
            return _NEVER
    return b"(?!/)[%b%b]" % (b"^" * is_negated, members)


def _expression(pattern: _Pattern) -> bytes:
    parts = list(pattern.parts) if pattern.is_anchored else [None, *pattern.parts]
    if parts[-1] is None:
        parts.append(b"[^/]+")
    runs: list[list[bytes]] = [[]]
    for part in parts:
        if part is None:
            runs.append([])
        else:
            runs[-1].append(part)
    skip = b"(?:[^/]++/)*"
    first, *later = (b"".join(part + b"/" for part in run) for run in runs)
    middle = b"".join(b"(?>%b?%b)" % (skip, run) for run in later[:-1])
    whole = first + middle + (skip + later[-1] if later else b"")
    return whole if pattern.folders_only else whole + b"?"
