"""Where the private git state of one checkout lives, and how to run git on it."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from overtrace.store.content.trees import is_within
from overtrace.system.durable import replace_file
from overtrace.system.log import ignoring
from overtrace.system.nofollow import opened, parent_of
from overtrace.worktree.git.command import Git, lines

ROOT = "root"
# In the folder of a submodule that was first cloned in the trace: its `Checkout.module`.
MODULE_FILE = "module"


class Start(NamedTuple):
    """What the real repository held when the trace last copied from it."""

    path: str
    pool: str
    # A branch's full name, or a commit when detached.
    head: str
    refs: dict[str, str]
    # When this state was first copied. Forks and pulls keep it, and the pool keeps what has existed since.
    born: int
    # Commits that the real repository once pointed to. They are the user's, not the trace's.
    earlier: Sequence[str] = ()
    # The ref that `--from` named, in full.
    origin: str = ""
    # The real HEAD and the main branches. When the trace is rebased onto one of them, its base follows.
    followed: Sequence[str] = ()

    @property
    def commit(self) -> str | None:
        return self.refs.get(self.head) if self.head.startswith("refs/") else self.head

    @property
    def known_commits(self) -> set[str]:
        """Whatever these reach is the user's."""
        return {*self.refs.values(), *self.earlier, *self.followed, self.commit or ""} - {""}

    @property
    def upstreams(self) -> set[str]:
        return {*self.followed, self.refs.get(self.origin, "")} - {""}


class Checkout(NamedTuple):
    folder: Path

    @classmethod
    def at(cls, trace_folder: Path, path: bytes = b"") -> Checkout:
        return cls(trace_folder / "git" / (short_name(path) if path else ROOT))

    @classmethod
    def all(cls, trace_folder: Path) -> list[Checkout]:
        return [cls(found.parent) for found in sorted(trace_folder.glob("git/[!.]*/start.json"))]

    @property
    def module(self) -> str:
        """For a submodule that was first cloned in the trace, where: `root/modules/NAME`, say."""
        file = self.folder / MODULE_FILE
        return file.read_text() if self.folder.name != ROOT and file.exists() else ""

    @property
    def outside(self) -> Path:
        return Path(*self._side("repo"))

    @property
    def inside(self) -> Path:
        """The path of a `module` leads through folders that a sandbox can replace, so use `open_inside`."""
        return Path(*self._side("sandboxed"))

    def _side(self, name: str) -> tuple[Path, str]:
        top, _, inner = (self.module or self.folder.name).partition("/")
        return self.folder.with_name(top) / name, inner

    @contextmanager
    def open_inside(self, create: bool = False) -> Iterator[int]:
        top, inner = self._side("sandboxed")
        with parent_of(top, os.path.join(inner, "HEAD"), create=create) as (folder, _):
            yield folder

    @contextmanager
    def sides(self) -> Iterator[list[int]]:
        """Those of the two folders that exist, open. The trusted one is first."""
        with ExitStack() as stack:
            found = []
            for side in (opened(self.outside), self.open_inside()):
                with ignoring(FileNotFoundError, NotADirectoryError):
                    found.append(stack.enter_context(side))
            yield found

    def start(self) -> Start:
        return Start(**json.loads((self.folder / "start.json").read_bytes()))

    def set_start(self, start: Start) -> None:
        self.save("start.json", start._asdict())

    def load(self, name: str) -> dict[str, Any]:
        """A JSON object in its folder. Empty if it was never saved."""
        file = self.folder / name
        return dict(json.loads(file.read_bytes())) if file.exists() else {}

    def save(self, name: str, value: object) -> None:
        replace_file(self.folder / name, json.dumps(value).encode())

    @property
    def plumbing(self) -> Git:
        """Git on the trusted folder. It is given no worktree, so no attribute can start a filter."""
        return Git(self.outside, self.outside / "refs")

    @property
    def lfs_folders(self) -> list[Path]:
        return [self.outside / "lfs", Path(self.start().pool, "lfs")]

    def pathspecs(self, paths: Iterable[bytes]) -> list[bytes]:
        """For those of the trace's paths that lie in this checkout."""
        top = os.fsencode(self.start().path)
        return [b":(literal)" + path[len(top) :].lstrip(b"/") for path in paths if is_within(path, top)]

    def is_readable(self) -> bool:
        """Whether git takes the folder for a repository."""
        is_there = (self.outside / "HEAD").is_file() and (self.outside / "refs").is_dir()
        return is_there and re.fullmatch(r"refs/.+|[0-9a-f]{40,64}", self.head()) is not None

    def head(self) -> str:
        return read_head(self.outside)

    def set_head(self, head: str, *options: str) -> None:
        command = ("symbolic-ref",) if head.startswith("refs/") else ("update-ref", "--no-deref")
        self.plumbing.run(*command, *options, "HEAD", head)

    def refs(self) -> dict[str, str]:
        return parse_refs(self.plumbing.run(*LIST_REFS, *COPIED_REFS))[0]

    def update_refs(self, orders: Sequence[str]) -> None:
        """All or none of these lines of `git update-ref --stdin`."""
        if orders:
            self.plumbing.run("update-ref", "-m", "overtrace", "--no-deref", "--stdin", stdin=lines(orders))


COPIED_REFS = ("refs/heads", "refs/tags", "refs/remotes", "refs/replace", "refs/notes")
LIST_REFS = ("for-each-ref", "--format=%(objectname) %(refname) %(symref)")


def parse_refs(listing: bytes) -> tuple[dict[str, str], dict[str, str]]:
    """The plain refs and the symbolic ones."""
    rows = [os.fsdecode(line).split(" ") for line in listing.splitlines()]
    plain = {name: commit for commit, name, target in rows if not target}
    return plain, {name: target for _, name, target in rows if target}


def read_head(git_dir: Path) -> str:
    return os.fsdecode((git_dir / "HEAD").read_bytes().strip().removeprefix(b"ref:").strip())


def short_name(path: bytes) -> str:
    return hashlib.sha256(path).hexdigest()[:16]


def pointers(folder: Path) -> dict[bytes, bytes]:
    """Each `.git` file that the mount serves, by its path in the mount."""
    return {
        os.path.join(os.fsencode(checkout.start().path), b".git"): b"gitdir: %b\n" % bytes(checkout.outside)
        for checkout in Checkout.all(folder)
    }
