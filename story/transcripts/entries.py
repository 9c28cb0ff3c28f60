"""What a transcript is read as, and what the agents' parsers share."""

from __future__ import annotations

import os
import re
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

# Calls whose result never came must not pile up.
_MOST_REMEMBERED = 256
_NOT_TYPED = re.compile(
    r"\s*(?:<[a-z_-]+[ >]|# AGENTS\.md|\[Request interrupted|Caveat:|Stop hook feedback:|Tool loaded\.$)"
)
# Editors and other programs that drive an agent put elements of their own before what the user typed.
_PREAMBLE = re.compile(r"(?s)\A(?:\s*<(?!task-notification)([a-z_-]+)[ >].*?</\1>)+\s*")

_V = TypeVar("_V")
Record = dict[str, Any]


class Entry(NamedTuple):
    """One thing that happened in a conversation.

    A `request`, a `statement`, an approved `plan` and the `answer` to a question have `text`. An `edit` has
    a `path`, new `text` and `before`, which is None when the whole file was replaced. A `read` has a `path`
    and the `output`. A `command` has its line in `text`, its folder in `path`, its `output`, and its exit
    `status` if that is known. A `tool` is any other call, named in `text`.
    """

    kind: Literal["request", "statement", "plan", "answer", "edit", "read", "command", "tool"]
    time: float
    text: str
    path: str = ""
    before: str | None = ""
    output: str = ""
    status: int | None = 0
    by_subagent: bool = False
    # The output may lack its end, or hold that of other commands.
    is_partial: bool = False


class Parser:
    """Turns one agent's records into entries. A record of a type that it does not know is bookkeeping."""

    agent = ""

    def __init__(self) -> None:
        # Where the agent was working.
        self.folder = ""
        self.time = 0.0
        # None where the transcript does not say whether a person is at the keyboard.
        self.is_interactive: bool | None = None
        self.calls: dict[str, list[Entry]] = {}

    def parse(self, record: Record) -> list[Entry]:
        raise NotImplementedError

    def set_time(self, record: Record) -> None:
        if "timestamp" in record:
            self.time = max(0.0, datetime.fromisoformat(record["timestamp"]).timestamp())

    def said(self, from_user: bool, text: str) -> list[Entry]:
        text = _PREAMBLE.sub("", text) if from_user else text
        if not text.strip() or (from_user and _NOT_TYPED.match(text)):
            return []
        return [Entry("request" if from_user else "statement", self.time, text)]

    def edit(self, path: str, text: str, before: str | None) -> Entry:
        return Entry("edit", self.time, string(text), os.path.normpath(Path(self.folder, path)), before)

    def command(self, line: str, folder: str | None = None) -> Entry:
        return Entry("command", self.time, string(line), os.path.join(self.folder, folder or ""))

    def answer(self, question: Record, chosen: str) -> Entry:
        """The question and what was chosen, then on a line of its own what was not."""
        options = {
            string(each["label"]): f"{each['label']} ({each['description']})"
            if each.get("description")
            else each["label"]
            for each in question.get("options") or ()
        }
        picked = [label for label in options if label == chosen or label in chosen.split(", ")]
        others = [text for label, text in options.items() if label not in picked]
        text = f"{question['question']} Answer: {'; '.join(options[each] for each in picked) or chosen}"
        return Entry("answer", self.time, text + (f"\nNot chosen: {'; '.join(others)}" if others else ""))


def remember(recent: dict[str, _V], key: str, value: _V) -> None:
    recent[key] = value
    if len(recent) > _MOST_REMEMBERED:
        del recent[next(iter(recent))]


def string(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(value)
    return value


def joined(content: Any) -> str:
    """The text of a string, or of a list of blocks."""
    return content if isinstance(content, str) else "\n".join(block.get("text", "") for block in content)


def exit_status(output: str) -> int | None:
    """As the agents' shell tools put it at the top of their output."""
    said = re.search(r"(?:exited with code|Exit code:?) (\d{1,3})\b", output[:500])
    return int(said[1]) if said else None
