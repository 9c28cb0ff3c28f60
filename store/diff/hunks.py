"""A text file's change as hunks, each with an id that outlasts changes elsewhere in the file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from overtrace.store.content.files import Files
from overtrace.store.content.objects import object_id
from overtrace.store.content.trees import Entry

from .lines import Edit, Lines, diff_lines, split_lines

CONTEXT = 3
# Comparing lines holds both versions in memory several times over. A larger file counts as binary.
MAX_TEXT_SIZE = 32 << 20
# Git looks this far for a NUL.
_SNIFFED = 8000


class Hunk(NamedTuple):
    id: str
    # The lines that it covers, context included, counted from 0.
    span: Edit
    # Each starts with a space, `-` or `+`, and keeps its ending.
    lines: list[bytes]

    @property
    def header(self) -> str:
        old_start, old_end, new_start, new_end = self.span
        return f"@@ -{_range(old_start, old_end)} +{_range(new_start, new_end)} @@"

    def tally(self, sign: bytes) -> int:
        return sum(line.startswith(sign) for line in self.lines)


def is_binary(files: Files, entry: Entry) -> bool:
    return b"\0" in next(files.chunks(entry), b"")[:_SNIFFED]


def text_lines(files: Files, entry: Entry | None) -> list[bytes] | None:
    """A file's lines or a symlink's target. None if it is binary; a folder or an absent file has no lines."""
    if entry is None or not entry.size:
        return []
    if entry.size > MAX_TEXT_SIZE or is_binary(files, entry):
        return None
    return split_lines(files.read(entry))


def hunks(path: bytes, old: Lines, new: Lines) -> list[Hunk]:
    groups: list[list[Edit]] = []
    for edit in diff_lines(old, new):
        if not groups or edit.old_start - groups[-1][-1].old_end > 2 * CONTEXT:
            groups.append([])
        groups[-1].append(edit)
    found = [_hunk(path, old, new, group) for group in groups]
    # Twins are told apart by place, so that the id of one that has been accepted never names the other.
    uses = Counter(hunk.id for hunk in found)
    return [h if uses[h.id] == 1 else h._replace(id=_name(f"{h.id}{h.header}".encode())) for h in found]


def apply_hunks(old: Lines, chosen: Iterable[Hunk]) -> bytes:
    """`old` with some of its hunks, which must be in order."""
    lines: list[bytes] = []
    done = 0
    for hunk in chosen:
        lines += old[done : hunk.span.old_start]
        lines += (line[1:] for line in hunk.lines if not line.startswith(b"-"))
        done = hunk.span.old_end
    return b"".join([*lines, *old[done:]])


def _hunk(path: bytes, old: Lines, new: Lines, edits: list[Edit]) -> Hunk:
    first, last = edits[0], edits[-1]
    before, after = min(CONTEXT, first.old_start), min(CONTEXT, len(old) - last.old_end)
    span = Edit(
        first.old_start - before, last.old_end + after, first.new_start - before, last.new_end + after
    )
    lines: list[bytes] = []
    done = span.old_start
    for edit in edits:
        lines += (b" " + line for line in old[done : edit.old_start])
        lines += (b"-" + line for line in old[edit.old_start : edit.old_end])
        lines += (b"+" + line for line in new[edit.new_start : edit.new_end])
        done = edit.old_end
    lines += (b" " + line for line in old[done : span.old_end])
    return Hunk(_name(b"\0".join([path, *lines])), span, lines)


def _name(content: bytes) -> str:
    return object_id(content)[:5].hex()


def _range(start: int, end: int) -> str:
    return str(end) if end - start == 1 else f"{start + (end > start)},{end - start}"
