"""Change other programs' settings files, and leave everything else in them as the user had it."""

from __future__ import annotations

import codecs
import json
import re
import stat
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from overtrace.store.errors import Refused
from overtrace.system.durable import replace_file
from overtrace.system.log import ignoring


class Changes:
    """New contents, held back until every file has proved readable. Empty text removes a file."""

    def __init__(self) -> None:
        self._texts: dict[Path, str] = {}

    def read(self, file: Path) -> str:
        """With plain line feeds and no byte order mark."""
        try:
            return file.read_text(encoding="utf-8-sig")
        except FileNotFoundError:
            return ""
        except UnicodeDecodeError:
            raise unusable(file, "is not UTF-8 text", "save it as UTF-8") from None

    def set(self, file: Path, text: str) -> None:
        if text != self.read(file):
            self._texts[file] = text

    @contextmanager
    def json(self, file: Path) -> Iterator[dict[str, Any]]:
        """The file's object, to change in place."""
        text = self.read(file)
        try:
            before, settings = (json.loads(text.strip() or "{}") for _ in range(2))
        except (ValueError, RecursionError) as error:
            raise unusable(
                file, f"is not plain JSON ({error})", "correct it, or take its comments out"
            ) from None
        if not isinstance(settings, dict):
            raise unusable(file, "does not hold a JSON object", "correct it")
        yield settings
        if settings != before:
            indent = re.search(r"\n([ \t]+)", text)
            written = json.dumps(settings, indent=indent[1] if indent else 2, ensure_ascii=False)
            ending = "\n" if text.endswith("\n") or not text else ""
            self._texts[file] = written + ending if settings else ""

    def write(self) -> list[str]:
        for file, text in self._texts.items():
            # A symlink into the user's dotfiles stays one.
            target = file.resolve()
            if text or file.is_symlink():
                _replace(target, text or "{}\n" * (file.suffix == ".json"))
            else:
                file.unlink()
                with ignoring(OSError):
                    file.parent.rmdir()
        return list(map(str, self._texts))


def parse_toml(file: Path, text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise unusable(file, f"is not valid TOML ({error})", "correct that line") from None


def unusable(file: Path, problem: str, remedy: str) -> Refused:
    return Refused(f"{file} {problem}, so nothing was changed", f"{remedy}, and run this again")


def _replace(file: Path, text: str) -> None:
    old, mode = (file.read_bytes(), stat.S_IMODE(file.stat().st_mode)) if file.exists() else (b"", 0o600)
    mark = codecs.BOM_UTF8 if old.startswith(codecs.BOM_UTF8) else b""
    # JSON can spell half a surrogate pair, and gets it back in the same spelling.
    content = text.replace("\n", "\r\n" if b"\r\n" in old else "\n").encode(errors="backslashreplace")
    file.parent.mkdir(parents=True, exist_ok=True)
    replace_file(file, mark + content, mode)
