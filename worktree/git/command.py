"""Run git on any git folder. It may write there, so the user's own repository is read through `Worktree`."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple

from overtrace.store.content.files import CHUNK
from overtrace.store.errors import OvertraceError
from overtrace.system import log

if TYPE_CHECKING:
    from subprocess import Popen

# Every other GIT_ variable could point git at another repository, as it does inside a git hook.
_KEPT_VARIABLES = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GIT_EXEC_PATH")
_PARTIAL = r"^(extensions\.partialclone|remote\..*\.promisor)$"

Input = bytes | IO[bytes]


def git_environment() -> dict[str, str]:
    kept = {k: v for k, v in os.environ.items() if not k.startswith("GIT_") or k in _KEPT_VARIABLES}
    # Neither refresh the index nor download a partial clone's objects: both write under .git.
    return {**kept, "GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1", "GIT_TERMINAL_PROMPT": "0"}


class GitFailed(OvertraceError):
    status = 0
    stderr = b""


class GitObject(NamedTuple):
    # The id or the revision that was asked for.
    name: str
    id: str
    kind: str
    size: int
    # Valid until the next object is asked for.
    chunks: Iterator[bytes]


class Difference(NamedTuple):
    """A path that differs, as it is afterwards. A removed one has mode 0."""

    path: bytes
    mode: int
    id: str
    # Git's letter, such as A for added and U for unmerged.
    status: str
    old_mode: int
    old_id: str
    # With `diff-tree --stdin`, the line that names its commit.
    commit: str


class Git(NamedTuple):
    git_dir: Path
    # Also the working folder of any filter that git starts.
    work_tree: Path
    environ: Mapping[str, str] = {}
    # They come before the command. These run no hook, and show each object as it is stored.
    options: Sequence[str] = ("-c", f"core.hooksPath={os.devnull}", "--no-replace-objects")

    def with_environ(self, **variables: str | Path) -> Git:
        return self._replace(environ={**self.environ, **{k: str(v) for k, v in variables.items()}})

    def run(self, *arguments: str | bytes, stdin: Input = b"") -> bytes:
        """The command's output. A failure raises `GitFailed`."""
        with self._start(arguments, stdin) as process:
            output, errors = process.communicate(stdin if isinstance(stdin, bytes) else None)
        self._check(arguments, process.returncode, errors)
        return output

    @contextmanager
    def stream(self, *arguments: str, stdin: Input) -> Iterator[IO[bytes]]:
        """As `run`, for output that is too large to hold. Read all of it."""
        from threading import Thread

        def feed() -> None:
            errors.append(process.communicate(stdin if isinstance(stdin, bytes) else None)[1])

        errors: list[bytes] = []
        process = self._start(arguments, stdin)
        output, process.stdout = process.stdout, None  # so that `communicate` serves only the other pipes
        assert output
        feeder = Thread(target=feed, daemon=True)
        feeder.start()
        with output:
            yield output
        feeder.join()
        self._check(arguments, process.wait(), b"".join(errors))

    def text(self, *arguments: str | bytes, stdin: bytes = b"") -> str:
        return os.fsdecode(self.run(*arguments, stdin=stdin).strip())

    def ask(self, *arguments: str | bytes, stdin: bytes = b"") -> str | None:
        """For commands whose exit status 1 means no, or none. Any other failure is an error."""
        try:
            return self.text(*arguments, stdin=stdin)
        except GitFailed as failure:
            if failure.status != 1:
                raise
            return None

    def config(self, pattern: str) -> dict[bytes, bytes]:
        """The settings whose names match a regular expression. Of several values, the last counts."""
        listed = os.fsencode(self.ask("config", "-z", "--get-regexp", pattern) or "").split(b"\0")[:-1]
        return dict(item.partition(b"\n")[::2] for item in listed)

    def resolve(self, revision: str = "HEAD") -> str:
        """The id of the object that a revision names. Empty if there is none."""
        return self.ask("rev-parse", "-q", "--verify", revision) or ""

    def rev_list(self, tips: Iterable[str], excluded: Iterable[str], *options: str) -> list[bytes]:
        """The lines for what `tips` reach and `excluded` do not. Ids that git lacks are passed over."""
        asked = lines([*tips, *(f"^{id}" for id in excluded)])
        return self.run("rev-list", "--ignore-missing", *options, "--stdin", stdin=asked).splitlines()

    def differences(self, command: str, *arguments: str, stdin: bytes = b"") -> Iterator[Difference]:
        """What `diff-tree` or `diff-index` lists."""
        return parse_differences(self.run(command, "-r", "-z", *arguments, stdin=stdin))

    def is_ancestor(self, commit: str, of: str) -> bool:
        return commit == of or self.ask("merge-base", "--is-ancestor", commit, of) is not None

    def empty_tree(self) -> str:
        return self.text("hash-object", "-t", "tree", "--stdin")

    def missing(self, ids: Collection[str]) -> set[str]:
        return set(ids) - {each.name for each in self.objects(ids, with_content=False)}

    def objects(self, names: Iterable[str], with_content: bool = True) -> Iterator[GitObject]:
        """What these ids or revisions name, in order. What git lacks, as a partial clone may, is left out."""
        mode = "--batch" if with_content else "--batch-check"
        waiting = [name for name in names if name and not {"\0", "\n"} & set(name)]
        while waiting:
            unanswered = iter(waiting)
            try:
                with self.stream("cat-file", mode, stdin=lines(waiting)) as output:
                    yield from _read_objects(output, unanswered, with_content)
            except GitFailed as failure:
                # Forbidden to download what a partial clone lacks, git 2.39 stops at that object.
                if b"promisor remote" not in failure.stderr:
                    raise
            waiting = list(unanswered)[1:]

    def take_pack(self, pack: IO[bytes], unpacks: bool = False) -> None:
        """Add a pack's objects, if git finds each well formed and all that they refer to present."""
        command = ("unpack-objects", "-q", "--strict") if unpacks else ("index-pack", "--stdin", "--strict")
        if self.config(_PARTIAL):
            command = ("index-pack", "--stdin", "--fsck-objects")  # in a partial clone, blobs may be absent
        self.run(*command, stdin=pack)

    def _start(self, arguments: Sequence[str | bytes], stdin: Input) -> Popen[bytes]:
        from subprocess import PIPE, Popen

        log.debug("git %s in %s", arguments, self.work_tree)
        place = (f"--git-dir={self.git_dir}", f"--work-tree={self.work_tree}")
        try:
            return Popen(
                ["git", *place, "-c", "core.fsmonitor=", *self.options, *arguments],
                cwd=self.work_tree,
                env={**git_environment(), "LANGUAGE": "en", **self.environ},
                stdin=PIPE if isinstance(stdin, bytes) else stdin,
                stdout=PIPE,
                stderr=PIPE,
            )
        except FileNotFoundError as error:
            if error.filename == "git":
                raise OvertraceError("git is not installed", "install it: apt install git") from None
            raise OvertraceError(f"{self.git_dir} is not a git repository", "restore it") from None

    def _check(self, arguments: Sequence[str | bytes], status: int, errors: bytes) -> None:
        if status:
            name = next(word for word in map(os.fsdecode, arguments) if word[0] != "-" and "=" not in word)
            failure = GitFailed(
                f"git {name} failed in {self.git_dir}: {os.fsdecode(errors).strip()}",
                f"look at it with: git --git-dir={self.git_dir} fsck",
            )
            failure.status, failure.stderr = status, errors
            raise failure


def parse_differences(listing: bytes) -> Iterator[Difference]:
    """Git's raw diff format, with `-z` and without renames."""
    fields, commit = iter(listing.split(b"\0")[:-1]), ""
    for field in fields:
        line = field.decode(errors="replace").lstrip("\n")
        if line.startswith(":"):
            old_mode, mode, old_id, id, status = line[1:].split()
            yield Difference(next(fields), int(mode, 8), id, status, int(old_mode, 8), old_id, commit)
        else:
            commit = line


def _read_objects(output: IO[bytes], names: Iterator[str], with_content: bool) -> Iterator[GitObject]:
    """Parse the output of `git cat-file --batch`, and take one of `names` for each answer."""
    while header := output.readline().split():
        name = next(names)
        if not header[-1].isdigit():  # "missing", "ambiguous" or "submodule"
            continue
        size = int(header[2])
        chunks = (output.read(min(CHUNK, size - at)) for at in range(0, size if with_content else 0, CHUNK))
        yield GitObject(name, header[0].decode(), header[1].decode(), size, chunks)
        for _ in chunks:  # those that the caller has left
            pass
        if with_content:
            output.readline()


def records(items: Iterable[str | bytes]) -> bytes:
    """The input of a command that is given `-z`."""
    return b"".join(os.fsencode(item) + b"\0" for item in items)


def lines(items: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{item}\n" for item in items))
