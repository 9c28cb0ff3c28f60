"""Where the private git state of one checkout lives, and how to run git on it."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from overtrace.store.errors import OvertraceError
from overtrace.worktree.git.repository import Worktree

ROOT = "root"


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

    @property
    def commit(self) -> str | None:
        return self.refs.get(self.head) if self.head.startswith("refs/") else self.head


class Checkout(NamedTuple):
    folder: Path

    @classmethod
    def at(cls, trace_folder: Path, path: bytes = b"") -> Checkout:
        return cls(trace_folder / "git" / (short_name(path) if path else ROOT))

    @classmethod
    def all(cls, trace_folder: Path) -> list[Checkout]:
        return [cls(found.parent) for found in sorted(trace_folder.glob("git/[!.]*/start.json"))]

    @property
    def outside(self) -> Path:
        return self.folder / "repo"

    @property
    def inside(self) -> Path:
        return self.folder / "sandboxed"

    def start(self) -> Start:
        return Start(**json.loads((self.folder / "start.json").read_bytes()))

    def set_start(self, start: Start) -> None:
        self.save("start.json", start._asdict())

    def save(self, name: str, value: object) -> None:
        (self.folder / "saving").write_text(json.dumps(value))
        os.replace(self.folder / "saving", self.folder / name)

    def git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        """Run git on the trusted folder. It is given no worktree, so no attribute can start a filter."""
        try:
            return Worktree(self.outside / "refs", self.outside).git(*arguments, stdin=stdin)
        except OvertraceError as error:
            error.hint = f"look at it with: git --git-dir={self.outside} fsck"
            raise

    def head(self) -> str:
        return read_head(self.outside)

    def refs(self) -> dict[str, str]:
        return parse_refs(self.git(*LIST_REFS, "refs/heads", "refs/tags", "refs/remotes", "refs/replace"))[0]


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
