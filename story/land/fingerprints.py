"""Fingerprints of changed lines. They are how a story knows its code again in any commit or file."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Set

from overtrace.worktree.git.matching import MOST, share
from overtrace.worktree.git.matching import mark as mark

# A telling line has a letter or a digit. Blank lines and lone brackets are in every change.
_TELLING = re.compile(r"[^\W_]")


def line_marks(lines: Mapping[int, str]) -> dict[int, int]:
    """The marks of numbered lines, for those that are telling."""
    known = {text: mark(text) for text in filter(_TELLING.search, set(lines.values()))}
    return {number: known[text] for number, text in lines.items() if text in known}


def telling_lines(text: str) -> list[str]:
    return list(map(str.strip, filter(_TELLING.search, text.split("\n"))))


def essence(marks: Iterable[int]) -> set[int]:
    """What identifies a change: the lines that it adds, if any. Rival fixes all remove the same lines."""
    every = set(marks)
    return {each for each in every if not each & 1} or every


def share_held(story: Set[int], commit: Set[int], in_same_file: bool) -> float:
    """How much of a story's change a commit holds, or 0 if what they have in common could be chance."""
    wanted = essence(story)
    shared = len(wanted & commit)
    if shared < (1 if in_same_file else 2):
        return 0
    is_most_of_story = share(wanted, commit) > MOST
    # Review, or a partial accept, can take away most of a change.
    is_most_of_commit = shared >= 0.6 * len(essence(commit)) and shared >= min(3, len(wanted) / 6)
    return share(wanted, commit) if is_most_of_story or is_most_of_commit else 0
