"""What a path's name says about it."""

from __future__ import annotations

import enum
import re
from functools import cache

from .gitignore import Patterns

IGNORE_FILE = b".gitignore"
ENVIRONMENT_FILE = b"pyvenv.cfg"


class Role(enum.Enum):
    """Why an ignored path shows in a mount. It decides how the path is kept from changing."""

    PACKAGE = "package"
    # A tool makes it again when it is missing.
    OUTPUT = "output"
    GENERATED = "generated"
    # An agent's instructions and settings, which show without their secrets.
    SETTINGS = "settings"
    ALLOWED = "allowed"


# A folder with one of these is an environment or a cache, whatever its name.
MARKERS = {ENVIRONMENT_FILE: Role.PACKAGE, b"conda-meta": Role.PACKAGE, b"CACHEDIR.TAG": Role.OUTPUT}

# Package managers put these in the project when their usual store is on another filesystem, or read-only.
# Projects therefore seldom ignore them.
PACKAGE_STORES = frozenset(
    b""".pnpm-store .pnpm-cache .npm .npm-cache _cacache .yarn-cache .bun-cache .uv-cache .pip-cache
    .gomodcache .gocache .go-cache .cargo-home .gradle-home .m2-repo""".split()
)
_PACKAGE_FOLDERS = b"""node_modules bower_components jspm_packages .yarn __pypackages__ .eggs .tox .nox .pixi
    site-packages vendor deps Pods"""
_OUTPUT_FOLDERS = b""".next .nuxt .svelte-kit .turbo .vite .parcel-cache .angular __pycache__ .mypy_cache
    .ruff_cache .pytest_cache .hypothesis target build dist out obj _build .build .gradle .dart_tool
    .stack-work dist-newstyle zig-out .zig-cache CMakeFiles elm-stuff"""
_GENERATED_FOLDERS = b"""generated Generated _generated __generated__ .generated generated-sources gen .astro
    .contentlayer .react-router"""
_FOLDERS = {
    **dict.fromkeys([*_PACKAGE_FOLDERS.split(), *PACKAGE_STORES], Role.PACKAGE),
    **dict.fromkeys(_OUTPUT_FOLDERS.split(), Role.OUTPUT),
    **dict.fromkeys(_GENERATED_FOLDERS.split(), Role.GENERATED),
}
_PACKAGE_ENDINGS = (b".egg-info", b".dist-info", b".egg-link", b".pnp.cjs", b".pnp.loader.mjs")
_OUTPUT_ENDINGS = tuple(b".pyc .pyd .so .dylib .dll .o .a .lo .la .class .node .tsbuildinfo".split())
# An install writes these, and they say nothing of the sources beside them.
_VERSION_FILES = (b"_version.py", b"_version.pyi", b"__version__.py", b"version.py", b"_version_meson.py")

_SOURCE = rb"\.(?:pyi?|[cm]?[jt]sx?|go|rs|rb|java|kt|swift|dart|cs|c|cc|cpp|h|hpp|php|exs?|scala)"
_GENERATED_FILE = (
    rb"(?s)(?:.*(?:_pb2|_pb2_grpc|[._]pb|\.pb\.gw|[._]gen|[._-]generated|\.g|\.freezed|\.tab|\.yy)(?:\.d)?"
    rb"|(?:zz_)?generated(?:[._-].*)?|next-env\.d|expo-env\.d|auto-imports\.d|components\.d)" + _SOURCE
)
_GENERATED_HEADER = (
    rb"(?im)^\W{1,8}.{0,80}(?:@generated|\bauto-?generated\b|\bgenerated (?:automatically|by|from|with)\b"
    rb"|\bautomatically generated\b|\bmade by GNU Bison\b)"
)
# A script can write a project's private settings too, and say so in their first line.
_PRIVATE = rb"(?i)secret|credential|password|token|private|local(?!e|i[sz])|settings|config|env\b|keys?\b"
_PRIVATE_SOURCE = rb"(?i)local[._-]?(?:settings|config)|[._-]local\.|\A(?:secrets|credentials|env)\."

# What editors keep beside a file while it is open.
_SCRATCH_FILES = rb".*.sw[a-px] .sw[a-px] 4913 .#* \#*# *~ *___jb_???___ .*.kate-swp"

_AGENT_FILES = frozenset(
    b"""CLAUDE.md CLAUDE.local.md AGENTS.md AGENTS.override.md AGENTS.local.md GEMINI.md .mcp.json
    .cursorrules .windsurfrules .clinerules .aider.conf.yml opencode.json opencode.jsonc""".split()
)
# These folders hold histories and logins too, so only the entries named here show.
_IN_AGENT_FOLDERS = {
    b".claude": b"""settings.json settings.local.json commands agents skills rules hooks output-styles
        workflows""",
    b".codex": b"config.toml hooks.json rules skills",
    b".agents": b"skills",
    b".gemini": b"settings.json commands",
    b".cursor": b"rules mcp.json cli.json hooks.json",
    b".opencode": b"agent command",
    b".pi": b"settings.json",
    b".github": b"copilot-instructions.md",
}

# What people keep out of git, and without which a tool acts otherwise than in the checkout.
_TOOL_SETTINGS = frozenset(
    b"""lefthook-local.yml .lefthook-local.yml .lefthook-local lefthook.yml .pre-commit-config.yaml
    mise.local.toml .mise.local.toml mise.toml .mise.toml .tool-versions .python-version .nvmrc .node-version
    .ruby-version .java-version rust-toolchain.toml poetry.toml go.work go.work.sum CMakeUserPresets.json
    pyrightconfig.json""".split()
)

# An agent's own sandbox guards these paths by mounting over them. Where one is missing, bubblewrap first
# makes an empty file or folder there.
AGENT_FOLDERS = frozenset(b".claude .codex .agents".split())
_MOUNT_POINTS = AGENT_FOLDERS | frozenset(
    b""".bashrc .bash_profile .bash_login .bash_aliases .bash_logout .zshrc .zprofile .zshenv .profile
    .gitconfig .gitmodules .ripgreprc .mcp.json .idea .vscode .aws .ssh .gnupg .kube""".split()
)
# Those with everyday names count only as bubblewrap makes them: read-only.
_READ_ONLY_MOUNT_POINTS = frozenset(b"HEAD config hooks objects refs".split())
# Claude Code stages its atomic writes here.
STAGING_FOLDER = b".cc-writes"


def is_git_name(name: bytes) -> bool:
    """Whether git, or a filesystem that ignores case, takes this name for `.git`."""
    return name.lower().rstrip(b". ") in (b".git", b"git~1")


def is_worktree_pointer(content: bytes) -> bool:
    """Whether a `.git` file is that of a linked worktree, rather than a submodule's."""
    return re.fullmatch(rb"gitdir: .*(?<!/modules)/worktrees/[^/]+", content.rstrip()) is not None


def role_of_name(name: bytes, is_folder: bool) -> Role | None:
    """The role that an ignored path has by its name alone."""
    if name.endswith(_PACKAGE_ENDINGS) or name in _VERSION_FILES:
        return Role.PACKAGE
    if name.endswith(_OUTPUT_ENDINGS):
        return Role.OUTPUT
    return _FOLDERS.get(name) if is_folder else None


def is_dependency_name(name: bytes, is_folder: bool) -> bool:
    return role_of_name(name, is_folder) in (Role.PACKAGE, Role.OUTPUT)


def is_environment_name(name: bytes) -> bool:
    """With `ENVIRONMENT_FILE`, such a folder counts as ignored, as it would say itself since Python 3.13.

    Captured, its launchers could not follow the trace. The name tells it from a project that is its own
    environment.
    """
    return b"venv" in name or name in (b"env", b".env")


def is_scratch_name(name: bytes) -> bool:
    return bool(_scratch().match(name, False))


def is_source_name(name: bytes) -> bool:
    return re.search(_SOURCE + rb"\Z", name) is not None


def is_generated_name(name: bytes) -> bool:
    return re.fullmatch(_GENERATED_FILE, name) is not None


def has_generated_header(start: bytes) -> bool:
    return re.search(_GENERATED_HEADER, start) is not None


def sounds_private(name: bytes) -> bool:
    return re.search(_PRIVATE, name) is not None


def is_private_among_generated(name: bytes) -> bool:
    """A generated client has modules such as `configuration.py` and `tokens_api.py`, and needs them."""
    return re.search(_PRIVATE_SOURCE if is_source_name(name) else _PRIVATE, name) is not None


def is_agent_settings(path: bytes) -> bool:
    folder, _, name = path.rpartition(b"/")
    return name in _AGENT_FILES or name in _IN_AGENT_FOLDERS.get(folder.rpartition(b"/")[2], b"").split()


def is_tool_settings(path: bytes) -> bool:
    return path.rpartition(b"/")[2] in _TOOL_SETTINGS


def may_hold_agent_settings(name: bytes) -> bool:
    return name in _IN_AGENT_FOLDERS


def may_be_mount_point(folder: bytes, name: bytes, mode: int) -> bool:
    """Whether a sandbox may have made this entry, if it is empty."""
    if name in _MOUNT_POINTS or folder.rpartition(b"/")[2] in AGENT_FOLDERS:
        return not name.endswith(b"keep")
    return name in _READ_ONLY_MOUNT_POINTS and not mode & 0o222


@cache
def _scratch() -> Patterns:
    return Patterns(_SCRATCH_FILES.split())
