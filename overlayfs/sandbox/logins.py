"""Take the logins out of a tool's settings file, and leave a file that the tool can still parse."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from overtrace.overlayfs.gitdir.settings import without_login
from overtrace.system.log import ignoring
from overtrace.system.settings import parse_toml
from overtrace.worktree.secrets.patterns import find_credential, is_secret_variable, scrub, without_url_tokens
from overtrace.worktree.secrets.scrubber import Scrubber

# Files in which a value may go on until a bracket closes.
_BRACKETED = (".gradle", ".kts", ".clj", ".edn", ".jl", "hex.config", ".terraformrc", ".tfrc", ".Rprofile")
_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*"|'[^']*\'""")
_SECRET_PART = re.compile(r"(?i)(?:^|_)(?:auth|authorization|authentication|pass|pwd|pat)(?:_|$)|login$")

# Logins inside a value that is otherwise worth keeping, each with what stays.
_IN_VALUES = (
    (re.compile(r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----.*?(?:-----END [A-Z ]*-----|\Z)"), ""),
    # A password with a slash in it, and a proxy's login with no scheme.
    (re.compile(r"(://)[^\s/:@]+:(?!\d+/)[^\s@]+@"), r"\1"),
    (re.compile(r"""(?i)(proxy["']?\s*[=:\s]\s*["']?)[^\s/:@"']+:(?!//)[^\s@]+@"""), r"\1"),
    # Conda's channels and Cloudsmith's repositories carry a token in the path.
    (re.compile(r"(://[^\s/]+)/t/[\w-]+(?=/)"), r"\1"),
    (re.compile(r"(://dl\.cloudsmith\.io/)(?!public/)\w+"), r"\1basic"),
)
_JAVA_OPTION = re.compile(r"""[ \t]*(?<![\w-])-D([\w.-]+)=(?:"[^"\n]*"|'[^'\n]*'|[^\s"'])*""")
_IN_COMMAND = re.compile(r"(?i)\bbearer\s+\S|\bauthorization\s*:|\bsshpass\b|--password\b")

# Maven's servers and NuGet's credentials hold only logins.
_XML_LOGIN = re.compile(r"(?is)<(servers|packageSourceCredentials|apikeys)\b[^>/]*>.*?</\1\s*>")
_XML_ELEMENT = re.compile(r"<([\w.-]+)>(?>(?:[^<]|<!\[CDATA\[(?s:.*?)\]\]>)*)</\1\s*>")
_XML_PAIR = re.compile(r"""<[\w.-]+\s[^<>]*?\b(?:key|name)=["']([^"']*)["'][^<>]*/>""")
_XML_ATTRIBUTE = re.compile(r"""\s(?!key=)([\w.-]+)=(?:"[^"]*"|'[^']*')""")

# A setting whose value goes on in the next lines, as in Java's properties, INI and YAML.
_FOLDED = re.compile(
    r"""(?m)^(?:(?:.*\\\r?\n)+.*|.*=\s*("{3}|'{3})(?s:.*?)\1.*"""
    r"""|([ \t]*)\S.*(?::[ \t]*[|>].?|=[ \t]*)\r?(?:\n\2[ \t].*)+)\n?"""
)
# Bundler names a login after its host.
_BUNDLER_LOGIN = re.compile(r"BUNDLE_(?!MIRROR__|BUILD__|LOCAL__|GEM__(?:TEST|MIT|COC|CI|LINTER)\b)\w*__")
_FIRST_NAME = re.compile(r"""\s*(?:export\s+|set\s+)?["']?(?://\S*:)?["':-]*([\w.-]+)["']?\s*[=: ({]""")
# `name = value`, Clojure's `:name value`, Erlang's `{name,value}` and Groovy's `name "value"`.
_NAME = re.compile(r"""([\w.-]++)["']?\s*=|(?<![\w/]):([\w-]++)\s|\{(\w++),|\b(\w++)[ (]["']""")
_COMMENT = re.compile(r"\s*(?:[#;%]|//\s)")


def without_logins(content: bytes, file: Path) -> bytes:
    if b"\0" in content:  # no text that we can search
        return b""
    text = os.fsdecode(content)
    if file.suffix == ".toml" or file.match(".cargo/config"):
        with ignoring(ValueError, RecursionError):  # a broken one is taken line by line
            table = parse_toml(content.decode("utf-8-sig"))
            kept = _clean_table(table)
            # Comments may hold old logins.
            is_clean = kept == table and _clean_lines(text, False) == text
            return content if is_clean else "".join(_toml_lines(kept)).encode()
    text = _clean_value(text)
    if text.lstrip("\ufeff \t\r\n").startswith("<"):
        text = _XML_LOGIN.sub("", text)
        for pattern in (_XML_ELEMENT, _XML_PAIR, _XML_ATTRIBUTE):
            text = pattern.sub(_unless_named_secret, text)
        return os.fsencode(scrub(text, guess=False))
    if re.match(r'\ufeff?\s*\{\s*"[^"]*"\s*:', text):
        return Scrubber().clean_settings(os.fsencode(text))
    return os.fsencode(_clean_lines(text, file.name.endswith(_BRACKETED)))


def _is_secret_name(name: str) -> bool:
    """Settings are spelt `gpr.key` and `nexusPwd`, as well as in the manner of variables."""
    words = re.sub(r"[.-]|(?<=[a-z])(?=[A-Z])", "_", name)
    return is_secret_variable(name) or is_secret_variable(words) or _SECRET_PART.search(words) is not None


def _unless_named_secret(found: re.Match[str]) -> str:
    return "" if _is_secret_name(found[1]) else found[0]


def _clean_value(text: str) -> str:
    text = without_login(text)
    for pattern, kept in _IN_VALUES:
        text = pattern.sub(kept, text)
    return _JAVA_OPTION.sub(_unless_named_secret, without_url_tokens(text))


def _clean_table(table: dict[str, object]) -> dict[str, object]:
    kept = {name: _clean_item(value) for name, value in table.items() if not _is_secret_name(name)}
    return {name: value for name, value in kept.items() if value is not None}


def _clean_item(value: object) -> object:
    """None if nothing of it may stay."""
    if isinstance(value, dict):
        return _clean_table(value)
    if isinstance(value, list):
        return [each for each in map(_clean_item, value) if each is not None]
    if isinstance(value, str):
        return None if _holds_secret(text := _clean_value(value)) else text
    return value


def _toml_lines(table: dict[str, object], above: str = "") -> Iterator[str]:
    for name, value in sorted(table.items(), key=lambda each: isinstance(each[1], dict)):
        key = name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _toml(name)
        if isinstance(value, dict):
            yield f"[{above}{key}]\n"
            yield from _toml_lines(value, f"{above}{key}.")
        else:
            yield f"{key} = {_toml(value)}\n"


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(name)} = {_toml(each)}" for name, each in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str | bool) else str(value)


def _clean_lines(text: str, is_bracketed: bool) -> str:
    def unless_secret(found: re.Match[str]) -> str:
        return "" if _is_secret_line(found[0].partition("\n")[0]) else found[0]

    lines = _FOLDED.sub(unless_secret, _clean_value(text)).splitlines(keepends=True)
    return "".join(_balanced(lines) if is_bracketed else (x for x in lines if not _is_secret_line(x)))


def _balanced(lines: list[str]) -> Iterator[str]:
    """A secret line goes with all that it opens, and leaves the brackets that close something else."""
    depth = 0
    for line in lines:
        if not depth and not _is_secret_line(line):
            yield line
        elif not _COMMENT.match(line):
            for bracket in re.findall(r"[][(){}]", _QUOTED.sub("", line)):
                if bracket in "([{":
                    depth += 1
                elif depth:
                    depth -= 1
                else:
                    yield bracket + "\n"


def _is_secret_line(line: str) -> bool:
    if _COMMENT.match(line) and any(map(_is_secret_name, re.findall(r"[\w.-]+", line))):
        return True
    first = _FIRST_NAME.match(line)
    return (
        bool(first and _is_secret_name(first[1])) or bool(_BUNDLER_LOGIN.match(line)) or _holds_secret(line)
    )


def _holds_secret(text: str) -> bool:
    is_named = any(_is_secret_name("".join(groups)) for groups in _NAME.findall(text))
    return is_named or bool(_IN_COMMAND.search(text)) or find_credential(os.fsencode(text)) is not None
