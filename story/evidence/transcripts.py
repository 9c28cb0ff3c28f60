"""Stream Claude Code and Codex transcripts as plain entries. Nothing here is stored."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO, Literal, NamedTuple

import msgspec

# A longer line holds an image or a whole file. Decoding it would cost several times its size.
LONGEST_RECORD = 8 << 20
# Calls whose result never came must not pile up.
MOST_OPEN_CALLS = 64
MOST_SUBAGENTS = 100

_BOOKKEEPING = re.compile(
    r"attachment|system|summary|queue-operation|last-prompt|cost-state|mode|call-started|tools-used|progress"
    r"|api-request.*|file-history-snapshot|atis-latch|event_msg|compacted|token_usage_record|world_state"
)
_STILL_RUNNING = r"Process running with session|running in (?:the )?background|moved to the background"
_NOT_TYPED = re.compile(r"\s*(?:<[a-z_-]+>|# AGENTS\.md|\[Request interrupted|Caveat:)")


class Entry(NamedTuple):
    """A `request` or `statement` has `text`. An `edit` has a `path`, new `text` and `before`, which is None
    when the whole file was replaced. A `read` has a `path` and the `output`. A `command` has its line in
    `text`, its `output`, and its exit `status` if that is known."""

    kind: Literal["request", "statement", "edit", "read", "command"]
    time: float
    text: str
    path: str = ""
    before: str | None = ""
    output: str = ""
    status: int | None = 0


class Transcript:
    """Iterate for the entries. `skipped` then counts the records that were cut off, too long or unknown."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.agent = "claude"
        self.skipped = 0
        self._folder = ""
        self._time = 0.0
        self._calls: dict[str, list[Entry]] = {}

    def __iter__(self) -> Iterator[Entry]:
        with _open(self.path) as file:
            while line := file.readline(LONGEST_RECORD):
                if len(line) == LONGEST_RECORD:
                    while line and not line.endswith(b"\n"):
                        line = file.readline(LONGEST_RECORD)
                    self.skipped += 1
                elif not line.isspace():
                    try:
                        yield from self._read(msgspec.json.decode(line.removeprefix(b"\xef\xbb\xbf")))
                    except (
                        ValueError,
                        LookupError,
                        TypeError,
                        AttributeError,
                        RecursionError,
                        OverflowError,
                    ):
                        # The formats are internal and change between releases.
                        self.skipped += 1

    def _read(self, record: dict[str, Any]) -> list[Entry]:
        kind = record["type"]
        if _BOOKKEEPING.fullmatch(kind):
            return []
        if "timestamp" in record:
            self._time = max(0.0, datetime.fromisoformat(record["timestamp"]).timestamp())
        if kind in ("session_meta", "turn_context"):
            self.agent, self._folder = "codex", _string(record["payload"].get("cwd", self._folder))
            return []
        if kind == "response_item":
            return self._codex(record["payload"])
        self._folder = _string(record.get("cwd", self._folder))
        return self._claude(record, {"user": "request", "assistant": "statement"}[kind] == "request")

    def _claude(self, record: dict[str, Any], from_user: bool) -> list[Entry]:
        content = record["message"]["content"]
        typed = not (record.get("isMeta") or record.get("isCompactSummary") or record.get("isSidechain"))
        entries = []
        blocks: list[dict[str, Any]] = (
            [{"type": "text", "text": content}] if isinstance(content, str) else content
        )
        for block in blocks:
            if block["type"] == "text" and (typed or not from_user):
                entries += self._said(from_user, block["text"])
            elif block["type"] == "tool_use":
                self._begin(block["id"], self._claude_call(block["name"], block["input"]))
            elif block["type"] == "tool_result":
                entries += self._close(
                    block["tool_use_id"], block.get("content", ""), not block.get("is_error")
                )
        return entries

    def _claude_call(self, tool: str, given: dict[str, Any]) -> list[Entry]:
        if tool == "Bash":
            status = None if given.get("run_in_background") else 0
            return [Entry("command", self._time, _string(given["command"]), status=status)]
        if tool == "Read":
            return [Entry("read", self._time, "", _string(given["file_path"]))]
        if tool == "Write":
            return [self._edit(given["file_path"], given["content"], None)]
        if tool in ("Edit", "MultiEdit"):
            edits = given.get("edits", [given])
            return [self._edit(given["file_path"], e["new_string"], _string(e["old_string"])) for e in edits]
        return []

    def _codex(self, item: dict[str, Any]) -> list[Entry]:
        kind = item["type"]
        if kind == "message" and item["role"] in ("user", "assistant"):
            texts = [block["text"] for block in item["content"] if "text" in block]
            return [entry for text in texts for entry in self._said(item["role"] == "user", text)]
        if kind == "custom_tool_call" and item["name"] == "apply_patch":
            self._begin(item["call_id"], self._patch(item["input"]))
        elif kind == "function_call" and item["name"] == "exec_command":
            command = _string(msgspec.json.decode(item["arguments"])["cmd"])
            self._begin(item["call_id"], self._patch(command) or [Entry("command", self._time, command)])
        elif kind in ("function_call_output", "custom_tool_call_output"):
            output = _joined(item["output"])
            failure = r"(?:exited with code|Exit code:?) [1-9]|apply_patch verification failed"
            return self._close(item["call_id"], output, not re.search(failure, output[:500]))
        return []

    def _patch(self, patch: str) -> list[Entry]:
        parts = re.split(r"(?m)^\*\*\* (Add|Update|Delete) File: (.+)$", patch)
        edits = []
        for action, path, body in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
            added, removed = ("\n".join(re.findall(rf"(?m)^\{sign}(.*)", body)) for sign in "+-")
            edits.append(self._edit(path.strip(), added, removed if action == "Update" else None))
        return edits

    def _said(self, from_user: bool, text: str) -> list[Entry]:
        if not text.strip() or (from_user and _NOT_TYPED.match(text)):
            return []
        return [Entry("request" if from_user else "statement", self._time, text)]

    def _edit(self, path: str, text: str, before: str | None) -> Entry:
        return Entry("edit", self._time, _string(text), os.path.normpath(Path(self._folder, path)), before)

    def _begin(self, call: str, entries: list[Entry]) -> None:
        if entries:
            self._calls[call] = entries
        if len(self._calls) > MOST_OPEN_CALLS:
            del self._calls[next(iter(self._calls))]

    def _close(self, call: str, output: Any, ok: bool) -> list[Entry]:
        """A call counts once its result is in. An edit that failed changed nothing."""
        text = _joined(output)
        # A command may also have been denied, or left running. Neither says how it went.
        said = re.search(r"(?:exited with code|Exit code:?) (\d{1,3})\b", text[:500])
        is_unknown = not ok or re.search(_STILL_RUNNING, text[:500])
        status = int(said[1]) if said and not ok else None if is_unknown else 0
        return [
            entry._replace(output=text, status=None if entry.status is None else status)
            for entry in self._calls.pop(call, [])
            if ok or entry.kind == "command"
        ]


def _string(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(value)
    return value


def _joined(content: Any) -> str:
    return content if isinstance(content, str) else "\n".join(block.get("text", "") for block in content)


class TranscriptFolders:
    """Where the agents keep their transcripts. No other file is ever read as one."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        home = Path(environ.get("HOME") or Path.home())
        self._claude = Path(environ.get("CLAUDE_CONFIG_DIR") or home / ".claude", "projects").resolve()
        self._codex = Path(environ.get("CODEX_HOME") or home / ".codex", "sessions").resolve()

    def admit(self, named: str | Path) -> Path | None:
        """A sandbox can name any path, and can leave symlinks among the transcripts."""
        if "\0" in os.fspath(named):
            return None
        path = Path(os.path.realpath(named))
        is_inside = path.is_relative_to(self._claude) or path.is_relative_to(self._codex)
        is_file = is_inside and path.suffix == ".jsonl" and os.path.isfile(path)
        return path if is_file and os.access(path, os.R_OK) else None

    def held_in(self, folders: Sequence[Path], since: float) -> list[Path]:
        """Conversations that were held in or under one of these folders, and went on after `since`."""

        def recent(paths: Iterable[Path]) -> list[Path]:
            return [path for path in filter(None, map(self.admit, paths)) if path.stat().st_mtime >= since]

        found = []
        for folder in folders:
            found += recent(self._claude.glob(re.sub(r"[^A-Za-z0-9]", "-", str(folder)) + "*/*.jsonl"))
        names = [msgspec.json.encode(os.fsencode(folder).decode(errors="replace"))[:-1] for folder in folders]
        for path in recent(self._codex.glob("*/*/*/rollout-*.jsonl")):
            with _open(path) as file:
                head = file.readline(1 << 16)
            if any(name in head for name in names):
                found.append(path)
        return sorted(set(found))

    def with_subagents(self, path: Path) -> list[Path]:
        """A conversation's own file, then those of the subagents that it started."""
        others = sorted((path.parent / path.stem).glob("subagents/agent-*.jsonl"))[:MOST_SUBAGENTS]
        return [path, *filter(None, map(self.admit, others))]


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
