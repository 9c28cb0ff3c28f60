"""Recognise secrets: by a file's name, by a variable's name, and inside text.

Patterns compile on first use, because every command imports this module. Each one either starts at a
fixed prefix or at the start of a word and never backtracks over it, so time is linear in the input.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache
from itertools import pairwise, takewhile

REDACTED = "[redacted]"

# Nothing shorter is recognised by its form alone.
_SHORTEST_TOKEN = 20

_DATA = r"(?:json|ya?ml|toml|ini|cfg|conf|xml|csv|txt|properties)"
_ENV_FILE = r"\.env(?:[._\- ].*)?|.+\.env(?:\.local)?|\.envrc|\.flaskenv|\.dev\.vars"
_SSH_KEY = r"id_(?:rsa|dsa|ecdsa|ed25519)(?:[_-][^.]*)?"
_LOGIN_FILE = r"[._]netrc|\.(?:pgpass|pypirc|git-credentials|htpasswd|s3cfg|vault-token|my\.cnf|dockercfg)"
_KEY_FILE = r".+\.(?:pem|key|p8)"
_KEY_STORE = r".+\.(?:p12|pfx|jks|keystore|ppk|kdbx)"
_OTHER_FILE = (
    rf"\.npmrc|\.?(?:credentials|secrets)|(?:.*[._-])?(?:credentials|secrets?)(?:[._-][^.]*)?\.{_DATA}"
    r"|.*service[_-]?account.*\.json|(?:.*\.)?kubeconfig|.+\.(?:tfstate|tfvars|secret)"
)
_KEY_FOLDERS = frozenset((b".ssh", b".gnupg", b".aws", b".kube"))
_HARMLESS = (
    r"(?:.*[._-])?(?:example|sample|template|tmpl|dist|schema)(?:[._~-].*)?"
    r"|.*\.(?:py|pyi|[cm]?[jt]sx?|go|rs|rb|java|md|pub)"
)
_BACKUP = r"(?:[~#]|\.(?:bak|backup|orig|old|save|sw[a-p]|tmp|~?\d+~?)(?:\.[0-9a-f.]+)?| copy| \(\d+\))"

_PRIVATE_KEY = r"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----"

# Each starts with a literal, which lets a search skip through a large file at memory speed.
_TOKENS = (
    ("AWS access key", r"AKIA[A-Z2-7]{16}\b"),
    ("AWS access key", r"ASIA[A-Z2-7]{16}\b"),
    ("GitHub token", r"gh[pousr]_[A-Za-z0-9]{36,}+"),
    ("GitHub token", r"github_pat_\w{40,}+"),
    ("GitLab token", r"glpat-[\w-]{20,}+"),
    ("Slack token", r"xox[abeprs]-\d[\w-]{18,}+"),
    ("Slack webhook", r"hooks\.slack\.com/services/T[A-Za-z0-9/]{30,}+"),
    ("Stripe key", r"sk_live_[A-Za-z0-9]{16,}+"),
    ("Stripe key", r"rk_live_[A-Za-z0-9]{16,}+"),
    ("model API key", r"sk-(?<![\w-]sk-)(?:(?:ant|proj|svcacct|or)-[\w-]{24,}+|[A-Za-z0-9]{32,}+)"),
    ("Google API key", r"AIza[\w-]{35}"),
    ("npm token", r"npm_[A-Za-z0-9]{36}\b"),
    ("PyPI token", r"pypi-AgE[\w-]{50,}+"),
    ("Hugging Face token", r"hf_[A-Za-z]{34}\b"),
    ("SendGrid key", r"SG\.[\w-]{22}\.[\w-]{43}"),
    ("overtrace token", r"overtrace_[0-9a-f]{64}"),
    ("age key", r"AGE-SECRET-KEY-1[A-Z0-9]{58}"),
)

_SECRET_WORD = (
    r"pass(?:word|wd|phrase)|secret(?!ar)|token(?![a-z])|credential|(?<![a-z])(?:pass|pat|dsn|cookie)(?![a-z])"
    r"|(?:api|access|private|signing|encryption|license|master|account|auth)[_-]?key(?![a-z])"
)
_VALUE = r"""(?P<value>"[^"\n]{1,500}+"|'[^'\n]{1,500}+'|["']?[^\s"'&]++)"""
# Passwords where they are used, each under a clue that every match contains.
_LOGINS = {
    "://": r"://[^\s:/@]{0,100}+:(?P<value>[^\s/]{1,200})(?=@)",
    "authorization": (
        r"(?i)\bauthorization[\"']?: ?[\"']?(?>(?:(?:bearer|basic|token) )?)(?P<value>[\w.~+/=-]{6,}+)"
    ),
    "bearer": r"\bBearer (?P<value>(?=[A-Za-z._-]{0,40}\d)[\w.~+/=-]{8,}+)",
    "-u": r"(?<!\S)(?:-u|--user)[ =][\"']?[^\s:]{1,100}+:(?!\d+\b)(?P<value>[^\s\"']++)",
    " -p": r"\b(?:mysql\w{0,5}|mariadb|sshpass|docker login)\b[^\n|;&]{0,200}? -p ?" + _VALUE,
    "pass": (
        r"(?i)\bpass(?:word|phrase) (?:is|was|to) [\"'`]?(?P<value>(?=[A-Za-z_-]{0,40}[\d!@#$%])[^\s\"'`]++)"
    ),
}


@cache
def _text(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.ASCII)


@cache
def _binary(pattern: str) -> re.Pattern[bytes]:
    return re.compile(pattern.encode())


@cache
def _lead(pattern: str) -> bytes:
    """The literal that a token's pattern starts with. Most text lacks it, which spares compiling the rest."""
    return "".join(takewhile(lambda letter: letter not in "[(\\", pattern)).encode()


@cache
def _names(*kinds: str) -> re.Pattern[bytes]:
    """Match these kinds of file name, and the backups that editors make of them."""
    return _binary(rf"(?is)(?!(?:{_HARMLESS})\Z)(?:\.?#|\.)?(?:{'|'.join(kinds)}){_BACKUP}{{0,2}}\Z")


def is_secret_name(name: bytes) -> bool:
    """Whether an untracked file with this name probably holds a secret."""
    return (
        _names(_ENV_FILE, _SSH_KEY, _LOGIN_FILE, _KEY_FILE, _KEY_STORE, _OTHER_FILE).match(name) is not None
    )


def is_secret_path(path: bytes) -> bool:
    """Like `is_secret_name`, and also true of every file in a folder where a tool keeps its keys."""
    *folders, name = path.split(b"/")
    return is_secret_name(name) or not _KEY_FOLDERS.isdisjoint(folders)


def is_env_name(name: bytes) -> bool:
    """Whether a file with this name holds `NAME=value` settings that are private."""
    return _names(_ENV_FILE).match(name) is not None


def is_secret_in_dependency(name: bytes, read_head: Callable[[], bytes]) -> bool:
    """The narrower rule inside a dependency, which needs its certificates and its `credentials.json`."""
    if not is_secret_name(name):
        return False
    if _names(_ENV_FILE, _SSH_KEY, _LOGIN_FILE, _KEY_STORE).match(name):
        return True
    return _names(_KEY_FILE).match(name) is not None and b"PRIVATE KEY" in read_head()


def is_secret_variable(name: str) -> bool:
    """Whether an environment variable with this name probably holds a secret."""
    endings = r"(?:^|_)(?:key|auth|jwt|webhook(?:_url)?)$|_pwd$|connection_string"
    addresses = r"(?:database|db|redis|mongo(?:db)?|postgres(?:ql)?|mysql|amqp|broker)_ur[li]$"
    return _text(rf"(?i){_SECRET_WORD}|{endings}|{addresses}").search(name) is not None


def find_credential(data: bytes) -> str | None:
    """The kind of credential that a file's content seems to hold. Placeholders do not count."""
    if len(data) < len("://:12345678@"):
        return None
    # The header alone is common in code that reads keys, so a body must follow.
    if _binary(_PRIVATE_KEY + r"(?s:.{0,200}?)[A-Za-z0-9+/]{60}").search(data):
        return "private key"
    for kind, pattern in _TOKENS:
        matches = _binary(pattern).finditer(data) if _lead(pattern) in data else ()
        if any(not _is_placeholder(found[0].decode()) for found in matches):
            return kind
    for found in _binary(r"://[\w.%+-]{0,100}+:([\w.%+~!*=-]{8,200}+)@(?!localhost|127\.)").finditer(data):
        if looks_random(found[1].decode()):
            return "password in a URL"
    return None


def scrub(text: str, guess: bool = True) -> str:
    """Replace whatever has the form of a secret with `[redacted]`. With `guess`, any random-looking word too.

    Stored text goes through `Scrubber`, which also knows the repository's own secrets.
    """
    # Compiling a pattern costs more than a short note takes to scrub, so each waits for a clue.
    lower = text.lower()
    has_long_word = any(len(word) >= _SHORTEST_TOKEN for word in text.split(" "))
    if "private key" in lower:
        text = _text(_PRIVATE_KEY + r"(?s:.*?)(?:-----END [A-Z0-9 ]{0,40}-----|\Z)").sub(REDACTED, text)
    if has_long_word:
        text = _text("|".join(pattern for _, pattern in _TOKENS)).sub(REDACTED, text)
        text = _text(r"(?<![\w-])eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+").sub(REDACTED, text)
    for clue, pattern in _LOGINS.items():
        if clue in lower:
            text = _text(pattern).sub(_without_value, text)
    if "=" in text or ":" in text or "--" in text:
        text = _scrub_settings(text)
    return _text(r"[\w+/=-]{20,}+").sub(_without_random, text) if has_long_word and guess else text


def _without_value(found: re.Match[str]) -> str:
    return found.string[found.start() : found.start("value")] + REDACTED


def _scrub_settings(text: str) -> str:
    """Remove the value of each `NAME=value`, `name: value` and `--name value` that is named like a secret."""
    pieces, done = [], 0
    names = r"""(?<![\w-])(?P<name>[\w-]++)(?P<sign>["']?\]? {0,8}(?:=>|:=|[=:](?![=:])) {0,8}| (?!-))"""
    for found in _text(names).finditer(text):
        name, sign = found["name"], found["sign"]
        if found.start() < done or (sign == " " and not name.startswith("--")):
            continue
        shouted = name.isupper() and is_secret_variable(name)
        if not shouted and not _text(rf"(?i){_SECRET_WORD}").search(name):
            continue
        value = _text(_VALUE).match(text, found.end(), found.end() + 1000)
        is_shell = sign in ("=", " ") and (shouted or name.startswith("-"))
        if value and _is_literal(value[0], is_shell):
            pieces += [text[done : value.start()], REDACTED]
            done = value.end()
    return "".join([*pieces, text[done:]])


def _is_literal(value: str, is_shell: bool) -> bool:
    """Tell a secret that is spelled out from code that fetches one, such as `token = read_token()`."""
    bare = value.strip("\"'").rstrip(",;.):")
    if len(bare) < 4 or bare[0] in "$<{[%" or bare.lower() in ("true", "false", "none", "null"):
        return False
    if is_shell or value[0] in "\"'":
        return True
    is_code = _text(r"[A-Za-z_.]+(?:=\w+)?|[\w.]+[(\[].*|\d{1,5}").fullmatch(bare)
    return not is_code or looks_random(bare)


def _without_random(found: re.Match[str]) -> str:
    word = found[0]
    # Hex of a commit's or a digest's length names content. Hex of other lengths is how many keys look.
    if _text(r"[0-9a-f]{32}|[0-9a-f]{48}").fullmatch(word):
        return REDACTED
    name, sign, value = word.partition("=")
    if len(value) >= 20 and not looks_random(name):
        return name + sign + (REDACTED if looks_random(value) else value)
    return REDACTED if looks_random(word) else word


# Registries that take their logins in a header, and whose paths are names and ids of any form.
_NAMED_REGISTRY = (
    r"(?i)https?\\?://(?:"
    r"[^/?]*\.(?:pkg\.dev|codeartifact\.[\w.-]+)"  # Google's, and AWS CodeArtifact
    r"|[^/?]*(?:/[^/?]+){0,3}/_packaging"  # Azure Artifacts, after a collection and a project
    r"|[^/?]*/(?:artifactory|(?:nexus/)?repository|api/v4|cran)"  # Artifactory, Nexus, GitLab and Posit
    r")/[^?#]*"
)


def without_url_tokens(text: str) -> str:
    """Replace each part of a web address's path and query that is not made of words and short numbers.

    Registries put tokens there, in no form that they share. The paths of those known not to do so stay.
    """

    def unless_token(found: re.Match[str]) -> str:
        word = r"(?:(?:[A-Z]?[a-z]{2,15})(?:[A-Z][a-z]{2,15})*|[A-Z]{1,12}|[a-z])?\d{0,4}|\d{1,9}"
        parts = _text(r"[A-Za-z0-9]+").findall(_text("%[0-9A-Fa-f]{2}").sub(" ", found[0]))
        odd = [part for part in parts if len(part) > 100 or not _text(word).fullmatch(part)]
        return "redacted" if sum(map(len, odd)) >= 10 else found[0]

    def clean(url: re.Match[str]) -> str:
        kept = named[0] if (named := _text(_NAMED_REGISTRY).match(url[0])) else url[1]
        return kept + _text(r"[^/?&=#]+").sub(unless_token, url[0][len(kept) :])

    has_url = "://" in text
    return (
        _text(r"""(?i)(https?\\?://[^\s/?]*+)([^\s"'<>,;()\[\]{}\\]*+)""").sub(clean, text)
        if has_url
        else text
    )


def looks_random(word: str) -> bool:
    """Random text keeps switching between capitals, small letters and digits; names and paths do not."""
    word = _text(r"(?<![A-Za-z0-9])(?:[0-9a-f]++|[0-9A-F]++)(?![A-Za-z0-9])").sub("", word)
    if any(_is_jumbled(part) for part in _text(r"[A-Za-z0-9]{20,}").findall(word)):
        return True
    return _is_jumbled(word)


def _is_jumbled(word: str) -> bool:
    runs = _text(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+").finditer(word)
    switches = sum(before.end() == after.start() for before, after in pairwise(runs))
    return switches >= 5 and switches >= 0.27 * len(word)


def _is_placeholder(token: str) -> bool:
    return (
        len(set(token[-16:])) < 7 or _text(r"(?i)example|xxxx|your|1234567|abcdefg").search(token) is not None
    )
