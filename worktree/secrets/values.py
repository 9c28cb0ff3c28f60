"""Read the values out of a hidden file: dotenv, JSON, YAML, TOML, INI, XML, netrc, PEM and the like.

Programs disagree about quotes, escapes and comments, and a file may be half written. So every reading that
some program would give is returned, and a file that its own parser rejects is still read line by line.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import unquote

from overtrace.system import log
from overtrace.system.settings import parse_toml

from .passwords import is_generated
from .patterns import is_env_name, is_secret_path, is_secret_variable

# No setting is longer. It keeps the search for a closing quote linear in the size of the file.
_LONGEST = 16_384
_DEEPEST_YAML = 100

_DOUBLE = rf'"(?P<double>(?>(?:[^"\\]|\\[\s\S]){{0,{_LONGEST}}}))"'
_SINGLE = rf"'(?P<single>[^']{{0,{_LONGEST}}}+)'"
# A line of a dotenv, shell or INI file, also when it is commented out.
_ASSIGNMENT = (
    r"(?m)^[ \t#;]*+(?:(?:export|set|readonly|declare -x)[ \t]++)?(?P<name>[\w.@/:-]{1,200}?)"
    r"[ \t]*+(?:=|:(?=\s))[ \t]*+(?=(?P<line>.*))"
)
# A name and its value in JSON, YAML or code, where a line may hold several.
_FIELD = (
    r"""(?<![\w.-])(?P<name>[\w.-]++)["']?\]?[ \t]*+(?:=>|[=:]|(?<=["']),)[ \t]*+"""
    r"""(?:[rbu]?(?P<quoted>"(?>(?:[^"\\\n]|\\.){0,4096})"|'(?>(?:[^'\\\n]|\\.){0,4096})')"""
    r"""|(?<!,)(?<!, )(?P<bare>[^\s{\["'].*))"""
)
_CODE = (b".py", b".php", b".rb", b".js", b".ts", b".mjs", b".cjs")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "\n": ""}

_SECRET_ENDING = (
    r"(?:^|_)(?:pw|pwd|pin|psk|salt|pepper|seed|mnemonic|auth|passcode|passkey|login)$|key_?(?:data|base)$"
)
# `TOKEN_TTL` and `PASSWORD_FILE` describe a secret without being one.
_PLAIN_ENDING = (
    r"(?:^|_)(?:host(?:name)?s?|port|region|zone|name(?:space)?|env(?:ironment)?|level|mode|model|ur[li]|uris"
    r"|endpoint|domain|origins?|path|dir|file|home|user(?:name)?|email|from|bucket|database|db|version|tz"
    r"|timezone|lang|locale|type|kind|driver|engine|provider|backend|module|image|tag|branch|project|cluster"
    r"|context|server|registry|ttl|timeout|length|size|limit|expiry|expires(?:_in|_at)?|algorithm|header"
    r"|scopes?|opt(?:ion)?s|flags|title|description|format|prefix|enabled)$"
)
_DEFAULTS = (
    r"true|false|null|none|yes|off|passw(?:or)?d|secret|admin|root|test|guest|user|postgres|mysql|redis"
    r"|change[_-]?(?:me|it)|example|default|development|production|local(?:host)?"
)
_PLACEHOLDER = (
    r"\$\{[^}]*+\}|\$[A-Z_]++|\$\(.*\)|<[^<>]*+>|\{\{.*\}\}|[xX*.]++|(?i:your[_ -][a-z_ -]*+)|\[redacted\]"
)
_ADDRESS = (
    r"[a-z][\w+.-]*+://\S*+|[.~]{0,2}/[\w./ -]*+|[\w.+-]++@[\w-]++\.[\w.-]++|[\d.:,\s-]++"
    r"|(?>(?:[a-z0-9-]++\.)+)[a-z]++(?::\d++)?"
)


class Value(NamedTuple):
    text: str
    # False for what is private but reads like an ordinary setting, such as a region. That stops no sync.
    is_secret: bool


def read_values(path: bytes, data: bytes) -> Iterator[Value]:
    """Every value of a file that is named like a secret. Of other files, those that are so named."""
    is_wide = data.startswith((b"\xff\xfe", b"\xfe\xff"))
    if b"\0" in data and not is_wide:
        # A key store has no values to read, but a piece of it tells a copy. Its ends are the format's own.
        piece = data[len(data) // 2 :][:48]
        if is_secret_path(path) and len(set(piece)) > 24:
            yield Value(piece.decode(errors="surrogateescape"), True)
        return
    text = data.decode("utf-16", "replace") if is_wide else data.decode("utf-8-sig", "surrogateescape")
    text = re.sub(r"\r\n?", "\n", text)
    takes_all = is_secret_path(path)
    for name, value in dict.fromkeys(_settings(path, text)):
        if takes_all or is_secret_setting(name):
            yield from values_of(name, value)
    for name, value in _inside_urls(text):
        yield from values_of(name, value)


def values_of(name: str, value: str) -> Iterator[Value]:
    """One setting as a whole, by its lines, and by the secrets inside it."""
    lines = [line.strip() for line in value.splitlines()]
    for each in dict.fromkeys([value.strip(), *lines]):
        if each and not re.fullmatch(rf"-----[A-Z0-9 ]++-----|{_PLACEHOLDER}", each):
            # One line of many is a secret only if it could not be a line of any other text.
            is_fragment = len(lines) > 1 and each in lines and len(each) < 8
            yield Value(each, not is_fragment and _is_secret(name, each))
    for inner, part in (*_inside_urls(value), *_inside_value(name, value)):
        if part and not re.fullmatch(_PLACEHOLDER, part):
            yield Value(part, _is_secret(inner, part))


def is_secret_setting(name: str) -> bool:
    """Whether a setting's name says that its value is a secret."""
    words = _words(name)
    if re.search(_PLAIN_ENDING, words) and not words.endswith(("webhook_url", "secret_url")):
        return False
    return is_secret_variable(words) or re.search(_SECRET_ENDING, words) is not None


def _words(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|\W", "_", name[-200:]).lower()


def _is_secret(name: str, value: str) -> bool:
    if re.fullmatch(_DEFAULTS, value.lower()):
        return False
    if is_secret_setting(name):
        is_path = value.startswith(("/", "./", "~/")) and re.fullmatch(r"[\w./~-]+\.\w{1,5}", value)
        return not is_path and len(value) >= (6 if value.isalpha() or value.isdigit() else 4)
    if len(value) < 8 or re.fullmatch(_ADDRESS, value):
        return False
    if re.search(_PLAIN_ENDING, _words(name)):
        return is_generated(value)
    return len(value) >= 12 or not re.fullmatch(r"[A-Za-z][a-z _-]*+|[A-Z_]++", value)


def _settings(path: bytes, text: str) -> Iterator[tuple[str, str]]:
    name = os.path.basename(path).lower()
    if is_env_name(name):
        yield from _assignments(text)
        return
    try:
        yield from _parsed(name, text)
    except (ValueError, RecursionError) as error:
        # The message would quote the file.
        log.debug("%s is read only line by line: %s", os.fsdecode(path), type(error).__name__)
    is_code = name.endswith(_CODE)
    for found in re.finditer(_FIELD, text):
        if quoted := found["quoted"]:
            yield from ((found["name"], each) for each in (quoted[1:-1], _unescaped(quoted[1:-1])))
        elif not is_code:  # there, a value without quotes is an expression
            yield found["name"], _without_comment(found["bare"]).rstrip(",")
    if not is_code:
        yield from _assignments(text)
    if is_secret_path(path):
        yield from _unnamed(text)


def _assignments(text: str) -> Iterator[tuple[str, str]]:
    quoted = re.compile(rf"{_DOUBLE}|{_SINGLE}|`(?P<ticked>[^`]{{0,{_LONGEST}}}+)`")
    for found in re.finditer(_ASSIGNMENT, text):
        name, line = found["name"], found["line"].strip()
        readings = []
        if inside := quoted.match(text, found.end()):
            value = inside["double"] or inside["single"] or inside["ticked"] or ""
            readings += [value, _unescaped(value)]
        if not inside or text[inside.end() : inside.end() + 1].strip(" \t\n,;"):
            # Docker keeps a comment, a shell ends the value at a space, and dotenv for Node at any #.
            readings += [_without_comment(line), line]
            readings += [line.partition("#")[0]] if is_secret_setting(name) else []
            readings += _shell_word(line) if re.search(r"""[\\'"]""", line) else []
        yield from ((name, each) for each in readings)


def _shell_word(line: str) -> list[str]:
    import shlex

    try:
        return shlex.split(line[:_LONGEST])[:1]
    except ValueError:  # a quote is left open, so no shell would read it
        return []


def _without_comment(value: str) -> str:
    return re.split(r"[ \t][#;]", value, maxsplit=1)[0].strip()


def _unescaped(value: str) -> str:
    return re.sub(r"\\([\s\S])", lambda found: _ESCAPES.get(found[1], found[1]), value)


def _unnamed(text: str) -> Iterator[tuple[str, str]]:
    """The formats without `name = value`: netrc, pgpass, PEM, and a file that holds only the secret."""
    for found in re.finditer(rf"(?<!\S)(?:password|account)\s++(?![=:]\s)(?:{_DOUBLE}|(?P<bare>\S++))", text):
        yield "password", found["bare"] or _unescaped(found["double"])
    # A certificate is public, and many projects commit a copy.
    public = r"(?m)^-----BEGIN (?:CERTIFICATE|PUBLIC KEY)-----\n[A-Za-z0-9+/=\n]*+"
    lines = [line for line in map(str.strip, re.sub(public, "", text).split("\n")) if line]
    for line in lines:
        if pgpass := re.fullmatch(r"(?:(?>(?:[^:\\\s]|\\.)*):){4}(.+)", line):
            yield "password", _unescaped(pgpass[1])
        elif len(lines) == 1 and not re.match(r"[#{\[<]|machine |default |[\w.@/:-]++ ?[=:] ?[^=]", line):
            yield "password", line
        elif re.fullmatch(r"[^\s\[<{#\"']\S*+(?<![:,{\[])", line) and not re.match(r"[\w.@/:-]++=[^=]", line):
            yield "", line
            yield "", line.rpartition(":")[2]


def _parsed(name: bytes, text: str) -> Iterator[tuple[str, str]]:
    if re.search(rb"\.(?:xml|config)\b", name):
        from html import unescape

        elements = r"<([\w.:-]++)[^<>]*+>\s*+(?:<!\[CDATA\[([^\n]{0,4096}?)\]\]>|([^<]++))"
        yield from ((tag, raw or unescape(value)) for tag, raw, value in re.findall(elements, text))
        yield from (
            (k, unescape(v)) for k, v in re.findall(r'(?:key|name)="([^"]*+)" +value="([^"]*+)"', text)
        )
    elif re.search(rb"\.toml\b", name):
        yield from _leaves(parse_toml(text))
    elif text.lstrip().startswith(("{", '["', "[{", "[\n")):
        yield from _leaves(json.loads(text, strict=False))
    elif re.search(rb"\.ya?ml\b|kubeconfig|\Aconfig\Z", name):
        yield from _yaml_scalars(text)


def _leaves(data: Any) -> Iterator[tuple[str, str]]:
    """Each string and whole number, under the nearest key."""
    waiting = [("", data)]
    while waiting:
        name, value = waiting.pop()
        if isinstance(value, dict):
            # {"name": "DB_PASSWORD", "value": "..."}
            label = value.get("name") or value.get("key") or name
            waiting += ((str(label) if key == "value" else key, item) for key, item in value.items())
        elif isinstance(value, list):
            waiting += ((name, item) for item in value)
        elif type(value) in (str, int):
            yield name, str(value)


def _yaml_scalars(text: str) -> Iterator[tuple[str, str]]:
    """From the parser's events, so that no tag is run and no alias is expanded."""
    import yaml

    # For each open collection: the name of its values, and in a mapping whether a key comes next.
    names = [""]
    wants_key: list[bool | None] = [None]
    try:
        for event in yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            if isinstance(event, yaml.CollectionEndEvent):
                names.pop()
                wants_key.pop()
            if not isinstance(event, yaml.NodeEvent):
                continue
            is_key = wants_key[-1]
            wants_key[-1] = None if is_key is None else not is_key
            if isinstance(event, yaml.ScalarEvent) and is_key:
                names[-1] = event.value
            elif isinstance(event, yaml.ScalarEvent):
                yield names[-1], event.value
            elif isinstance(event, yaml.CollectionStartEvent):
                if len(names) > _DEEPEST_YAML:
                    raise RecursionError
                names.append(names[-1])
                wants_key.append(isinstance(event, yaml.MappingStartEvent) or None)
    except yaml.YAMLError as error:
        raise ValueError from error


def _inside_urls(text: str) -> Iterator[tuple[str, str]]:
    """Passwords and tokens in URLs, as written and percent-decoded."""
    for found in re.finditer(r"://((?>(?:(?!://)\S){1,1000}))", text):
        login, at, host = found[1].rpartition("@")
        user, colon, password = login.partition(":")
        parts = re.findall(r"[?&;]([\w.-]++)=([^&;#\"'`]++)", host)
        parts = [(name, value) for name, value in parts if is_secret_setting(name) or name == "sig"]
        if colon and "/" not in user and not re.match(r"\d{1,5}/", password):
            # An @ may also belong to the path, the query or a second URL.
            parts += [("", password), ("", password.partition("@")[0])]
        elif at and "/" not in login and len(login) >= 16:
            parts.append(("", login))
        for _, value in parts:
            yield from (("password", each) for each in {value, unquote(value, errors="surrogateescape")})


def _inside_value(name: str, value: str) -> Iterator[tuple[str, str]]:
    """The parts of a connection string, a header, a list of keys, embedded JSON and a base64 login."""
    pairs = r"""(?<![\w-])([\w-]++)"? ?[=:] ?(?:"([^"]{1,4096}+)"|'([^']{1,4096}+)'|([^\s;&,]++))"""
    for inner, *quoted in re.findall(pairs, value) if "://" not in value else ():
        if is_secret_setting(inner):
            yield inner, "".join(quoted)
    if not is_secret_setting(name):
        return
    yield from ((name, part) for part in re.split(r"[\s,;:|]++", value) if len(part) >= 12)
    if len(value) % 4 == 0 and re.fullmatch(r"[A-Za-z0-9+/]{8,}+={0,2}", value):
        from binascii import Error, a2b_base64

        try:
            decoded = a2b_base64(value).decode("latin-1")
        except Error:  # it only looked like base64
            return
        if decoded.isascii() and decoded.strip().isprintable():
            yield from ((name, each.strip()) for each in (decoded, decoded.partition(":")[2]))
