"""Find the user's checkout, and read git without ever writing to it."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from .command import Git, GitFailed

# These only read, but pass a file that they compare through its filter.
_FILTERING = ("blame", "diff-index", "diff-files", "status")


class Worktree(NamedTuple):
    """A real folder. One that is not a git checkout has no `git_dir`."""

    root: Path
    git_dir: Path | None = None
    common_dir: Path | None = None
    # Tells the worktrees of one store apart. The main one's is empty.
    key: str = ""

    @classmethod
    def at(cls, root: Path) -> Worktree:
        """The checkout whose top is exactly `root`, or the plain folder."""
        git_dir = root / ".git"
        if git_dir.is_file():
            git_dir = (root / _first_line(git_dir).removeprefix("gitdir: ")).resolve()
        if not (git_dir / "HEAD").is_file():
            return cls(root)
        if not (git_dir / "commondir").is_file():
            return cls(root, git_dir, git_dir)
        return cls(root, git_dir, (git_dir / _first_line(git_dir / "commondir")).resolve(), git_dir.name)

    @classmethod
    def around(cls, folder: Path) -> Worktree | None:
        for root in (folder, *folder.parents):
            if os.path.lexists(root / ".git") and (found := cls.at(root)).git_dir:
                return found
        return None

    @property
    def trace_name(self) -> str:
        """The name of the trace that holds its history. Each linked worktree has its own."""
        key = "".join(letter if letter.isalnum() or letter in "._+-" else "-" for letter in self.key)
        return f"worktree.{key[-70:]}" if key else "worktree"

    def all_roots(self) -> list[Path]:
        """The top of every worktree of this repository."""
        common = self.common_dir
        if common is None:
            return [self.root]
        linked = [(file.parent / _first_line(file)).parent for file in common.glob("worktrees/*/gitdir")]
        return [self.root, *linked, *([common.parent] if common.name == ".git" else [])]

    @property
    def plumbing(self) -> Git:
        """Unlike `git`, it runs filters, and is also for commands that write."""
        assert self.git_dir
        return Git(self.git_dir, self.root)

    @property
    def reader(self) -> Git:
        """It sees settings and replaced objects as the user's own git does."""
        return self.plumbing._replace(options=())

    def git(self, *arguments: str | bytes, stdin: bytes = b"") -> bytes:
        """The output of a git command. A failure raises `GitFailed`. A plain folder has no output."""
        if self.git_dir is None:
            return b""
        may_filter = any(word in _FILTERING for word in arguments) and "--cached" not in arguments
        return self.reader.run(*(self._without_filters() if may_filter else ()), *arguments, stdin=stdin)

    def ask(self, *arguments: str | bytes, stdin: bytes = b"") -> str | None:
        """As `Git.ask`. A plain folder has no answer."""
        return self.reader.ask(*arguments, stdin=stdin) if self.git_dir else None

    def commit(self, revision: str = "HEAD") -> str | None:
        """The commit that a revision names, if there is one."""
        found = self.ask("rev-parse", "-q", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        return found if found and found.isalnum() else None

    def branch(self) -> str | None:
        """The branch that HEAD is on, even before its first commit."""
        return (self.ask("symbolic-ref", "-q", "HEAD") or "").removeprefix("refs/heads/") or None

    def merge_base(self, one: str, other: str) -> str | None:
        """None if they are unrelated, or if this clone lacks one of them."""
        try:
            return self.ask("merge-base", "--end-of-options", one, other)
        except GitFailed:
            if self.commit(one) and self.commit(other):
                raise
            return None

    def ancestor(self, steps: int) -> str | None:
        """The oldest of HEAD's latest `steps` commits, by first parents."""
        listed = self.git("rev-list", "--first-parent", "--ignore-missing", f"-{steps}", "HEAD", "--").split()
        return listed[-1].decode() if listed else None

    def config(self, pattern: str) -> dict[bytes, bytes]:
        return self.reader.config(pattern) if self.git_dir else {}

    def _without_filters(self) -> list[str]:
        """A filter is a program. That of LFS stores whatever it is given under `.git`."""
        keys = map(os.fsdecode, self.config(r"^filter\..*\.(clean|process|required)$"))
        return [word for key in keys for word in ("-c", f"{key}=")]

    def object_format(self) -> str:
        """The hash that names the repository's objects."""
        return self.git("rev-parse", "--show-object-format").decode().strip() or "sha1"

    def head(self) -> dict[str, str]:
        """The annotations that tie a checkpoint to git. Each is missing where git has none."""
        try:
            found = self.git("rev-parse", "HEAD", "--symbolic-full-name", "HEAD", "--").split()
        except GitFailed:
            if self.commit():
                raise
            found = []  # nothing has been committed yet
        if not found:
            return {}
        commit, name = map(os.fsdecode, found[:2])
        return {"git.commit": commit} | ({} if name == "HEAD" else {"git.branch": name.split("/", 2)[-1]})


def _first_line(file: Path) -> str:
    return os.fsdecode(file.read_bytes().rstrip(b"\r\n"))
