"""Recognise a secret that has no form of its own, by the name that it is given: `password = "..."`.

The scrubber may blank any such value. A find here stops a sync, so it takes only the clear cases.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from .patterns import looks_random

_CLUES = (b"pass", b"pwd", b"secret", b"token", b"key")
_SETTING = re.compile(
    rb"""(?ix) (?: (?P<password> pass(?:word|wd|phrase) | (?<![a-z])pass | (?<=_)pwd )
        | secret | token | key )
    ["']?\]? (?: :\ ?(?:str|string)(?=\ ?=) )? [ \t]{0,40} (?P<sign> => | := | [=:] ) [ \t]{0,40}
    (?: [bru]?(?P<quote>["'`]) (?P<quoted> (?>(?:(?!(?P=quote))[!-~]){6,200}) ) (?P=quote)
        | (?P<bare> [\w!@\#%^*+/=~.-]{6,200}+ ) (?= [ \t]*+ (?:[\r\n]|\Z) | \ [\#-] ) )"""
)
_KEY_NAME = re.compile(rb"(?i)(?:api|access|secret|private|signing|encryption|master|account|auth)[_-]?\Z")
# Templates, paths, addresses, versions, rules and hashes, and words that say "not the real one".
_STAND_IN = re.compile(
    r"(?i)\A[$<{\[%/.^~]|[$#]\{|\{\{|://|\||\A\w+\$\d+\$|example|dummy|fake|test|sample|change_?-?me|your|xxx"
    r"|placeholder|redacted"
)
_EVERYDAY = re.compile(r"pass|secret|foo|required|invalid|missing|hidden|default|postgres|optional")
_TESTS = re.compile(rb"(?i)(?:\A|[/._-])(?:tests?|specs?|conftest|fixtures?|mocks?|examples?)(?:[/._-]|\Z)")
# Where a value without quotes is a variable.
_CODE = re.compile(rb"\.(?:pyi?|[cm]?[jt]sx?|go|rs|rb|java|kt|swift|php|c|cc|cpp|h|cs|lua|exs?|scala|dart)\Z")


def find_password(data: bytes, path: bytes = b"") -> str | None:
    """The kind of secret that is spelled out in a file, or in a text if there is no path."""
    for found in _settings(data):
        value = (found["quoted"] or found["bare"]).decode()
        if _STAND_IN.search(value) or (found["bare"] and _CODE.search(path)):
            continue
        if is_generated(value):
            return "password" if found["password"] else "secret key"
        # Tests are full of made-up passwords.
        if found["password"] and not _TESTS.search(path) and _is_chosen(value, found):
            return "password"
    return None


def _settings(data: bytes) -> Iterator[re.Match[bytes]]:
    """Searching for each clue is many times quicker than trying the pattern at every byte."""
    lower = data.lower()
    for clue in _CLUES:
        at = -1
        while (at := lower.find(clue, at + 1)) >= 0:
            found = _SETTING.match(data, at)
            if found and (clue != b"key" or _KEY_NAME.search(data[max(0, at - 12) : at])):
                yield found


def is_generated(value: str) -> bool:
    is_hex = re.fullmatch(r"(?=.*[a-f])(?=.*\d)[0-9a-f-]{24,}", value)
    return len(value) >= 16 and bool(is_hex or looks_random(value))


def _is_chosen(value: str, found: re.Match[bytes]) -> bool:
    if re.search("[A-Za-z]", value) and re.search(r"[\d!@#%^&*]", value):
        return True
    # Plain words count only where they are assigned. After a colon they are mostly labels and types.
    is_assigned = found["quoted"] and found["sign"] == b"="
    return bool(is_assigned and re.fullmatch("[a-z-]{8,}", value) and not _EVERYDAY.search(value))
