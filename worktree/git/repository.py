"""Find the user's checkout, and read git without ever writing to it."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from overtrace.store.errors import OvertraceError
from overtrace.system import log

# Every other GIT_ variable could point git at another repository, as it does inside a git hook.
_KEPT_VARIABLES = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GIT_EXEC_PATH")
# These only read, but pass a file that they compare through its filter.
_FILTERING = ("blame", "diff-index", "diff-files")


def git_environment() -> dict[str, str]:
    kept = {k: v for k, v in os.environ.items() if not k.startswith("GIT_") or k in _KEPT_VARIABLES}
    # Neither refresh the index nor download a partial clone's objects: both write under .git.
    return {**kept, "GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1", "GIT_TERMINAL_PROMPT": "0"}


class GitFailed(OvertraceError):
    status = 0
    stdout = stderr = b""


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

    def git(self, *arguments: str | bytes, stdin: bytes = b"") -> bytes:
        """The output of a git command. A failure raises `GitFailed`. A plain folder has no output."""
        import subprocess

        if self.git_dir is None:
            return b""
        place = [f"--git-dir={self.git_dir}", f"--work-tree={self.root}", "-c", "core.fsmonitor="]
        if any(word in _FILTERING for word in arguments) and "--cached" not in arguments:
            place += self._without_filters()
        log.debug("git %s in %s", arguments, self.root)
        try:
            done = subprocess.run(
                ["git", *place, *arguments],
                cwd=self.root,
                env=git_environment() | {"LANGUAGE": "en"},
                input=stdin,
                capture_output=True,
            )
        except FileNotFoundError:
            raise OvertraceError("git is not installed", "install it: apt install git") from None
        if done.returncode:
            failure = GitFailed(
                f"git {os.fsdecode(arguments[0])} failed in {self.root}: {os.fsdecode(done.stderr).strip()}",
                "check that `git status` works there",
            )
            failure.status, failure.stdout, failure.stderr = done.returncode, done.stdout, done.stderr
            raise failure
        return done.stdout

    def ask(self, *arguments: str | bytes, stdin: bytes = b"") -> bytes:
        """For a command that says "no" with status 1, which gives no output. Any other failure raises."""
        try:
            return self.git(*arguments, stdin=stdin)
        except GitFailed as failure:
            if failure.status != 1:
                raise
            return b""

    def commit(self, revision: str = "HEAD") -> str | None:
        """The commit that a revision names, if there is one."""
        found = self.ask("rev-parse", "-q", "--verify", "--end-of-options", f"{revision}^{{commit}}").strip()
        return found.decode() if found.isalnum() else None

    def branch(self) -> str | None:
        """The branch that HEAD is on, even before its first commit."""
        return os.fsdecode(self.ask("symbolic-ref", "-q", "HEAD").strip()).removeprefix("refs/heads/") or None

    def merge_base(self, one: str, other: str) -> str | None:
        """None if they are unrelated, or if this clone lacks one of them."""
        try:
            return self.ask("merge-base", "--end-of-options", one, other).decode().strip() or None
        except GitFailed:
            if self.commit(one) and self.commit(other):
                raise
            return None

    def ancestor(self, steps: int) -> str | None:
        """The oldest of HEAD's latest `steps` commits, by first parents."""
        listed = self.git("rev-list", "--first-parent", "--ignore-missing", f"-{steps}", "HEAD", "--").split()
        return listed[-1].decode() if listed else None

    def config(self, pattern: str) -> dict[bytes, bytes]:
        """The settings whose names match a regular expression. Of several values, the last counts."""
        listed = self.ask("config", "-z", "--get-regexp", pattern).split(b"\0")[:-1]
        return dict(item.partition(b"\n")[::2] for item in listed)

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
            found = os.fsdecode(self.git("rev-parse", "HEAD", "--symbolic-full-name", "HEAD", "--")).split()[
                :2
            ]
        except GitFailed:
            if self.commit():
                raise
            found = []  # nothing has been committed yet
        if not found:
            return {}
        commit, name = found
        return {"git.commit": commit} | ({} if name == "HEAD" else {"git.branch": name.split("/", 2)[-1]})


def _first_line(file: Path) -> str:
    return os.fsdecode(file.read_bytes().rstrip(b"\r\n"))
