"""Which environment variables a sandboxed command gets."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence

from overtrace.overlayfs.gitdir.settings import without_login
from overtrace.worktree.secrets.patterns import find_credential, is_secret_variable, without_url_tokens

# These name services and places that the sandbox does not have.
_OUT_OF_REACH = re.compile(
    r"DBUS_.*|DISPLAY|WAYLAND_DISPLAY|XAUTHORITY|SSH_AUTH_SOCK|SSH_AGENT_PID|(?:SSH|GIT)_ASKPASS|GPG_AGENT_INFO"
    r"|TMUX|TMUX_PANE|STY|TMP|TEMP|OLDPWD|OVERTRACE_HOME|GIT_CONFIG_(?!NOSYSTEM).*"
)
# Set by a git hook or alias that started us. They would point git at the real repository.
_REPOSITORY = re.compile(
    r"GIT_(?:DIR|WORK_TREE|COMMON_DIR|INDEX_FILE|PREFIX|OBJECT_DIRECTORY|ALTERNATE_OBJECT_DIRECTORIES)"
)
# These say where packages come from.
_REGISTRY = re.compile(r"(?i)index|registr|find_links|channel|mirror|goproxy|repo|source|feed")


def without_repository(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environ.items() if not _REPOSITORY.fullmatch(name)}


def filter_environment(
    environ: Mapping[str, str], prefixes: tuple[str, ...], passed: Sequence[str]
) -> tuple[dict[str, str], list[str]]:
    """The variables to keep, and the names of the secrets that were dropped."""
    kept, dropped = {}, []
    for name, value in without_repository(environ).items():
        if name in passed or name.startswith(prefixes):
            kept[name] = value
        elif _OUT_OF_REACH.fullmatch(name):
            continue
        elif _is_secret(name, value):
            dropped.append(name)
        else:
            kept[name] = value
    return kept, sorted(dropped)


def _is_secret(name: str, value: str) -> bool:
    # A proxy's login is the only way to the network.
    has_login = without_login(value) != value and not name.lower().endswith("_proxy")
    has_token = bool(_REGISTRY.search(name)) and without_url_tokens(value) != value
    return (
        has_login or has_token or is_secret_variable(name) or find_credential(os.fsencode(value)) is not None
    )
