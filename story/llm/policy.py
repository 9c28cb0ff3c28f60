"""What may be sent to a model, and where. The repository proposes, and each machine has to agree."""

from __future__ import annotations

import ipaddress
import json
import os
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from overtrace.store.content.trees import parents
from overtrace.store.errors import Usage
from overtrace.store.sqlite.database import lock
from overtrace.story.types import Event
from overtrace.system.durable import replace_file
from overtrace.system.settings import Settings
from overtrace.worktree.policy.gitignore import Patterns
from overtrace.worktree.secrets.patterns import is_secret_name

TRUST_FILE = "trusted-endpoints.json"
# In the store's folder: the program that `story trust` chose for this repository.
PROGRAM_FILE = "story-program"
# These can stand where an endpoint does.
PROGRAMS = ("claude", "codex")

# The word in `send` that allows each kind of event.
_CATEGORIES = {
    "note": "notes",
    "request": "requests",
    "statement": "statements",
    "commit": "commits",
    "test": "tests",
    "change": "code",
    "attempt": "code",
}
_INFERENCES = ("local", "remote", "off")
_KEYS = ("inference", "endpoint", "api", "model", "send", "exclude", "timeout", "max_bytes", "max_tokens")


class Policy(NamedTuple):
    endpoint: str
    api: str
    model: str
    # Whether `inference` allows a host other than this one.
    may_leave: bool
    send: frozenset[str]
    exclude: Patterns
    timeout: int
    max_bytes: int
    max_tokens: int

    @classmethod
    def read(cls, settings: Settings, program: str = "") -> Policy | None:
        """None where no model is wanted. `program` is used where the settings name no endpoint."""
        table = settings.table("story")
        # A misspelt `exclude` must not send what it was meant to keep back.
        table.allow_only(_KEYS)
        named = table.get("endpoint", "") or program
        if not named or _choice(table, "inference", _INFERENCES) == "off":
            return None
        endpoint = normal_endpoint(named)
        # A program is never local, so whoever names one means it to be used.
        is_implied = endpoint in PROGRAMS and "inference" not in table.names
        known = set(_CATEGORIES.values())
        send = {word.lower() for word in table.strings("send")} if "send" in table.names else known - {"code"}
        if not send <= known:
            raise table.wrong("send", f"a list of some of: {', '.join(sorted(known))}")
        timeout, max_tokens = table.get("timeout", 120), table.get("max_tokens", 16_000)
        max_bytes = table.get("max_bytes", 16_000 if is_local(endpoint) else 64_000)
        if max_tokens < 1:
            raise table.wrong("max_tokens", "at least 1")
        if not 1 <= timeout <= 3600:
            raise table.wrong("timeout", "from 1 to 3600 seconds")
        if max_bytes < 1000:
            raise table.wrong("max_bytes", "at least 1000")
        return cls(
            endpoint,
            _choice(table, "api", ("openai", "anthropic")),
            table.get("model", "default"),
            is_implied or _choice(table, "inference", _INFERENCES) == "remote",
            frozenset(send),
            Patterns(os.fsencode(line.strip().removeprefix("./")) for line in table.strings("exclude")),
            timeout,
            max_bytes,
            max_tokens,
        )

    def allows(self, event: Event) -> bool:
        return _CATEGORIES[event.kind] in self.send

    def excludes(self, path: str) -> bool:
        name = path.encode()
        in_excluded = any(self.exclude.match(folder, True) for folder in parents(name) if folder)
        return in_excluded or bool(self.exclude.match(name, False)) or is_secret_name(os.path.basename(name))


def normal_endpoint(given: str) -> str:
    """One spelling for each endpoint, since trust goes by it."""
    if given.strip().lower() in PROGRAMS:
        return given.strip().lower()
    hint = "give claude, codex, or a base URL with no password or query, such as http://127.0.0.1:8080/v1"
    try:
        parts = urlsplit(given.strip())
        host, port = parts.hostname, parts.port
    except ValueError:
        host = None
    if (
        not host
        or parts.scheme not in ("http", "https")
        or not re.fullmatch(r"[^@?#\s\\]+", given.strip(), re.ASCII)
        or not given.isascii()
    ):
        raise Usage("the model's endpoint is not a plain http or https URL", hint)
    place = f"[{host}]" if ":" in host else host
    endpoint = f"{parts.scheme}://{place}{f':{port}' if port else ''}{parts.path.rstrip('/')}"
    if parts.scheme == "http" and not is_local(endpoint):
        raise Usage(f"{endpoint} is on another machine, and http is not encrypted", "use https")
    return endpoint


def is_local(endpoint: str) -> bool:
    """By its spelling alone. Even looking a name up would send something."""
    host = urlsplit(endpoint).hostname or ""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def trusted(home: Path) -> dict[str, str]:
    """Each trusted endpoint, with the variable that holds its key.

    The repository cannot name that variable, or it could have any secret of the user's sent as a key.
    """
    file = home / TRUST_FILE
    try:
        found: dict[str, str] = dict(json.loads(file.read_bytes()))
    except FileNotFoundError:
        return {}
    except (ValueError, TypeError):
        raise Usage(f"{file} is damaged", "remove it, and trust each endpoint again") from None
    return found


def set_trust(home: Path, endpoint: str, key_variable: str | None) -> None:
    """None takes the trust back."""
    with lock(home / "trust.lock"):
        endpoints = {name: variable for name, variable in trusted(home).items() if name != endpoint}
        if key_variable is not None:
            endpoints[endpoint] = key_variable
        replace_file(home / TRUST_FILE, json.dumps(endpoints, indent=2).encode())


def chosen_program(store_folder: Path) -> str:
    file = store_folder / PROGRAM_FILE
    return file.read_text() if file.exists() else ""


def choose_program(store_folder: Path, program: str, is_wanted: bool) -> None:
    if is_wanted:
        replace_file(store_folder / PROGRAM_FILE, program.encode())
    elif chosen_program(store_folder) == program:
        (store_folder / PROGRAM_FILE).unlink()


def _choice(table: Settings, key: str, allowed: tuple[str, ...]) -> str:
    value = table.get(key, allowed[0]).lower()
    if value not in allowed:
        raise table.wrong(key, " or ".join(f'"{each}"' for each in allowed))
    return value
