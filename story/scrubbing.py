"""The one way from raw text to stored text: scrub it, then cap it."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from overtrace.worktree.secrets import (
    REDACTED,
    SHORTEST_KNOWN,
    find_credential,
    is_secret_variable,
    scrub,
)

from .env_files import find_env_files
from .library import printable

LONGEST_EXCERPT = 2000
# How much is scrubbed for one excerpt. The margin keeps a secret that straddles the cap recognisable.
LONGEST_RAW = 4 * LONGEST_EXCERPT
LARGEST_ENV_FILE = 1 << 20

# Settings such as NODE_ENV=production would otherwise blank an everyday word in every story.
_ORDINARY = {
    *("production", "development", "staging", "testing", "default", "enabled", "disabled"),
    *("localhost", "127.0.0.1", "0.0.0.0"),
}
_WORD_CHARACTERS = "".join(map(chr, range(33, 127)))
_SETTING = r"""(?m)^[ \t#]*+(?:export\s+)?[\w.-]++[ \t]*[=:][ \t]*(?:"((?:[^"\\]|\\.)*+)"|'([^']*+)'|(.*))"""


class Scrubber:
    """Removes whatever looks like a secret, and the values that this repository is known to keep private."""

    def __init__(self, known: Iterable[str] = ()) -> None:
        self._known: set[str] = set()
        self.learn(known)

    @classmethod
    def for_folder(cls, root: Path, environ: Mapping[str, str], store_folder: Path) -> Scrubber:
        """Knows the values in the folder's `.env` files, and those of the secret variables."""
        scrubber = cls(value for name, value in environ.items() if is_secret_variable(name))
        scrubber.learn_files(find_env_files(root, store_folder))
        return scrubber

    def learn(self, values: Iterable[str]) -> None:
        self._known.update(v for v in values if len(v) >= SHORTEST_KNOWN and v.lower() not in _ORDINARY)

    def learn_files(self, files: Iterable[bytes]) -> None:
        for file in filter(os.path.isfile, files):
            with suppress(OSError), open(file, encoding="utf-8-sig", errors="replace") as stream:
                self.learn(env_values(stream.read(LARGEST_ENV_FILE)))

    def clean(self, text: str) -> str:
        return scrub(printable(text), self._known)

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
        yield from re.findall(r"://[^\s:/@]*:([^\s/]+)@", value)


def cut(text: str, length: int) -> str:
    """Cut between words, so that no half of a secret is left to go unrecognised."""
    if len(text) <= length:
        return text
    # Only ASCII is given up: some scripts have no spaces, and no key is written in them.
    return text[: length - 1].rstrip(_WORD_CHARACTERS).rstrip() + " …"
