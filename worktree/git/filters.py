"""Turn blobs into files as `git checkout` does, and files into blobs as `git add` does.

A filter is a program that the user's settings name, often relative to its working folder. So git runs in a
scratch folder that holds the attribute files and nothing else of the trace.
"""

from __future__ import annotations

import os
import re
import stat
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from overtrace.store.content.trees import FILE, SYMLINK, Entry
from overtrace.store.errors import NotFound, OvertraceError
from overtrace.store.store import Store

from . import lfs
from .command import Git, records
from .objects import GitFile

ATTRIBUTES_FILE = b".gitattributes"

_CONVERTING = (b"filter", b"ident", b"working-tree-encoding")
_LINE_ENDS = (b"text", b"eol", b"crlf")

# The attributes that convert a file. One that is unspecified is left out.
Attributes = dict[bytes, bytes]


class Repositories(NamedTuple):
    """One checkout's real repository, which is only read, and the trace's private copy, once it has one."""

    real: Git
    private: Git
    # Where LFS objects may be. New ones go into the first.
    lfs_folders: Sequence[Path]


def attributes_of(git: Git, paths: Collection[bytes]) -> dict[bytes, Attributes]:
    found: dict[bytes, Attributes] = {}
    fields = (
        git.run("check-attr", "--all", "--stdin", "-z", stdin=records(paths)).split(b"\0") if paths else []
    )
    for path, name, value in zip(fields[0::3], fields[1::3], fields[2::3], strict=False):
        if name in _LINE_ENDS or (name in _CONVERTING and value != b"unset"):
            found.setdefault(path, {})[name] = value
    return found


def index_info(files: Mapping[bytes, GitFile]) -> bytes:
    """The input of `git update-index -z --index-info`. Mode 0 removes a path."""
    return b"".join(b"%o %b\t%b\0" % (mode, id.encode(), path) for path, (mode, id) in files.items())


@contextmanager
def converter(store: Store, repositories: Repositories, rules: Mapping[bytes, bytes]) -> Iterator[Converter]:
    """`rules` is the content of each attribute file, by its path. Call it inside `Store.pinned`."""
    with tempfile.TemporaryDirectory(prefix="overtrace-") as name:
        scratch = Path(name)
        (scratch / "work").mkdir()
        for path, content in rules.items():
            file = scratch / "work" / os.fsdecode(path)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
        yield Converter(store, repositories, scratch)


class Converter:
    def __init__(self, store: Store, repositories: Repositories, scratch: Path) -> None:
        self.store = store
        self.repositories = repositories
        self.scratch = scratch
        # The real folder has the filters' settings and keys. Whatever git writes goes elsewhere.
        real, private, _ = repositories
        self.git = real._replace(work_tree=scratch / "work").with_environ(GIT_INDEX_FILE=scratch / "index")
        if private != real:
            self.git = self.git.with_environ(GIT_OBJECT_DIRECTORY=private.git_dir / "objects")

    def checkout(self, files: Mapping[bytes, GitFile], download: bool) -> dict[bytes, Entry]:
        """Without `download`, a file whose LFS object is not here stays a pointer."""
        attributes = attributes_of(self.git, files)
        converted = {path: file for path, file in files.items() if self._smudges(file, attributes.get(path))}
        paths: dict[str, list[bytes]] = {}
        for path in files.keys() - converted.keys():
            paths.setdefault(files[path].id, []).append(path)
        found = {}
        for blob in self.repositories.private.objects(paths):
            entry = self.store.files.put_chunks(blob.chunks, FILE)
            for path in paths[blob.id]:
                is_lfs = self._is_lfs(attributes.get(path)) and stat.S_ISREG(files[path].mode)
                found[path] = self._from_lfs(path, entry, download) if is_lfs else entry
        found |= self._smudge(converted)
        if absent := sorted(map(os.fsdecode, files.keys() - found.keys())):
            raise NotFound(
                f"this clone lacks the content of {absent[0]} in that commit",
                "in a partial clone, `git diff --stat HEAD REF` downloads it",
                paths=absent,
            )
        return {path: entry._replace(mode=_file_mode(files[path].mode)) for path, entry in found.items()}

    def add(self, files: Mapping[bytes, Entry], known: Mapping[bytes, GitFile]) -> dict[bytes, str]:
        """Write each file's blob into the private repository. `known` is what was committed before."""
        attributes = attributes_of(self.git, files)
        found, plain = {}, {}
        for number, (path, entry) in enumerate(files.items()):
            own = {} if entry.is_symlink else attributes.get(path, {})
            if not entry.is_symlink and self._cleans(entry, own, known.get(path)):
                self._link_filter_programs()
                content = self.store.files.read(entry)
                found[path] = self.git.text("hash-object", "-w", "--stdin", b"--path=" + path, stdin=content)
            else:
                plain[path] = self.scratch / str(number)
                with open(plain[path], "wb") as file:
                    file.writelines(
                        self._to_lfs(entry) if self._is_lfs(own) else self.store.files.chunks(entry)
                    )
        if plain:
            names = b"".join(bytes(file) + b"\n" for file in plain.values())
            ids = self.git.text("hash-object", "-w", "--no-filters", "--stdin-paths", stdin=names)
            found |= zip(plain, ids.split(), strict=True)
        return found

    @cached_property
    def _settings(self) -> dict[bytes, bytes]:
        return self.git.config(r"^(core\.(autocrlf|eol)|filter\..*)$")

    def _is_lfs(self, attributes: Attributes | None) -> bool:
        if not attributes or attributes.get(b"filter") != b"lfs":
            return False
        return any(key.startswith(b"filter.lfs.") for key in self._settings)

    def _smudges(self, file: GitFile, attributes: Attributes | None) -> bool:
        if not stat.S_ISREG(file.mode) or self._is_lfs(attributes):
            return False
        attributes = attributes or {}
        if any(name in attributes for name in _CONVERTING) or attributes.get(b"eol") == b"crlf":
            return True
        # Git has many ways to spell true. If in doubt it is asked, which only takes longer.
        autocrlf, eol = (self._settings.get(key, b"false").lower() for key in (b"core.autocrlf", b"core.eol"))
        return autocrlf not in (b"false", b"input") or eol == b"crlf"

    def _cleans(self, entry: Entry, attributes: Attributes, known: GitFile | None) -> bool:
        if self._is_lfs(attributes):
            return False
        if any(name in attributes for name in _CONVERTING):
            return True
        if not any(b"\r" in chunk for chunk in self.store.files.chunks(entry)):
            return False
        # Where git only guesses that a file is text, it leaves one alone that was committed with CRLF.
        is_guess = attributes.get(b"text") == b"auto" or not attributes
        return not (is_guess and known and b"\r\n" in self.git.run("cat-file", "-p", known.id))

    def _smudge(self, files: Mapping[bytes, GitFile]) -> dict[bytes, Entry]:
        if not files:
            return {}
        self._link_filter_programs()
        out = self.scratch / "out"
        self.git.run(
            "-c", "core.splitIndex=false", "update-index", "-z", "--index-info", stdin=index_info(files)
        )
        self.git.run("checkout-index", "--all", "--force", f"--prefix={out}/")
        return {path: self.store.files.put_chunks(lfs.read(out / os.fsdecode(path)), FILE) for path in files}

    def _link_filter_programs(self) -> None:
        """A filter that is a script of the project runs in the worktree's version, never the trace's."""
        commands = b" ".join(value for key, value in self._settings.items() if key.startswith(b"filter."))
        root, words = self.repositories.real.work_tree, re.split(r"[\s/\"'=]+", os.fsdecode(commands))
        for name in set(words).intersection(os.listdir(root)) - {".git"}:
            if not os.path.lexists(link := self.git.work_tree / name):
                link.symlink_to(root / name)

    def _from_lfs(self, path: bytes, blob: Entry, download: bool) -> Entry:
        text = self.store.files.read(blob) if blob.size < lfs.MAX_POINTER else b""
        id = lfs.pointed_to(text)
        if id is None:
            return blob
        folders = self.repositories.lfs_folders
        if download and not lfs.find(folders, id):
            try:
                self._download(path, text)
            except OvertraceError as error:
                error.hint = "run `git lfs fetch REMOTE REF`, and try again"
                raise
        file = lfs.find(folders, id)
        return self.store.files.put_chunks(lfs.read(file), FILE) if file else blob

    @cached_property
    def _downloader(self) -> Git:
        """A git folder with the real one's settings, since git-lfs writes into the one that it is given."""
        real, git = self.repositories.real, Git(self.scratch / "lfs.git", self.repositories.real.work_tree)
        for name in ("objects", "refs"):
            (git.git_dir / name).mkdir(parents=True)
        (git.git_dir / "HEAD").write_text("ref: refs/heads/main\n")
        settings = real.work_tree / real.text("rev-parse", "--git-path", "config")
        git.run("config", "include.path", str(settings))
        # By a link, since git-lfs would look for a file:// remote's objects under an absolute path too.
        git.run("config", "--add", "lfs.storage", "lfs")
        self.repositories.lfs_folders[0].mkdir(parents=True, exist_ok=True)
        (git.git_dir / "lfs").symlink_to(self.repositories.lfs_folders[0])
        return git

    def _download(self, path: bytes, pointer: bytes) -> None:
        command = ("-c", "lfs.skipdownloaderrors=false", "lfs", "smudge", "--", os.fsdecode(path))
        with self._downloader.stream(*command, stdin=pointer) as output:
            while output.read(1 << 20):
                pass

    def _to_lfs(self, entry: Entry) -> Iterable[bytes]:
        files = self.store.files
        if not entry.size or (entry.size < lfs.MAX_POINTER and lfs.pointed_to(files.read(entry))):
            return files.chunks(entry)
        id = lfs.identify(files.chunks(entry))
        if not lfs.find(self.repositories.lfs_folders, id):
            lfs.write(self.repositories.lfs_folders[0], id, files.chunks(entry))
        return [lfs.pointer(id, entry.size)]


def _file_mode(git_mode: int) -> int:
    return SYMLINK if stat.S_ISLNK(git_mode) else FILE | (0o111 if git_mode & 0o100 else 0)
