"""The servers that the user's own settings name: an agent's API and tools, proxies, and package registries.

Only the user's files are read. A repository's, or a copy that a trace has changed, must open nothing.
"""

from __future__ import annotations

import json
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from overtrace.agents.catalog import Agent
from overtrace.store.errors import Usage
from overtrace.system import log

from .policy import normal_host

_DEFAULT_PORTS = {
    "http": 80,
    "ws": 80,
    "https": 443,
    "wss": 443,
    "socks4": 1080,
    "socks5": 1080,
    "socks5h": 1080,
}
_API_KEY = re.compile(r"base_?url$|api_?(?:base|url|endpoint)$|openai_endpoint$", re.IGNORECASE)
_PROXY_KEY = re.compile(r"(?:https?|all|ftp|grpc|wss?)[_-]proxy$|^proxy$", re.IGNORECASE)
# `-c key="URL"` or `--base-url URL`. A prompt that mentions an address must not open it.
_ARGUMENT = re.compile(r"""([\w.-]*(?:url|api-base|endpoint))\s*=\s*["']?(\w+://[^\s"',}]+)""", re.IGNORECASE)
_REGISTRY_VARIABLE = re.compile(
    r"(?:PIP|UV)_(?:EXTRA_|DEFAULT_)?INDEX(?:_URL)?|PIP_FIND_LINKS|GOPROXY|CARGO_REGISTRIES_\w+_INDEX"
    r"|(?:NPM_CONFIG|BUN_CONFIG|COREPACK_NPM|YARN|YARN_NPM)_REGISTRY(?:_SERVER)?",
    re.IGNORECASE,
)
_REGISTRY_FILES = str.split("""
    .npmrc .yarnrc .yarnrc.yml .config/pip/pip.conf .pip/pip.conf .config/uv/uv.toml .cargo/config.toml
    .condarc .config/go/env /etc/pip.conf .bunfig.toml .config/pnpm/rc .config/pnpm/config.yaml
    .config/pypoetry/config.toml .gemrc .m2/settings.xml .gradle/init.gradle .gradle/init.gradle.kts
    .bundle/config .mambarc
""")
# In YAML, or JSON with comments.
_SETTING = re.compile(r"""(?m)^(?!\s*(?:#|//))[^#\n]*?([\w-]+)["']?\s*:\s*["']?(\w+://[^\s"',}]+)""")
_URL = re.compile(r"https?://[^\s\"',|<>\]]+")
# Where `codex --oss` finds Ollama and LM Studio.
_LOCAL_MODELS = (11434, 1234)


class Endpoint(NamedTuple):
    host: str
    port: int
    # The agent's model is there.
    is_api: bool = False


def of_proxies(environ: Mapping[str, str]) -> Iterator[Endpoint]:
    for name, value in environ.items():
        if _PROXY_KEY.search(name):
            yield from _endpoint(name, value)


def http_proxies(environ: Mapping[str, str]) -> dict[str, str]:
    """By scheme, with "no" for the exceptions, as `urllib` has them."""
    found = {}
    for scheme in ("http", "https", "all", "no"):
        if value := environ.get(f"{scheme}_proxy") or environ.get(f"{scheme}_proxy".upper()):
            found[scheme] = value if scheme == "no" or "://" in value else f"http://{value}"
    for scheme in ("http", "https"):
        url = found.get(scheme) or found.get("all")
        if url and not (url.lower().startswith("http://") and any(_endpoint("", url))):
            raise Usage(
                "--allow-host can only go through a proxy whose address starts with http://",
                f"set {scheme}_proxy to one, or unset your proxy variables",
            )
    return found


def of_registries(home: Path, environ: Mapping[str, str]) -> Iterator[Endpoint]:
    texts = [value for name, value in environ.items() if _REGISTRY_VARIABLE.fullmatch(name)]
    for name in _REGISTRY_FILES:
        texts += [
            line for line in _read(home / name).splitlines() if not line.lstrip().startswith(("#", ";"))
        ]
    for url in _URL.findall("\n".join(texts)):
        yield from _endpoint("", url)


def of_agent(
    agent: Agent, command: Sequence[str], root: Path, home: Path, environ: Mapping[str, str]
) -> Iterator[Endpoint]:
    for name, value in environ.items():
        if name.startswith((*agent.variables, "OTEL_EXPORTER_")):
            yield from _endpoint(name, value)
    for before, word in pairwise(command):
        setting = f"{before}={word}" if before.startswith("--") else word
        if re.match(r"[\w.-]+=", setting):
            for key, url in _ARGUMENT.findall(setting if " " not in word or setting is word else ""):
                yield from _endpoint(key.replace("-", "_"), url)
        elif word == "--oss":
            yield from (Endpoint("localhost", port, True) for port in _LOCAL_MODELS)
    state = agent.state_folder(home, environ)
    files = [agent.path(name, home, environ) for name in agent.settings_files]
    if agent.mixed_file:
        files.append((state if environ.get(agent.moved_by) else home) / agent.mixed_file)
    for file in files:
        if file.suffix in (".yml", ".yaml", ".jsonc"):
            for key, url in _SETTING.findall(_read(file)):
                yield from _endpoint(key.replace("-", "_"), url)
            continue
        try:
            text = _read(file) or ("" if file.suffix == ".toml" else "{}")
            yield from _within("", tomllib.loads(text) if file.suffix == ".toml" else json.loads(text), root)
        except (ValueError, RecursionError) as error:  # the agent will say so itself
            log.debug("cannot read %s: %s", file, error)


def _within(key: str, value: object, root: Path) -> Iterator[Endpoint]:
    """Each setting whose whole value is an address."""
    if isinstance(value, str):
        yield from _endpoint(key, value)
    elif isinstance(value, list):
        for item in value:
            yield from _within(key, item, root)
    elif isinstance(value, dict):
        for name, item in value.items():
            # Other projects' servers, and what the user once typed.
            if (key != "projects" or name == str(root)) and name != "history":
                yield from _within(name, item, root)


def _endpoint(key: str, value: str) -> Iterator[Endpoint]:
    value = value.strip()
    try:
        url = urlsplit(f"http://{value}" if "://" not in value and _PROXY_KEY.search(key) else value)
        host, port = normal_host(url.hostname or ""), url.port or _DEFAULT_PORTS.get(url.scheme)
    except ValueError:
        return
    if host and port and url.scheme in _DEFAULT_PORTS and " " not in value and "*" not in host:
        yield Endpoint(host, port, bool(_API_KEY.search(key)))


def _read(file: Path) -> str:
    try:
        return file.read_text("utf-8-sig", errors="replace")
    except OSError:
        return ""
