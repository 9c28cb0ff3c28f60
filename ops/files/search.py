"""Look through a checkpoint's files as text, a page at a time."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypedDict, TypeVar

from overtrace.ops.core.repo import Repo
from overtrace.ops.core.revisions import resolve
from overtrace.ops.core.sandboxed import sandboxed
from overtrace.store.content.trees import Entry, join
from overtrace.store.diff.hunks import is_binary
from overtrace.store.errors import Usage
from overtrace.store.store import Store
from overtrace.worktree.policy.gitignore import Patterns

from .read import FileData, describe_file, find_entry

MAX_ITEMS = 2000
# Characters in one page of text, in one line of it, and in a line that a search has found.
MAX_PAGE, MAX_LINE, MAX_MATCH = 40_000, 4000, 300
_LONGEST_KEPT = 16 << 20

_T = TypeVar("_T")


class LinesData(TypedDict):
    checkpoint: str
    text: str
    # The number of the next page's first line, or None at the end.
    next: int | None
    # The lines that were too long, and are cut short.
    cut: list[int]


class FolderData(TypedDict):
    checkpoint: str
    files: list[FileData]
    # The `skip` of the next page, or None at the end.
    next: int | None


class MatchData(TypedDict):
    path: str
    line: int
    text: str


class SearchData(TypedDict):
    checkpoint: str
    matches: list[MatchData]
    next: int | None


@sandboxed("revision path first limit")
def read_lines(
    repo: Repo, revision: str | None, path: str, first: int = 1, limit: int = MAX_ITEMS
) -> LinesData:
    """Lines of a text file, which count from 1. A symlink gives its target."""
    _check_page(first - 1, limit)
    found = resolve(repo, revision)
    entry = find_entry(repo, found, repo.path(path))
    if entry.is_folder or is_binary(repo.store.files, entry):
        kind = "a folder" if entry.is_folder else f"a binary file of {entry.size:,} bytes"
        raise Usage(f"{path or '.'} is {kind}", "name a text file")
    data: LinesData = {"checkpoint": found.id, "text": "", "next": None, "cut": []}
    lines = (line for block in _blocks(repo.store, entry) for line in re.findall(r".*\n|.+", block))
    for number, line in islice(enumerate(lines, 1), first - 1, None):
        if number - first == min(limit, MAX_ITEMS) or len(data["text"]) + MAX_LINE > MAX_PAGE:
            data["next"] = number
            break
        if len(line) > MAX_LINE:
            data["cut"].append(number)
            line = line[:MAX_LINE] + "\n"
        data["text"] += line
    return data


@sandboxed("revision path recursive skip limit")
def list_folder(
    repo: Repo,
    revision: str | None,
    path: str = ".",
    recursive: bool = False,
    skip: int = 0,
    limit: int = 200,
) -> FolderData:
    """What a folder holds, or with `recursive` all that is under it."""
    found, top = resolve(repo, revision), repo.path(path)
    entry, trees = find_entry(repo, found, top), repo.store.trees
    if entry.is_folder and not recursive:
        entries: Iterable[tuple[bytes, Entry]] = ((join(top, k), v) for k, v in trees.get(entry.id).items())
    else:
        entries = _under(repo.store, top, entry)
    page, following = _page(entries, skip, limit)
    return {"checkpoint": found.id, "files": [describe_file(*each) for each in page], "next": following}


@sandboxed("revision text path glob ignore_case skip limit")
def search(
    repo: Repo,
    revision: str | None,
    text: str,
    path: str = ".",
    glob: str = "",
    regex: bool = False,
    ignore_case: bool = False,
    skip: int = 0,
    limit: int = 100,
) -> SearchData:
    """The lines that hold `text`, in the text files under `path`. `glob` is a pattern as in `.gitignore`."""
    try:
        pattern = re.compile(text if regex else re.escape(text), re.MULTILINE | re.IGNORECASE * ignore_case)
    except (re.error, RecursionError, OverflowError) as error:
        raise Usage(f"that is not a regular expression: {error}", "correct it, or turn `regex` off") from None
    found, top = resolve(repo, revision), repo.path(path)
    wanted = Patterns([os.fsencode(glob or "*")])
    matches = (
        match
        for name, entry in _under(repo.store, top, find_entry(repo, found, top))
        if not entry.is_folder and not entry.is_symlink and wanted.match(name, False)
        for match in _matches(repo.store, name, entry, pattern)
    )
    page, following = _page(matches, skip, limit)
    return {"checkpoint": found.id, "matches": page, "next": following}


def _matches(store: Store, path: bytes, entry: Entry, pattern: re.Pattern[str]) -> Iterator[MatchData]:
    if is_binary(store.files, entry):
        return
    number = 1
    for whole in _blocks(store, entry):
        block, at = whole.replace("\r\n", "\n"), 0
        while at < len(block) and (found := pattern.search(block, at)):
            start = block.rfind("\n", 0, found.start()) + 1
            if start == len(block):  # after the last line feed, where no line is
                break
            number += block.count("\n", at, start)
            at = block.find("\n", found.start()) + 1 or len(block)
            # Of a long line, the part around what was found.
            start = max(start, min(found.start() - MAX_MATCH // 3, at - MAX_MATCH))
            yield {
                "path": os.fsdecode(path),
                "line": number,
                "text": block[start:at][:MAX_MATCH].rstrip("\n"),
            }
            number += block[at - 1] == "\n"
        number += block.count("\n", at)


def _blocks(store: Store, entry: Entry) -> Iterator[str]:
    """A file's text in pieces that end with a line. Of a line of many megabytes, the middle is left out."""
    rest, encoding = b"", "utf-8-sig"
    for chunk in store.files.chunks(entry):
        end = chunk.rfind(b"\n") + 1
        if end:
            yield (rest + chunk[:end]).decode(encoding, "replace")
            rest, encoding = b"", "utf-8"
        rest += chunk[end:] if len(rest) < _LONGEST_KEPT else b""
    if rest:
        yield rest.decode(encoding, "replace")


def _under(store: Store, path: bytes, entry: Entry) -> Iterable[tuple[bytes, Entry]]:
    return store.trees.walk(entry.id, path) if entry.is_folder else [(path, entry)]


def _page(items: Iterable[_T], skip: int, limit: int) -> tuple[list[_T], int | None]:
    _check_page(skip, limit)
    limit = min(limit, MAX_ITEMS)
    page = list(islice(items, skip, skip + limit + 1))
    return page[:limit], skip + limit if len(page) > limit else None


def _check_page(skip: int, limit: int) -> None:
    if not 0 <= skip < 1 << 48 or limit < 1:
        raise Usage("that page cannot exist", "lines count from 1, `skip` from 0, and `limit` is at least 1")
