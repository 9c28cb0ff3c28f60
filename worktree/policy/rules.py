"""Which paths of a worktree are captured, which are only visible, and which are hidden."""

from __future__ import annotations

import enum
import os
from collections.abc import Collection, Set
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from overtrace.store.errors import Usage
from overtrace.store.trees import join, parents
from overtrace.system.settings import REPOSITORY_FILE, REPOSITORY_KEYS, Settings
from overtrace.worktree.git.repository import Worktree
from overtrace.worktree.secrets.patterns import is_secret_in_dependency, is_secret_path

from .gitignore import MAX_IGNORE_FILE, Ignores, Patterns

ALLOW_FILES = (".gitfsallow", ".worktreeinclude")
# A folder with one of these is a virtual environment or a cache, whatever its name.
ENVIRONMENT_FILE = b"pyvenv.cfg"
MARKERS = (ENVIRONMENT_FILE, b"CACHEDIR.TAG")

_DEPENDENCY_FOLDERS = frozenset(
    b"""node_modules bower_components jspm_packages .pnpm-store .yarn .next .nuxt .svelte-kit .turbo .vite
    .parcel-cache .angular __pycache__ __pypackages__ .eggs .tox .nox .mypy_cache .ruff_cache .pytest_cache
    .hypothesis site-packages target build dist out obj vendor _build deps .build .gradle .dart_tool Pods
    .stack-work dist-newstyle zig-out .zig-cache CMakeFiles elm-stuff""".split()
)
_DEPENDENCY_ENDINGS = (
    *(b".egg-info", b".dist-info", b".egg-link", b".pyc", b".pyd", b".so", b".dylib", b".dll"),
    *(b".o", b".a", b".lo", b".la", b".class", b".node", b".tsbuildinfo", b".pnp.cjs", b".pnp.loader.mjs"),
)
# What editors keep beside a file while it is open.
_SCRATCH_FILES = (
    b".*.sw[a-px]",
    b".sw[a-px]",
    b"4913",
    b".#*",
    rb"\#*#",
    b"*~",
    b"*___jb_???___",
    b".*.kate-swp",
)


class Kind(enum.Enum):
    CAPTURED = "captured"
    # Shown in a mount, read from the worktree, and in no checkpoint.
    VISIBLE = "visible"
    HIDDEN = "hidden"


def is_git_name(name: bytes) -> bool:
    """Whether git, or a filesystem that ignores case, takes this name for `.git`."""
    return name.lower().rstrip(b". ") in (b".git", b"git~1")


def lies_in_git(worktree: Worktree, path: Path) -> bool:
    """Whether an absolute path without symlinks is in a git folder, which overtrace only ever reads."""
    git_folders = filter(None, (worktree.git_dir, worktree.common_dir))
    return any(map(is_git_name, bytes(path).split(b"/"))) or any(map(path.is_relative_to, git_folders))


def is_dependency_name(name: bytes, is_folder: bool) -> bool:
    return (is_folder and name in _DEPENDENCY_FOLDERS) or name.endswith(_DEPENDENCY_ENDINGS)


def is_environment_name(name: bytes) -> bool:
    """With `ENVIRONMENT_FILE`, such a folder counts as ignored, as it would say itself since Python 3.13.

    Captured, its launchers could not follow the trace. The name tells it from a project that is its own
    environment.
    """
    return b"venv" in name or name in (b"env", b".env")


def is_scratch_name(name: bytes) -> bool:
    return bool(_scratch().match(name, False))


@cache
def _scratch() -> Patterns:
    return Patterns(_SCRATCH_FILES)


class _Repository:
    """The worktree itself, or a submodule or repository inside it."""

    def __init__(self, checkout: Worktree, path: bytes) -> None:
        self.checkout = checkout
        self.path = path

    @cached_property
    def tracked(self) -> Set[bytes]:
        """Tracked files and the folders that hold them, as paths from the outermost root."""
        files = self.checkout.git("ls-files", "-z").split(b"\0")[:-1]
        if self.path:
            files = [join(self.path, file) for file in files]
        found = set(files)
        while files := list({file.rpartition(b"/")[0] for file in files} - found):
            found.update(files)
        return found

    @cached_property
    def _settings(self) -> dict[bytes, bytes]:
        return self.checkout.config(r"^core\.(excludesfile|ignorecase)$")

    @cached_property
    def exclude_files(self) -> list[Path]:
        default = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git", "ignore")
        chosen = os.path.expanduser(self._settings.get(b"core.excludesfile", bytes(default)))
        own = [self.checkout.common_dir / "info" / "exclude"] if self.checkout.common_dir else []
        return [self.checkout.root / os.fsdecode(chosen), *own]

    @cached_property
    def ignores(self) -> Ignores:
        """What applies before any `.gitignore`."""
        ignore_case = self._settings.get(b"core.ignorecase", b"false").lower()
        ignores = Ignores((), ignore_case in (b"", b"true", b"yes", b"on", b"1"))
        for file in self.exclude_files:
            ignores = ignores.with_file(self.path, read_start(bytes(file), MAX_IGNORE_FILE))
        return ignores


class _Inherited(NamedTuple):
    is_ignored: bool = False
    # Inside a folder that is named like a dependency, or is allowed.
    is_dependency: bool = False
    is_allowed: bool = False


class Scope:
    """The rules in one folder. They are worked out only if the folder holds something untracked."""

    def __init__(self, rules: Rules, path: bytes, parent: Scope | None) -> None:
        self.rules = rules
        self.path = path
        self.parent = parent
        self.repository: _Repository = parent.repository if parent else _Repository(rules.worktree, b"")

    def enter_repository(self) -> bool:
        """Call this for a captured folder that holds a `.git`. Returns whether that is a real one."""
        checkout = Worktree.at(self.rules.worktree.root / os.fsdecode(self.path))
        if checkout.git_dir and self.repository.path != self.path:
            self.repository = _Repository(checkout, self.path)
        return checkout.git_dir is not None

    @property
    def is_repository(self) -> bool:
        return self.repository.path == self.path

    @cached_property
    def ignores(self) -> Ignores:
        self._settle_parents()
        if self.inherited.is_ignored:
            return Ignores()
        above = self.parent.ignores if self.parent and not self.is_repository else self.repository.ignores
        file = self.rules.absolute(join(self.path, b".gitignore"))
        return above.with_file(self.path, b"" if os.path.islink(file) else read_start(file, MAX_IGNORE_FILE))

    @cached_property
    def inherited(self) -> _Inherited:
        self._settle_parents()
        if self.parent is None or self.is_repository:
            return _Inherited()
        return self.parent._describe(self.path, self.path.rpartition(b"/")[2], True)

    def classify(self, name: bytes, is_folder: bool) -> Kind:
        path = join(self.path, name)
        if path in self.repository.tracked:
            return Kind.CAPTURED
        if is_git_name(name):
            return Kind.HIDDEN
        is_ignored, is_dependency, is_allowed = self._describe(path, name, is_folder)
        if is_ignored and is_dependency and not is_folder and not self._is_ignored_whole:
            # A project's own `build` folder holds its scripts, and beside them its private settings.
            is_dependency = is_dependency_name(name, False)
        is_secret = not is_folder and is_secret_path(path)
        if not is_ignored and not is_secret:
            return Kind.CAPTURED if is_folder or not is_scratch_name(name) else Kind.HIDDEN
        if is_secret and not self.rules.allowed.match(path, False):
            in_dependency = is_ignored and (is_dependency or is_allowed)
            if not in_dependency or is_secret_in_dependency(
                name, lambda: read_start(self.rules.absolute(path))
            ):
                return Kind.HIDDEN
        if is_allowed or is_dependency or (is_folder and self.rules.allowed.may_match_inside(path)):
            return Kind.VISIBLE
        return Kind.HIDDEN

    @cached_property
    def _is_ignored_whole(self) -> bool:
        """Whether any new file here would be ignored, as with `build/` or `build/*`."""
        return self.inherited.is_ignored or bool(self.ignores.match(join(self.path, b"any-name"), False))

    def _describe(self, path: bytes, name: bytes, is_folder: bool) -> _Inherited:
        is_ignored, is_dependency, is_allowed = self.inherited
        is_ignored = is_ignored or self.ignores.match(path, is_folder)
        is_dependency = is_dependency or is_dependency_name(name, is_folder)
        if is_folder and not (is_ignored and is_dependency) and path not in self.repository.tracked:
            inside = self.rules.absolute(path) + b"/"
            is_dependency = is_dependency or any(os.path.exists(inside + marker) for marker in MARKERS)
            # Tools mark their own folders this way, so that projects need not list them.
            is_ignored = is_ignored or ignores_everything(read_start(inside + b".gitignore"))
            is_ignored = is_ignored or (
                is_environment_name(name) and os.path.exists(inside + ENVIRONMENT_FILE)
            )
        allowed = self.rules.allowed.match(path, is_folder)
        return _Inherited(is_ignored, is_dependency, is_allowed if allowed is None else allowed)

    def _settle_parents(self) -> None:
        """Work from the root down, since folders can nest deeper than Python can recurse."""
        waiting = []
        scope = self.parent
        while scope and "ignores" not in vars(scope):
            waiting.append(scope)
            scope = scope.parent
        for scope in reversed(waiting):
            _ = scope.ignores


class Rules:
    """Reads each policy and ignore file once. Make a new one after they, or git's index, change."""

    def __init__(self, worktree: Worktree) -> None:
        self.worktree = worktree
        self.root = Scope(self, b"", None)
        self._root = bytes(worktree.root)
        self._scopes = {b"": self.root}

    @cached_property
    def allowed(self) -> Patterns:
        lines = Settings.read(self.worktree.root / REPOSITORY_FILE, REPOSITORY_KEYS).strings("allow")
        for file in (self.worktree.root / name for name in ALLOW_FILES):
            try:
                lines += file.read_text(encoding="utf-8-sig").splitlines() if file.is_file() else []
            except UnicodeDecodeError:
                raise Usage(f"{file} is not UTF-8 text", "save it as UTF-8") from None
        return Patterns(line.strip().removeprefix("./").encode() for line in lines)

    def absolute(self, path: bytes) -> bytes:
        return self._root + b"/" + path

    def scope(self, folder: bytes, may_hold_git: bool = True) -> Scope:
        """A caller that has listed the folder knows whether it has a `.git`, and can spare the look."""
        scope = self._scopes.get(folder)
        if scope is None:
            above, _, name = folder.rpartition(b"/")
            for path in () if above in self._scopes else reversed(list(parents(folder))):
                self.scope(path)
            parent = self._scopes[above]
            scope = self._scopes[folder] = Scope(self, folder, parent)
            has_git = may_hold_git and os.path.lexists(self.absolute(join(folder, b".git")))
            if has_git and parent.classify(name, True) is Kind.CAPTURED:
                scope.enter_repository()
        return scope

    def forget(self, folders: Collection[bytes]) -> None:
        """Work the rules out afresh in and under these folders, none of which is the root."""
        if not self._scopes.keys().isdisjoint(folders):
            inside = tuple(folder + b"/" for folder in folders)
            self._scopes = {k: v for k, v in self._scopes.items() if not (k + b"/").startswith(inside)}

    def classify(self, path: bytes, is_folder: bool) -> Kind:
        """What this path is, or would be if it existed."""
        if any(map(is_git_name, path.split(b"/"))):
            return Kind.HIDDEN
        folder, _, name = path.rpartition(b"/")
        return self.scope(folder).classify(name, is_folder)


def ignores_everything(content: bytes) -> bool:
    return [line for line in content.splitlines() if line and not line.startswith(b"#")] == [b"*"]


def read_start(file: bytes, limit: int = 1 << 16) -> bytes:
    """The start of a regular file. Like git, take one that cannot be read as empty."""
    if not os.path.isfile(file):
        return b""
    try:
        with open(file, "rb") as stream:
            return stream.read(min(limit, os.fstat(stream.fileno()).st_size))
    except OSError:
        return b""
