"""Which environment variables a sandboxed command gets."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence

from overtrace.overlayfs.gitdir.settings import without_login
from overtrace.worktree.secrets.patterns import find_credential, is_secret_variable, scrub
from overtrace.worktree.secrets.scrubber import Scrubber

# These name services and places that the sandbox does not have.
_OUT_OF_REACH = re.compile(
    r"DBUS_.*|DISPLAY|WAYLAND_DISPLAY|XAUTHORITY|SSH_AUTH_SOCK|SSH_AGENT_PID|(?:SSH|GIT)_ASKPASS|GPG_AGENT_INFO"
    r"|TMUX|TMUX_PANE|STY|TMP|TEMP|OLDPWD|OVERTRACE_HOME|GIT_CONFIG_(?!NOSYSTEM).*"
)
# Set by a git hook or alias that started us. They would point git at the real repository.
_REPOSITORY = re.compile(
    r"GIT_(?:DIR|WORK_TREE|COMMON_DIR|INDEX_FILE|PREFIX|OBJECT_DIRECTORY|ALTERNATE_OBJECT_DIRECTORIES)"
)
# Maven's servers and NuGet's credentials hold only logins.
_XML_LOGIN = re.compile(r"(?is)<(servers|packageSourceCredentials|apikeys)\b[^>/]*>.*?</\1\s*>")
_XML_ELEMENT = re.compile(r"<([\w.-]+)>(?>(?:[^<]|<!\[CDATA\[(?s:.*?)\]\]>)*)</\1\s*>")
# A setting whose value goes on in the next lines, as in Java's properties, TOML and YAML.
_FOLDED = re.compile(
    r"""(?m)^(?:(?:.*\\\r?\n)+.*|.*=\s*("{3}|'{3})(?s:.*?)\1.*"""
    r"""|([ \t]*)\S.*:[ \t]*[|>].?\r?(?:\n\2[ \t].*)+)\n?"""
)
# Bundler names a login after its host.
_BUNDLER_LOGIN = re.compile(r"BUNDLE_(?!MIRROR__|BUILD__|LOCAL__|GEM__(?:TEST|MIT|COC|CI|LINTER)\b)\w*__")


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


def without_secret_lines(text: bytes) -> bytes:
    """A settings file, less its logins."""
    settings = without_login(os.fsdecode(text))
    if settings.lstrip("\ufeff \t\r\n").startswith("<"):
        return os.fsencode(scrub(_XML_LOGIN.sub("", _without_secret_elements(settings)), guess=False))
    if settings.lstrip().startswith("{") and ":" in settings.split('"', 2)[-1][:4]:
        return Scrubber().clean_settings(os.fsencode(settings))
    lines = _FOLDED.sub(_unless_secret, settings).splitlines(keepends=True)
    return os.fsencode("".join(line for line in lines if not _is_secret_line(line)))


def _without_secret_elements(text: str) -> str:
    return _XML_ELEMENT.sub(lambda found: "" if is_secret_variable(found[1]) else found[0], text)


def _unless_secret(found: re.Match[str]) -> str:
    return "" if _is_secret_line(found[0].partition("\n")[0]) else found[0]


def _is_secret(name: str, value: str) -> bool:
    # A proxy's login is the only way to the network.
    has_login = without_login(value) != value and not name.lower().endswith("_proxy")
    return has_login or is_secret_variable(name) or find_credential(os.fsencode(value)) is not None


def _is_secret_line(line: str) -> bool:
    first = re.match(r"\s*(?:export\s+|set\s+)?(?://\S*:)?[\"':-]*([\w.-]+)[\"']?\s*[=: ]", line)
    names = [*(first.groups() if first else ()), *re.findall(r"([\w.-]++)[\"']?\s*=", line)]
    is_named = any(is_secret_variable(name) or re.search("(?i)auth(?!or\\b)", name) for name in names)
    return is_named or bool(_BUNDLER_LOGIN.match(line)) or find_credential(os.fsencode(line)) is not None
