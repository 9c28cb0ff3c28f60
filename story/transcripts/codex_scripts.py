"""The JavaScript that Codex sends to its `exec` tool, for the releases that log no event for its commands."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import NamedTuple

import msgspec

_STRING = r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|`(?:[^`\\$]|\\.|\$(?!\{))*`"""
# Strings are matched too, so that a call is not found inside one.
_PARTS = re.compile(
    rf"""(?s)\btools\.(?P<tool>\w+)\(|(?P<key>\w+)["']?\s*:\s*(?P<value>{_STRING}|\d+)(?=\s*[,}}])"""
    rf"""|(?P<loop>\b(?:for|while|if|map|forEach)\s*\()|(?!["']\w+["']\s*:)(?:{_STRING})"""
)


class Script(NamedTuple):
    # Each call's tool, and those of its arguments that are literals.
    calls: list[tuple[str, dict[str, str]]]
    # It makes one call, once, so what it prints is that call's.
    is_single: bool


class Result(msgspec.Struct):
    """What a command gives a script. It has a `session_id` while it still runs."""

    output: str
    exit_code: int | None = None
    session_id: int | None = None


def read_script(source: str) -> Script:
    calls: list[tuple[str, dict[str, str]]] = []
    may_repeat = False
    for part in _PARTS.finditer(source):
        if part["tool"]:
            calls.append((part["tool"], {}))
        elif part["key"] and calls:
            calls[-1][1].setdefault(part["key"], _literal(part["value"]))
        may_repeat |= bool(part["loop"]) and not calls
    return Script(calls, len(calls) == 1 and not may_repeat)


def read_result(printed: str) -> Result:
    """A script prints the whole result as JSON, or else words of its own, which tell no status."""
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(printed, type=Result)
    return Result(printed)


def _literal(value: str) -> str:
    escapes = {"n": "\n", "t": "\t"}
    return value if value.isdigit() else re.sub(r"(?s)\\(.)", lambda m: escapes.get(m[1], m[1]), value[1:-1])
