"""Whether a path belongs in checkpoints, be it on a disk, in a mount's layer or in a stored tree."""

from __future__ import annotations

import enum
import stat
from collections.abc import Iterable
from typing import NamedTuple, Protocol

from overtrace.store.content.trees import join
from overtrace.worktree.secrets.patterns import is_secret_path

from . import names
from .gitignore import Ignores
from .names import Role


class Reason(enum.StrEnum):
    """Why a path is in no checkpoint. `status` shows these words."""

    # Packages, build output, caches and generated source.
    DEPENDENCY = "dependency"
    IGNORED = "ignored"
    SECRET = "secret"
    # An editor's swap or backup file.
    SCRATCH = "scratch"
    # What an agent's own sandbox makes, to have something to mount over.
    PLACEHOLDER = "placeholder"
    GIT = "git"
    # A git worktree that was added inside a trace. Its work belongs to its own branch.
    WORKTREE = "worktree"
    # A FIFO, socket or device.
    SPECIAL = "special"


class Item(Protocol):
    """A file or folder to classify. Each method is called only when the answer depends on it."""

    @property
    def is_folder(self) -> bool: ...

    def mode_and_size(self) -> tuple[int, int]: ...

    def is_tracked(self) -> bool:
        """Whether git's index has it, or something inside it."""

    def ignore_file(self) -> bytes:
        """The content of a folder's `.gitignore`."""

    def has(self, name: bytes) -> bool: ...

    def children(self) -> Iterable[tuple[bytes, Item]]: ...


class Context(NamedTuple):
    """What the entries of one folder inherit."""

    path: bytes
    ignores: Ignores
    is_ignored: bool = False
    # What the folder's ignored entries are, as the nearest folder with a name such as `node_modules` says.
    role: Role | None = None

    @classmethod
    def of_repository(cls, path: bytes, excludes: Ignores, top: Item) -> Context:
        """A repository follows its own ignore files only."""
        return cls(path, excludes.with_file(path, top.ignore_file()))

    def enter(self, name: bytes, folder: Item, is_ignored: bool = False) -> Context:
        path, role = join(self.path, name), self._role_of_folder(name, folder)
        if is_ignored or self.ignores_item(name, folder):
            return Context(path, Ignores(), True, role)
        return Context(path, self.ignores.with_file(path, folder.ignore_file()), False, role)

    def reason(self, name: bytes, item: Item) -> Reason | None:
        """Why the item stays out of checkpoints, or None if it is captured."""
        if names.is_git_name(name):
            return Reason.GIT
        if not item.is_folder and is_secret_path(join(self.path, name)):
            reason = Reason.SECRET
        elif self._is_placeholder(name, item):
            reason = Reason.PLACEHOLDER
        elif not item.is_folder and names.is_scratch_name(name):
            reason = Reason.SCRATCH
        elif self.ignores_item(name, item):
            reason = Reason.DEPENDENCY if self.role_of(name, item) else Reason.IGNORED
        else:
            return None
        return None if item.is_tracked() else reason

    def ignores_item(self, name: bytes, item: Item) -> bool:
        if self.is_ignored or self.ignores.match(join(self.path, name), item.is_folder):
            return True
        if not item.is_folder:
            return False
        is_marked = (
            name in names.PACKAGE_STORES
            or (names.is_environment_name(name) and item.has(names.ENVIRONMENT_FILE))
            # Tools mark their own folders this way, so that projects need not list them.
            or _ignores_everything(item.ignore_file())
        )
        return is_marked and not item.is_tracked()

    def role_of(self, name: bytes, item: Item) -> Role | None:
        """What an ignored item is, if it is a dependency of some kind."""
        if item.is_folder:
            return self._role_of_folder(name, item)
        # A project's own `build` folder holds its scripts, and beside them its private settings.
        is_ignored_whole = self.is_ignored or self.ignores.match(join(self.path, b"any-name"), False)
        if self.role is Role.GENERATED and names.is_private_among_generated(name):
            return None
        if self.role and is_ignored_whole:
            return self.role
        is_generated = names.is_generated_name(name) and not names.sounds_private(name)
        return names.role_of_name(name, False) or (Role.GENERATED if is_generated else None)

    def _role_of_folder(self, name: bytes, folder: Item) -> Role | None:
        # Build output inside a package is part of that package, and the other way round.
        if self.is_ignored and self.role:
            return self.role
        if role := names.role_of_name(name, True):
            return role
        marked = next((role for marker, role in names.MARKERS.items() if folder.has(marker)), None)
        return marked if marked and not folder.is_tracked() else self.role

    def _is_placeholder(self, name: bytes, item: Item) -> bool:
        return not (self.is_ignored and self.role) and is_placeholder(self.path, name, item)


def is_placeholder(folder: bytes, name: bytes, item: Item) -> bool:
    if name == names.STAGING_FOLDER:
        return True
    if not names.may_be_mount_point(folder, name, 0):  # by its name, before anything is read
        return False
    mode, size = item.mode_and_size()
    if not names.may_be_mount_point(folder, name, mode):
        return False
    if not item.is_folder:
        return stat.S_ISREG(mode) and not size
    return all(is_placeholder(join(folder, name), *child) for child in item.children())


def _ignores_everything(content: bytes) -> bool:
    return [line for line in content.splitlines() if line and not line.startswith(b"#")] == [b"*"]
