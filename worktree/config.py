"""Settings files: the repository's `.overtrace.toml` and the user's `config.toml`."""

from __future__ import annotations

from pathlib import Path
from typing import Any, TypeVar

from overtrace.store.errors import Usage

REPOSITORY_FILE = ".overtrace.toml"

_T = TypeVar("_T")
_KINDS = {bool: "true or false", int: "a whole number", str: "a string", list: "a list", dict: "a table"}


class Settings:
    """One table of a settings file. Each feature reads its own keys."""

    def __init__(self, file: Path, values: dict[str, Any], prefix: str = "") -> None:
        self.file = file
        self._values = {key.lower(): value for key, value in values.items()}
        self._prefix = prefix

    @classmethod
    def read(cls, file: Path) -> Settings:
        """A missing file has no settings."""
        if not file.exists():
            return cls(file, {})
        import tomllib

        try:
            return cls(file, tomllib.loads(file.read_text(encoding="utf-8-sig")))
        except UnicodeDecodeError:
            raise Usage(f"{file} is not UTF-8 text", "save it as UTF-8") from None
        except tomllib.TOMLDecodeError as error:
            raise Usage(f"{file} is not valid TOML: {error}", "correct that line") from None

    def get(self, key: str, default: _T) -> _T:
        """The value, which must have the type of `default`."""
        value: _T = self._values.get(key, default)
        if type(value) is not type(default):
            raise self.wrong(key, _KINDS[type(default)])
        return value

    @property
    def names(self) -> set[str]:
        return set(self._values)

    def strings(self, key: str) -> list[str]:
        values: list[str] = self.get(key, [])
        if not all(isinstance(value, str) for value in values):
            raise self.wrong(key, "a list of strings")
        return values

    def table(self, key: str) -> Settings:
        return Settings(self.file, self.get(key, {}), f"{self._prefix}{key}.")

    def wrong(self, key: str, expected: str) -> Usage:
        return Usage(f"{self._prefix}{key} in {self.file} must be {expected}", "correct it")
