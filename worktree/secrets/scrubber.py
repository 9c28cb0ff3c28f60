"""The one way from raw text to stored text: scrub it, then cap it."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from overtrace.store.wording import printable
from overtrace.worktree.git.repository import Worktree

from .patterns import (
    REDACTED,
    SHORTEST_KNOWN,
    find_credential,
    is_env_name,
    is_secret_path,
    is_secret_variable,
    scrub,
    without_values,
)
from .private_files import find_private_files

LONGEST_EXCERPT = 2000
# How much is scrubbed for one excerpt. The margin keeps a secret that straddles the cap recognisable.
LONGEST_RAW = 4 * LONGEST_EXCERPT
LARGEST_PRIVATE_FILE = 1 << 20

# Settings such as NODE_ENV=production would otherwise blank an everyday word in every story.
_ORDINARY = {
    *("production", "development", "staging", "testing", "default", "enabled", "disabled"),
    *("localhost", "127.0.0.1", "0.0.0.0"),
}
_WORD_CHARACTERS = "".join(map(chr, range(33, 127)))
_SETTING = (
    r"""(?m)^[ \t#]*+(?:export\s+)?[\w.-]++[ \t]*[=:][ \t]*(?:"((?>(?:[^"\\]|\\.)*))"|'([^']*+)'|(.*))"""
)

# The same in JSON, YAML, INI or code, where a line may hold several and a name may be quoted.
_FIELD = (
    r"""(?<![\w.-])([\w.-]++)["']?\]?[ \t]*+(?:=>|[=:])[ \t]*+(?:"([^"\n]*+)"|'([^'\n]*+)'|([^\s{\[].*))"""
)
_URL_PASSWORD = r"://[^\s:/@]*+:([^\s/]{1,200})@"


class Scrubber:
    """Removes whatever looks like a secret, and the values that this repository is known to keep private."""

    def __init__(self, known: Iterable[str] = ()) -> None:
        self._known: set[str] = set()
        self.learn(known)

    @classmethod
    def for_worktree(cls, worktree: Worktree, environ: Mapping[str, str], store_folder: Path) -> Scrubber:
        """Knows the secrets in the worktree's private files, and in variables. A path is no secret."""
        values = (value for name, value in environ.items() if is_secret_variable(name))
        scrubber = cls(value for value in values if not (os.path.isabs(value) and os.path.exists(value)))
        scrubber.learn_files(find_private_files(worktree, store_folder))
        return scrubber

    def learn(self, values: Iterable[str]) -> None:
        self._known.update(v for v in values if len(v) >= SHORTEST_KNOWN and v.lower() not in _ORDINARY)

    def learn_files(self, files: Iterable[bytes]) -> None:
        for file in filter(os.path.isfile, files):
            with suppress(OSError), open(file, encoding="utf-8-sig", errors="replace") as stream:
                self.learn(private_values(file, stream.read(LARGEST_PRIVATE_FILE)))

    def clean(self, text: str) -> str:
        return scrub(printable(text), self._known)

    def without_known(self, text: str) -> str:
        """For text that should stay as it was written, even where it only looks like a secret."""
        return without_values(text, self._known)

    def excerpt(self, text: str) -> str:
        text = self.clean(cut(text, LONGEST_RAW).replace("\r\n", "\n")).strip()
        return cut(text, LONGEST_EXCERPT)

    def clean_data(self, value: Any, name: str = "") -> Any:
        """Scrub decoded JSON, in which a key can give its value away."""
        if isinstance(value, dict):
            return {self.clean(key): self.clean_data(item, key) for key, item in value.items()}
        if isinstance(value, list):
            return [self.clean_data(item, name) for item in value]
        if not isinstance(value, str):
            return value
        setting = f"{name}: {json.dumps(value[:100])}"
        is_named = name and scrub(setting) != setting and scrub(value[:100]) == value[:100]
        return REDACTED if is_named else self.clean(value)

    def finds_credential(self, name: str) -> bool:
        """The narrow test, for names, which often look random and cannot be altered."""
        return bool(find_credential(printable(name).encode())) or any(value in name for value in self._known)


def env_values(text: str) -> Iterator[str]:
    for double, single, bare in re.findall(_SETTING, text):
        value = double or single or re.split(r"\s#", bare)[0].strip()
        yield value
        yield from value.replace('\\"', '"').replace("\\n", "\n").splitlines()
        yield from re.findall(_URL_PASSWORD, value)


def private_values(path: bytes, text: str) -> Iterator[str]:
    """Every value of a file that is named like a secret. Of other settings, those that are so named."""
    if is_env_name(os.path.basename(path)):
        yield from env_values(text)
        return
    is_secret = is_secret_path(path)
    for name, double, single, bare in re.findall(_FIELD, text):
        # Unquoted, a value in code is an expression.
        is_code = path.endswith((b".py", b".php", b".rb", b".js", b".ts"))
        if is_secret or is_secret_variable(name):
            yield double or single or ("" if is_code else re.split(r"\s#", bare)[0].strip())
    yield from re.findall(_URL_PASSWORD, text)
    if is_secret:  # .netrc, then .pgpass and a file that holds only the secret
        yield from re.findall(r"\bpassword[ \t]+(\S+)", text)
        yield from (line.rpartition(":")[2] for line in re.findall(r"(?m)^[^\s\[]\S*+$", text))


def cut(text: str, length: int) -> str:
    """Cut between words, so that no half of a secret is left to go unrecognised."""
    if len(text) <= length:
        return text
    # Only ASCII is given up: some scripts have no spaces, and no key is written in them.
    return text[: length - 1].rstrip(_WORD_CHARACTERS).rstrip() + " …"
