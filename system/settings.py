"""Settings files: the repository's `.overtrace.toml` and the user's `config.toml`."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path
from typing import Any, TypeVar

from overtrace.store.errors import Usage

REPOSITORY_FILE = ".overtrace.toml"
LARGEST_FILE = 1 << 20
_LARGEST_NUMBER = 10**9

# Each file's keys. A table lists its own, except those that their readers check.
_Keys = dict[str, tuple[str, ...]]
REPOSITORY_KEYS: _Keys = {"allow": (), "retention": ("days",), "story": ()}
USER_KEYS: _Keys = {
    "agents": (),
    "hooks": ("background", "ask"),
    "retention": ("days",),
    "runs": ("notify", "resident"),
    "sandbox": ("readable", "writable", "env", "host_ports", "allow_hosts", "host_net", "no_net"),
}

_T = TypeVar("_T")
_KINDS = {bool: "true or false", int: "a whole number", str: "a string", list: "a list", dict: "a table"}


class Settings:
    """One table of a settings file. Each feature reads its own keys."""

    def __init__(self, file: Path, values: dict[str, Any], prefix: str = "") -> None:
        self.file = file
        self._values = {key.lower(): value for key, value in values.items()}
        self._prefix = prefix

    @classmethod
    def read(cls, file: Path, known: _Keys) -> Settings:
        """A missing file has no settings. A mistyped key is an error, or its default would hold unnoticed."""
        if not file.exists():
            return cls(file, {})
        if not file.is_file():
            raise Usage(f"{file} is not a file", "remove it, or put a TOML file there")
        with open(file, "rb") as stream:
            settings = cls(file, _parse(file, stream.read(LARGEST_FILE + 1)))
        settings.allow_only(known)
        for table, keys in known.items():
            if keys:
                settings.table(table).allow_only(keys)
        return settings

    def allow_only(self, known: Collection[str]) -> None:
        for key in sorted(self.names.difference(known)):
            hint = f"use one of: {', '.join(known)}"
            if self._prefix and key == "allow":
                hint = f"put it above the first [table] of the repository's {REPOSITORY_FILE}"
            elif not self._prefix and key in REPOSITORY_KEYS:
                hint = f"it belongs in the repository's {REPOSITORY_FILE}"
            elif not self._prefix and key in USER_KEYS:
                hint = "only your own ~/.config/overtrace/config.toml can set it"
            raise Usage(f"{self._prefix}{key[:80]} in {self.file} is not a setting", hint)

    def get(self, key: str, default: _T) -> _T:
        """The value, which must have the type of `default`."""
        value: _T = self._values.get(key, default)
        if type(value) is not type(default):
            raise self.wrong(key, _KINDS[type(default)])
        if isinstance(value, int) and abs(value) > _LARGEST_NUMBER:
            raise self.wrong(key, f"at most {_LARGEST_NUMBER:,}")
        return value

    @property
    def names(self) -> set[str]:
        return set(self._values)

    def strings(self, key: str) -> list[str]:
        values: list[str] = self.get(key, [])
        if not all(isinstance(value, str) for value in values):
            raise self.wrong(key, "a list of strings")
        if any("\0" in value for value in values):
            raise self.wrong(key, "free of NUL characters")
        return values

    def table(self, key: str) -> Settings:
        return Settings(self.file, self.get(key, {}), f"{self._prefix}{key}.")

    def wrong(self, key: str, expected: str) -> Usage:
        return Usage(f"{self._prefix}{key} in {self.file} must be {expected}", "correct it")


def parse_toml(text: str) -> dict[str, Any]:
    """Raises `ValueError` for whatever is malformed or extreme, in bounded time."""
    import re
    import tomllib

    # The parser's time and memory grow with the square of a dotted key's length.
    part = r"""[ \t]*+(?:[\w-]++|"(?>(?:[^"\\\n]|\\.)*)"|'[^'\n]*+')[ \t]*+\."""
    if re.search(rf"(?m)(?:^[ \t]*+\[{{0,2}}|[{{,])(?:{part}){{50}}", text):
        raise ValueError("a key has more than 50 parts")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise ValueError("a value is nested too deeply") from None
    except ValueError as error:
        if isinstance(error, tomllib.TOMLDecodeError):
            raise
        raise ValueError("a number has too many digits") from None


def _parse(file: Path, data: bytes) -> dict[str, Any]:
    if len(data) > LARGEST_FILE:
        raise Usage(f"{file} is larger than {LARGEST_FILE >> 20} MiB", "shorten it")
    try:
        return parse_toml(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise Usage(f"{file} is not UTF-8 text", "save it as UTF-8") from None
    except ValueError as error:
        raise Usage(f"{file} is not valid TOML: {str(error)[:200]}", "correct that line") from None
