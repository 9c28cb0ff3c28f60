"""Run git's plumbing on any git folder. Unlike `Worktree.git`, it may write, and it never runs a hook."""

from __future__ import annotations

import os
import subprocess
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

from overtrace.store.content.files import CHUNK
from overtrace.store.errors import OvertraceError

from .objects import describe
from .repository import Worktree, git_environment

_SETTINGS = ("-c", "core.fsmonitor=", "-c", f"core.hooksPath={os.devnull}", "--no-replace-objects")
_PARTIAL = r"^(extensions\.partialclone|remote\..*\.promisor)$"


class GitObject(NamedTuple):
    id: str
    kind: str
    size: int
    # Valid until the next object is asked for.
    chunks: Iterator[bytes]


class Git(NamedTuple):
    git_dir: Path
    # Also the working folder of any filter that git starts.
    work_tree: Path
    environ: Mapping[str, str] = {}

    @classmethod
    def of(cls, worktree: Worktree) -> Git:
        assert worktree.git_dir
        return cls(worktree.git_dir, worktree.root)

    def with_environ(self, **variables: str | Path) -> Git:
        return self._replace(environ={**self.environ, **{k: str(v) for k, v in variables.items()}})

    def run(self, *arguments: str | bytes, stdin: bytes = b"") -> bytes:
        done = self._run(arguments, stdin)
        if done.returncode:
            raise self._failure(arguments, done.stderr)
        return done.stdout

    def text(self, *arguments: str | bytes, stdin: bytes = b"") -> str:
        return os.fsdecode(self.run(*arguments, stdin=stdin)).strip()

    def ask(self, *arguments: str | bytes) -> str | None:
        """For commands whose exit status 1 means no, or none. Any other failure is an error."""
        done = self._run(arguments, b"")
        if done.returncode not in (0, 1):
            raise self._failure(arguments, done.stderr)
        return None if done.returncode else os.fsdecode(done.stdout).strip()

    def is_ancestor(self, commit: str, of: str) -> bool:
        return commit == of or self.ask("merge-base", "--is-ancestor", commit, of) is not None

    def empty_tree(self) -> str:
        return self.text("hash-object", "-t", "tree", "--stdin")

    def missing(self, ids: Collection[str]) -> set[str]:
        return set(ids) - describe(Worktree(self.work_tree, self.git_dir), ids).keys()

    def objects(self, ids: Collection[str]) -> Iterator[GitObject]:
        """In the order of `ids`. One that git lacks, as a partial clone may, is left out."""
        waiting = list(ids)
        while waiting:
            answered = 0
            try:
                for found in self._read(waiting):
                    answered += 1
                    yield from [found] if found else []
            except OvertraceError as error:
                # Forbidden to download what a partial clone lacks, git 2.39 stops at that object.
                if "promisor remote" not in error.message:
                    raise
            waiting = waiting[answered + 1 :]

    def _read(self, ids: Iterable[str]) -> Iterator[GitObject | None]:
        with tempfile.TemporaryFile() as asked:
            asked.write(lines(ids))
            asked.seek(0)
            with self.stream("cat-file", "--batch", stdin=asked) as output:
                while header := output.readline().split():
                    if not header[-1].isdigit():
                        yield None
                        continue
                    size = int(header[2])
                    chunks = (output.read(min(CHUNK, size - at)) for at in range(0, size, CHUNK))
                    yield GitObject(header[0].decode(), header[1].decode(), size, chunks)
                    for _ in chunks:
                        pass
                    output.readline()

    @contextmanager
    def stream(self, *arguments: str, stdin: IO[bytes]) -> Iterator[IO[bytes]]:
        """The output of a command that reads from a file. Read all of it."""
        with tempfile.TemporaryFile() as errors, self._start(arguments, stdin, errors) as process:
            assert process.stdout
            yield process.stdout
            if process.wait():
                errors.seek(0)
                raise self._failure(arguments, errors.read())

    def take_pack(self, pack: IO[bytes], unpacks: bool = False) -> None:
        """Add a pack's objects, if git finds each well formed and all that they refer to present."""
        command = ("unpack-objects", "-q", "--strict") if unpacks else ("index-pack", "--stdin", "--strict")
        if self.ask("config", "--get-regexp", _PARTIAL):
            command = ("index-pack", "--stdin", "--fsck-objects")  # in a partial clone, blobs may be absent
        with self.stream(*command, stdin=pack) as output:
            output.read()

    def _run(self, arguments: Iterable[str | bytes], stdin: bytes) -> subprocess.CompletedProcess[bytes]:
        with self._start(arguments, subprocess.PIPE, subprocess.PIPE) as process:
            output, errors = process.communicate(stdin)
        return subprocess.CompletedProcess("git", process.returncode, output, errors)

    def _start(
        self, arguments: Iterable[str | bytes], stdin: IO[bytes] | int, stderr: IO[bytes] | int
    ) -> subprocess.Popen[bytes]:
        place = (f"--git-dir={self.git_dir}", f"--work-tree={self.work_tree}")
        try:
            return subprocess.Popen(
                ["git", *place, *_SETTINGS, *arguments],
                cwd=self.work_tree,
                env={**git_environment(), "LANGUAGE": "en", **self.environ},
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=stderr,
            )
        except FileNotFoundError as error:
            if error.filename == "git":
                raise OvertraceError("git is not installed", "install it: apt install git") from None
            raise OvertraceError(f"{self.git_dir} is not a git repository", "restore it") from None

    def _failure(self, arguments: Iterable[str | bytes], errors: bytes) -> OvertraceError:
        name = next(word for word in map(os.fsdecode, arguments) if word[0] != "-" and "=" not in word)
        return OvertraceError(
            f"git {name} failed: {os.fsdecode(errors).strip()}",
            f"look at it with: git --git-dir={self.git_dir} fsck",
        )


def lines(items: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{item}\n" for item in items))
