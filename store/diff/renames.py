"""Pair the files that went with the files that came."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from overtrace.store.content.files import Files
from overtrace.store.content.trees import Entry

from .hunks import text_lines

# The share of the larger file's bytes that must lie in common lines. Git asks for the same.
SIMILAR = 0.5
# Looking for similar files reads them. Past these sizes, only exact renames are found.
MAX_SIMILAR_FILE = 2 << 20
MAX_SIMILAR_TOTAL = 32 << 20
# A line in more files than this, such as a licence header, says little about where a file came from.
_MOST_HOLDERS = 8
_CANDIDATES = 4

Entries = Mapping[bytes, Entry]
# The bytes that each distinct line takes up, by the line's hash.
_Weights = Counter[int]


def find_renames(files: Files | None, gone: Entries, come: Entries) -> dict[bytes, bytes]:
    """The new path of each old one. No path is used twice. Without `files`, only equal ones pair."""
    renames = dict(_exact(gone, come))
    taken = set(renames.values())
    gone = {path: entry for path, entry in gone.items() if path not in renames}
    come = {path: entry for path, entry in come.items() if path not in taken}
    if files and gone and come:
        for *_, old, new in sorted(_similar(_weigh(files, gone), _weigh(files, come)), reverse=True):
            if old not in renames and new not in taken:
                renames[old] = new
                taken.add(new)
    return renames


def _exact(gone: Entries, come: Entries) -> Iterator[tuple[bytes, bytes]]:
    groups: defaultdict[tuple[bytes, int, bool], tuple[list[bytes], list[bytes]]] = defaultdict(
        lambda: ([], [])
    )
    for side, entries in enumerate((gone, come)):
        for path, entry in entries.items():
            if not entry.is_folder:
                groups[entry.id, entry.size, entry.is_symlink][side].append(path)
    for (_, size, _), (old, new) in groups.items():
        # Among equal files, those whose paths end alike belong together. Empty ones have only that to go by.
        for depth in (4, 3, 2, 1, 0) if size else (4, 3, 2, 1):
            if not (old and new):
                break
            waiting = defaultdict(list)
            for path in reversed(new):
                waiting[_ending(path, depth)].append(path)
            pairs = {path: found.pop() for path in old if (found := waiting.get(_ending(path, depth)))}
            yield from pairs.items()
            old = [path for path in old if path not in pairs]
            new = sorted(path for paths in waiting.values() for path in paths)


def _ending(path: bytes, depth: int) -> tuple[bytes, ...]:
    return tuple(path.split(b"/")[-depth:]) if depth else ()


def _weigh(files: Files, entries: Entries) -> dict[bytes, _Weights]:
    weighed = {}
    budget = MAX_SIMILAR_TOTAL
    for path, entry in entries.items():
        if not entry.is_symlink and 0 < entry.size <= min(MAX_SIMILAR_FILE, budget):
            budget -= entry.size
            weights: _Weights = Counter()
            for line in text_lines(files, entry) or ():
                line = line.rstrip(b"\r\n")  # a file that only changed its line endings is still itself
                weights[hash(line)] += len(line) + 1
            weighed[path] = weights
    return weighed


def _similar(
    gone: dict[bytes, _Weights], come: dict[bytes, _Weights]
) -> Iterator[tuple[float, bool, bytes, bytes]]:
    """Score only the likeliest pairs, so that the work follows the number of files and not its square."""
    holders = defaultdict(list)
    namesakes = defaultdict(list)
    for path, weights in gone.items():
        namesakes[_ending(path, 1)].append(path)
        for line in weights:
            holders[line].append(path)
    for new, weights in come.items():
        votes: Counter[bytes] = Counter()
        for line, weight in weights.items():
            if len(paths := holders.get(line, ())) <= _MOST_HOLDERS:
                for path in paths:
                    votes[path] += weight
        same_name = namesakes[_ending(new, 1)][:_CANDIDATES]
        for old in {*same_name, *dict(votes.most_common(_CANDIDATES))}:
            score = (gone[old] & weights).total() / max(gone[old].total(), weights.total(), 1)
            if score >= SIMILAR:
                yield score, old in same_name, old, new
