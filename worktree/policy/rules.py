"""Which paths of a worktree are captured, which are only visible, and which are hidden."""

from __future__ import annotations

import enum
import os
from collections.abc import Collection, Iterator, Set
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from overtrace.store.content.trees import join, parents
from overtrace.store.errors import Usage
from overtrace.system import log
from overtrace.system.disk import status_of
from overtrace.system.log import ignoring
from overtrace.system.settings import REPOSITORY_FILE, REPOSITORY_KEYS, Settings
from overtrace.worktree.git.repository import Worktree
from overtrace.worktree.secrets.patterns import is_secret_in_dependency

from . import names
from .classifier import Context, Reason
from .gitignore import MAX_IGNORE_FILE, Ignores, Patterns
from .ignore_memory import IgnoreMemory
from .names import IGNORE_FILE, Role, is_git_name

ALLOW_FILES = (".gitfsallow", ".worktreeinclude")
# Generators say who they are in their first lines, though sometimes after a licence.
_HEADER = 1500
# How many entries of an ignored folder are asked whether a generator wrote it.
_SAMPLED_FILES = 20


class Kind(enum.Enum):
    CAPTURED = "captured"
    # Shown in a mount, read from the worktree, and in no checkpoint.
    VISIBLE = "visible"
    HIDDEN = "hidden"


class Verdict(NamedTuple):
    kind: Kind
    # Why it is not captured, and why it shows all the same.
    reason: Reason | None = None
    role: Role | None = None


_CAPTURED = Verdict(Kind.CAPTURED)


def lies_in_git(worktree: Worktree, path: Path) -> bool:
    """Whether an absolute path without symlinks is in a git folder, which overtrace only ever reads."""
    git_folders = filter(None, (worktree.git_dir, worktree.common_dir))
    return any(map(is_git_name, bytes(path).split(b"/"))) or any(map(path.is_relative_to, git_folders))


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
        return self.checkout.config(r"^core\.(excludesfile|hookspath|ignorecase)$")

    @cached_property
    def exclude_files(self) -> list[Path]:
        default = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git", "ignore")
        chosen = os.path.expanduser(self._settings.get(b"core.excludesfile", bytes(default)))
        own = [self.checkout.common_dir / "info" / "exclude"] if self.checkout.common_dir else []
        return [self.checkout.root / os.fsdecode(chosen), *own]

    @cached_property
    def hooks(self) -> bytes | None:
        """The folder of hooks, as a path from the outermost root. Husky's, for one, is ignored."""
        chosen = os.fsdecode(self._settings.get(b"core.hookspath", b""))
        inner = os.path.relpath(self.checkout.root / chosen, self.checkout.root)
        return None if inner.partition("/")[0] in (".", "..") else join(self.path, os.fsencode(inner))

    @cached_property
    def ignores(self) -> Ignores:
        """What applies before any `.gitignore`."""
        ignore_case = self._settings.get(b"core.ignorecase", b"false").lower()
        ignores = Ignores((), ignore_case in (b"", b"true", b"yes", b"on", b"1"))
        for file in self.exclude_files:
            ignores = ignores.with_file(self.path, read_start(bytes(file), MAX_IGNORE_FILE))
        return ignores


class _OnDisk:
    """The classifier's view of a path in the worktree."""

    def __init__(self, rules: Rules, repository: _Repository, path: bytes, is_folder: bool) -> None:
        self.rules = rules
        self.repository = repository
        self.path = path
        self.is_folder = is_folder
        self._ignore_file: bytes | None = None

    def mode_and_size(self) -> tuple[int, int]:
        status = status_of(self.rules.absolute(self.path))  # it may not exist yet
        return (status.st_mode, status.st_size) if status else (0, 0)

    def is_tracked(self) -> bool:
        return self.path in self.repository.tracked

    def ignore_file(self) -> bytes:
        """Git does not follow an ignore file that is a symlink."""
        if self._ignore_file is None:
            file = self.rules.absolute(join(self.path, IGNORE_FILE))
            self._ignore_file = b"" if os.path.islink(file) else read_start(file, MAX_IGNORE_FILE)
        return self._ignore_file

    def has(self, name: bytes) -> bool:
        return os.path.exists(self.rules.absolute(join(self.path, name)))

    def children(self) -> Iterator[tuple[bytes, _OnDisk]]:
        # What cannot be listed holds nothing to capture.
        with ignoring(OSError), os.scandir(self.rules.absolute(self.path)) as entries:
            for entry in entries:
                path, is_folder = join(self.path, entry.name), entry.is_dir(follow_symlinks=False)
                yield entry.name, _OnDisk(self.rules, self.repository, path, is_folder)


class Scope:
    """The rules in one folder. They are worked out only if the folder holds something untracked."""

    def __init__(self, rules: Rules, path: bytes, parent: Scope | None) -> None:
        self.rules = rules
        self.path = path
        self.parent = parent
        self.repository: _Repository = parent.repository if parent else _Repository(rules.worktree, b"")
        self.item = _OnDisk(rules, self.repository, path, True)
        self._context: Context | None = None
        # Set in and under a folder that the user allows, or that holds an agent's settings.
        self._granted: Role | None = None

    def enter_repository(self) -> bool:
        """Call this for a captured folder that holds a `.git`. Returns whether that is a real one."""
        checkout = Worktree.at(self.rules.worktree.root / os.fsdecode(self.path))
        if checkout.git_dir and self.repository.path != self.path:
            self.repository = _Repository(checkout, self.path)
        return checkout.git_dir is not None

    @property
    def is_repository(self) -> bool:
        return self.repository.path == self.path

    @property
    def context(self) -> Context:
        # From the root down, since folders can nest deeper than Python can recurse.
        waiting = []
        scope: Scope | None = self
        while scope and scope._context is None:
            waiting.append(scope)
            scope = scope.parent
        for scope in reversed(waiting):
            scope._inherit()
        assert self._context
        return self._context

    def reset(self) -> None:
        self._context = None

    def judge(self, name: bytes, is_folder: bool) -> Verdict:
        path = join(self.path, name)
        if path in self.repository.tracked or path in self.rules.accepted:
            return _CAPTURED
        item, context = _OnDisk(self.rules, self.repository, path, is_folder), self.context
        if path in self.rules.retained:
            context = context._replace(is_ignored=True)
        reason = context.reason(name, item)
        if reason is None:
            return _CAPTURED
        role = self._role(context, name, item, reason)
        return Verdict(Kind.VISIBLE if role else Kind.HIDDEN, reason, role)

    def _role(self, context: Context, name: bytes, item: _OnDisk, reason: Reason) -> Role | None:
        """Why an uncaptured path shows in a mount, if it does."""
        path, allowed = item.path, self.rules.allowed
        if reason in (Reason.GIT, Reason.PLACEHOLDER):
            return None
        if reason is Reason.SECRET and allowed.match(path, False):
            return Role.ALLOWED
        if reason in (Reason.SECRET, Reason.SCRATCH) and not context.ignores_item(name, item):
            return None
        role = context.role_of(name, item)
        # Packages and output come first: allowing `build/` must not let it outlast its sources.
        if role not in (Role.PACKAGE, Role.OUTPUT):
            granted = self._grant(path, item.is_folder)
            role = granted if granted is Role.ALLOWED else role or granted
        if reason is Reason.SECRET and (
            role in (Role.GENERATED, Role.SETTINGS)
            or is_secret_in_dependency(name, lambda: read_start(self.rules.absolute(path)))
        ):
            return None
        if role:
            return role
        if item.is_folder and allowed.may_match_inside(path):
            return Role.ALLOWED
        if item.is_folder and names.may_hold_agent_settings(name):
            return Role.SETTINGS
        if item.is_folder:
            # Each file in it still shows only on its own merits.
            sample = islice(item.children(), 0 if names.sounds_private(name) else _SAMPLED_FILES)
            return Role.GENERATED if any(self._is_generated(*each) for each in sample) else None
        return Role.GENERATED if self._is_generated(name, item) else None

    def _is_generated(self, name: bytes, file: _OnDisk) -> bool:
        is_candidate = names.is_source_name(name) and not names.sounds_private(name)
        return is_candidate and names.has_generated_header(
            read_start(self.rules.absolute(file.path), _HEADER)
        )

    def _grant(self, path: bytes, is_folder: bool) -> Role | None:
        allowed = self.rules.allowed.match(path, is_folder)
        if allowed is not None:
            return Role.ALLOWED if allowed else None
        is_settings = names.is_agent_settings(path) or names.is_tool_settings(path)
        return self._granted or (Role.SETTINGS if is_settings or path == self.repository.hooks else None)

    def _inherit(self) -> None:
        if self.parent is None or self.is_repository:
            self._context = Context.of_repository(self.path, self.repository.ignores, self.item)
        else:
            name = self.path.rpartition(b"/")[2]
            self._context = self.parent.context.enter(name, self.item, self.path in self.rules.retained)
            self._granted = self.parent._grant(self.path, True)


class Rules:
    """Reads each policy and ignore file once. Make a new one after they, or git's index, change."""

    def __init__(self, worktree: Worktree, store_folder: Path | None = None) -> None:
        """Without `store_folder`, only a scan can tell it what `retained` holds."""
        self.worktree = worktree
        self.store_folder = store_folder
        self.root = Scope(self, b"", None)
        self._root = bytes(worktree.root)
        self._scopes = {b"": self.root}
        # As in `IgnoreMemory`, with the folders above them. Each scan sets it.
        self.accepted: Set[bytes] = frozenset()

    @cached_property
    def retained(self) -> set[bytes]:
        """Paths that count as ignored, although git has taken their rule away."""
        return set(IgnoreMemory.read(self.store_folder, self.worktree).retained if self.store_folder else ())

    def retain_only(self, paths: Set[bytes]) -> None:
        if paths != self.retained:
            self.retained = set(paths)
            for scope in self._scopes.values():
                scope.reset()

    def ignore_broken_settings(self) -> Rules:
        """Allow nothing while the settings file is half edited. Commands report that; a mount must go on."""
        try:
            _ = self.allowed
        except Usage as error:
            log.warning("nothing is allowed: %s", error.message)
            self.allowed = Patterns(())
        return self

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

    def ignore_file(self, folder: bytes) -> bytes:
        return self.scope(folder).item.ignore_file()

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
            if has_git and parent.judge(name, True).kind is Kind.CAPTURED:
                scope.enter_repository()
        return scope

    def forget(self, folders: Collection[bytes]) -> None:
        """Work the rules out afresh in and under these folders, none of which is the root."""
        if not self._scopes.keys().isdisjoint(folders):
            inside = tuple(folder + b"/" for folder in folders)
            self._scopes = {k: v for k, v in self._scopes.items() if not (k + b"/").startswith(inside)}

    def classify(self, path: bytes, is_folder: bool) -> Kind:
        """What this path is, or would be if it existed."""
        return self.judge(path, is_folder).kind

    def judge(self, path: bytes, is_folder: bool) -> Verdict:
        if any(map(is_git_name, path.split(b"/"))):
            return Verdict(Kind.HIDDEN, Reason.GIT)
        folder, _, name = path.rpartition(b"/")
        return self.scope(folder).judge(name, is_folder)

    def is_private(self, file: bytes) -> bool:
        """Whether a mount withholds the file, or a part of it."""
        verdict = self.judge(file, False)
        return verdict.kind is Kind.HIDDEN or verdict.role is Role.SETTINGS


def read_start(file: bytes, limit: int = 1 << 16) -> bytes:
    """The start of a regular file. Like git, take one that cannot be read as empty."""
    if not os.path.isfile(file):
        return b""
    try:
        with open(file, "rb") as stream:
            return stream.read(min(limit, os.fstat(stream.fileno()).st_size))
    except OSError:
        return b""
