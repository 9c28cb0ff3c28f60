"""Find agents' transcripts, and stream their entries."""

from __future__ import annotations

import hashlib
import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import msgspec

from overtrace.system.disk import status_of

from .claude import Claude
from .codex import Codex
from .entries import Entry, Parser
from .gemini import Gemini

# A longer line holds an image or a whole file. Decoding it would cost several times its size.
LONGEST_RECORD = 8 << 20
MOST_SUBAGENTS = 100

_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError)
_CODEX_PARENT = re.compile(rb'"thread_spawn": ?\{[^{}]*"parent_thread_id": ?"([\w-]+)"')


class Transcript:
    """Iterate for the entries. `skipped` then counts the records that were cut off, too long or malformed."""

    def __init__(self, path: Path, parser: Parser, is_subagents: bool = False) -> None:
        self.path = path
        self.parser = parser
        self.skipped = 0
        self._is_subagents = is_subagents

    def __iter__(self) -> Iterator[Entry]:
        for record in self._records():
            try:
                entries = self.parser.parse(msgspec.json.decode(record.removeprefix(b"\xef\xbb\xbf")))
            except _MALFORMED:  # the formats are internal, and change between releases
                self.skipped += 1
                continue
            for entry in entries:
                is_delegated = self._is_subagents or entry.by_subagent
                # What a subagent is asked is the words of its parent, and not a person's.
                if not (is_delegated and entry.kind == "request"):
                    yield entry._replace(by_subagent=is_delegated)

    def _records(self) -> Iterator[bytes]:
        with _open(self.path) as file:
            if self.path.suffix == ".json":
                yield file.read(LONGEST_RECORD)
                return
            while line := file.readline(LONGEST_RECORD):
                if len(line) == LONGEST_RECORD:
                    while line and not line.endswith(b"\n"):
                        line = file.readline(LONGEST_RECORD)
                    self.skipped += 1
                elif not line.isspace():
                    yield line


class TranscriptFolders:
    """Where the agents keep their transcripts. No other file is ever read as one."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        home = Path(environ.get("HOME") or Path.home())
        self._claude = Path(environ.get("CLAUDE_CONFIG_DIR") or home / ".claude", "projects").resolve()
        self._codex = Path(environ.get("CODEX_HOME") or home / ".codex", "sessions").resolve()
        self._gemini = Path(environ.get("GEMINI_CLI_HOME") or home, ".gemini/tmp").resolve()

    def admit(self, named: str | Path) -> Path | None:
        """A sandbox can name any path, and can leave symlinks among the transcripts."""
        if "\0" in os.fspath(named):
            return None
        path = Path(os.path.realpath(named))
        if path.is_relative_to(self._gemini):
            is_inside = path.relative_to(self._gemini).parts[1:2] == ("chats",)
            is_inside &= path.suffix in (".json", ".jsonl")
        else:
            is_inside = path.is_relative_to(self._claude) or path.is_relative_to(self._codex)
            is_inside &= path.suffix == ".jsonl"
        return path if is_inside and os.path.isfile(path) and os.access(path, os.R_OK) else None

    def held_in(self, folders: Sequence[Path], since: float) -> list[Path]:
        """Conversations that were held in or under one of these folders, and went on after `since`."""
        found = []
        for folder in folders:
            name = re.sub(r"[^A-Za-z0-9]", "-", str(folder))
            found += self._recent(self._claude.glob(f"{name}*/*.jsonl"), since)
        names = [msgspec.json.encode(os.fsencode(folder).decode(errors="replace"))[:-1] for folder in folders]
        for path in self._recent(self._codex.glob("*/*/*/rollout-*.jsonl"), since):
            head = _head(path)
            if any(name in head for name in names) and not _CODEX_PARENT.search(head):
                found.append(path)
        hashes = [hashlib.sha256(os.fsencode(folder)).hexdigest().encode() for folder in folders]
        for path in self._recent(self._gemini.glob("*/chats/session-*"), since):
            if any(map(_head(path).__contains__, hashes)):
                found.append(path)
        return sorted(set(found))

    def with_subagents(self, path: Path, since: float) -> list[Transcript]:
        """A conversation's own transcript, then those of the subagents that it started."""
        own = self._parser(path)
        others: Iterable[Path]
        if isinstance(own, Codex):
            rollouts = self._recent(self._codex.glob("*/*/*/rollout-*.jsonl"), since)
            parents = ((each, _CODEX_PARENT.search(_head(each))) for each in rollouts)
            others = (each for each, parent in parents if parent and path.stem.endswith(parent[1].decode()))
        elif isinstance(own, Gemini):
            session = re.search(rb'"sessionId": ?"([\w-]+)"', _head(path))
            others = path.parent.glob(f"{session[1].decode()}/*.jsonl") if session else ()
        else:
            others = (path.parent / path.stem).glob("subagents/**/agent-*.jsonl")
        newest = sorted(self._recent(others, 0), key=lambda each: -each.stat().st_mtime)[:MOST_SUBAGENTS]
        if isinstance(own, Claude):
            own.reads_progress = not newest
        return [Transcript(path, own), *(Transcript(each, type(own)(), True) for each in newest)]

    def is_interactive(self, named: str) -> bool | None:
        """Whether a person is at the keyboard. None if the transcript does not say."""
        path = self.admit(named) if named else None
        if path is None:
            return None
        parser = self._parser(path)
        # A session can be resumed headless, so Claude Code's newest records decide.
        with suppress(FileNotFoundError), _open(path) as file:
            if isinstance(parser, Claude):
                file.seek(max(0, os.fstat(file.fileno()).st_size - (1 << 20)))
            lines = file.read(1 << 20).split(b"\n")
            for line in islice(reversed(lines) if isinstance(parser, Claude) else lines, 200):
                with suppress(*_MALFORMED):
                    parser.parse(msgspec.json.decode(line))
                if parser.is_interactive is not None:
                    break
        return parser.is_interactive

    def _parser(self, path: Path) -> Parser:
        if path.is_relative_to(self._codex):
            return Codex()
        return Gemini() if path.is_relative_to(self._gemini) else Claude()

    def _recent(self, paths: Iterable[Path], since: float) -> list[Path]:
        admitted = filter(None, map(self.admit, paths))
        return [path for path in admitted if (status := status_of(path)) and status.st_mtime >= since]


def _head(path: Path) -> bytes:
    """Enough of a transcript's start to tell whose it is."""
    try:
        with _open(path) as file:
            return file.read(1 << 12) if path.suffix == ".json" else file.readline(1 << 16)
    except FileNotFoundError:  # agents delete old transcripts
        return b""


def _open(path: Path) -> BinaryIO:
    """Open what `admit` passed, even if something else has been put in its place meanwhile."""
    file = open(path, "rb", opener=lambda name, flags: os.open(name, flags | getattr(os, "O_NONBLOCK", 0)))  # noqa: SIM115
    status = os.fstat(file.fileno())
    if not (
        stat.S_ISREG(status.st_mode) and path.resolve() == path and os.path.samestat(status, path.lstat())
    ):
        file.close()
        raise FileNotFoundError(path)
    return file
