"""Look for secrets in everything that is about to leave and that no git commit holds."""

from __future__ import annotations

import io
import os
from collections.abc import Collection, Iterator, Sequence
from functools import cache, cached_property, lru_cache
from typing import IO, Any, NamedTuple

from overtrace.store.content.files import CHUNK
from overtrace.store.content.objects import object_id
from overtrace.store.content.trees import Entry
from overtrace.store.diff.patches import git_id
from overtrace.store.errors import Damaged
from overtrace.store.layer_files import traces_with_layers
from overtrace.store.store import Store
from overtrace.system.log import ignoring
from overtrace.worktree.git import objects
from overtrace.worktree.git.repository import Worktree
from overtrace.worktree.secrets.archives import OVERLAP, UTF16_MARKS, Unreadable, archive_format, pieces
from overtrace.worktree.secrets.known import to_bytes
from overtrace.worktree.secrets.passwords import find_password
from overtrace.worktree.secrets.patterns import find_credential, is_secret_in_dependency, is_secret_name
from overtrace.worktree.secrets.private_files import find_private_files
from overtrace.worktree.secrets.scrubber import Scrubber

WITHDRAWN = "version that was redacted"
UNREADABLE = "archive that"

# Up to this much, searching is quicker than asking git what it has.
_SEARCHED_FIRST = 128 << 10
# A committed version of this size is still read to compare its lines.
_COMPARED = 16 << 20


class Suspect(NamedTuple):
    # Names the lines that were found, so that allowing them outlasts edits to the rest of the file.
    id: str
    kind: str


class SecretCheck:
    def __init__(self, store: Store, worktree: Worktree, allowed: Collection[str]) -> None:
        self.store = store
        self.worktree = worktree
        self.allowed = allowed
        self._searched = 0
        self._blobs = lru_cache(maxsize=2)(self._list_blobs)
        self._is_public = cache(self._is_in_head)

    @cached_property
    def scrubber(self) -> Scrubber:
        """Knows the hidden files of every worktree and trace, whose values may have been copied anywhere."""
        scrubber = Scrubber(store_folder=self.store.folder)
        for root in filter(os.path.isdir, set(self.worktree.all_roots())):
            scrubber.learn_files(find_private_files(Worktree.at(root), self.store.folder))
        for trace in traces_with_layers(self.store):
            scrubber.learn_trace(self.store, trace)
        return scrubber

    def find(self, text: bytes, path: bytes = b"") -> str | None:
        """The kind of secret that a text seems to hold."""
        if kind := find_credential(text) or find_password(text, path):
            return kind
        return "secret from a hidden file" if self.holds_hidden_secret(text) else None

    def holds_hidden_secret(self, text: bytes) -> bool:
        return not all(map(self._is_public, self.scrubber.secrets_in(text)))

    def check_text(self, text: bytes) -> Suspect | None:
        return self._unless_allowed(self._suspect(text))

    def check_name(self, path: bytes, commit: str) -> Suspect | None:
        """A file that is named like a secret is not captured, unless it was staged or accepted by name."""
        is_hidden = is_secret_name(path.rpartition(b"/")[2]) and not self._has_committed(path, commit)
        return self._unless_allowed(Suspect(_name(path), "file of secrets")) if is_hidden else None

    def check_withdrawn(self, entry: Entry, commit: str) -> Suspect | None:
        """For content that was redacted. Every new base has a tracked file's committed version again."""
        with ignoring(Damaged):  # it was never downloaded
            if self._is_committed(entry, commit):
                return None
        return self._unless_allowed(Suspect(_name(entry.id), WITHDRAWN))

    def check_file(self, path: bytes, entry: Entry, new: Sequence[int], commit: str) -> Suspect | None:
        """`new` are the positions of the chunks that the remote lacks."""
        chunks = self.store.files.chunk_ids(entry)
        is_worth_hashing = self._searched + entry.size > _SEARCHED_FIRST and 2 * len(new) >= len(chunks)
        if is_worth_hashing and self._is_committed(entry, commit):
            return None
        for text in self._texts(chunks, new):
            self._searched += len(text)
            if self.find(text, path) is None:
                continue
            if self._is_committed(entry, commit, "HEAD"):
                return None
            if found := self._unless_allowed(self._suspect(self._new_lines(text, path, commit), path)):
                return found
        get = self.store.objects.get
        is_archive = archive_format(path, get(chunks[0]), get(chunks[-1]))
        if not is_archive or self._is_committed(entry, commit, "HEAD"):
            return None
        return self._check_archive(path, io.BufferedReader(_StoredFile(self.store, entry)), entry.id)

    def _check_archive(self, path: bytes, file: IO[bytes], id: bytes) -> Suspect | None:
        try:
            for member, text in pieces(path, file):
                found = self._unless_allowed(self._suspect(text, member))
                # The narrower rule, since archives are mostly packages, with their certificates.
                if not found and is_secret_in_dependency(member.rpartition(b"/")[2], bytes):
                    found = self._unless_allowed(Suspect(_name(path + b"/" + member), "file of secrets"))
                if found:
                    where = self.scrubber.shorten(os.fsdecode(member), 200)
                    return found._replace(kind=f"{found.kind} in {where}," if where else found.kind)
        except Unreadable as error:
            return self._unless_allowed(Suspect(_name(id), f"{UNREADABLE} {error}"))
        return None

    def _is_in_head(self, value: str) -> bool:
        """Whether the project has committed this value, as `.env.example` does with a default password."""
        if "\n" in value or not self.worktree.commit():
            return False
        search = ("grep", "--fixed-strings", "--word-regexp", "--files-with-matches", "-f", "-", "HEAD")
        return bool(self.worktree.ask(*search, "--", stdin=to_bytes(value)))

    def _suspect(self, text: bytes, path: bytes = b"") -> Suspect | None:
        kind = self.find(text, path)
        if kind is None:
            return None
        lines = [] if kind == "private key" else [line for line in text.splitlines() if self.find(line, path)]
        return Suspect(_name(b"\n".join(lines) or text), kind)

    def _unless_allowed(self, found: Suspect | None) -> Suspect | None:
        return None if found and found.id in self.allowed else found

    def _texts(self, chunks: Sequence[bytes], new: Sequence[int]) -> Iterator[bytes]:
        get = self.store.objects.get
        is_wide = get(chunks[0]).startswith(UTF16_MARKS)
        for at in new:
            before = get(chunks[at - 1])[-OVERLAP:] if at else b""
            after = get(chunks[at + 1])[:OVERLAP] if at + 1 < len(chunks) else b""
            text = before + get(chunks[at]) + after
            yield text.replace(b"\0", b"") if is_wide else text

    def _is_committed(self, entry: Entry, *commits: str) -> bool:
        """Whether one of these commits has this content, at any path."""
        return any(
            git_id(self.store, entry, objects.hash_name(next(iter(blobs)).decode())).encode() in blobs
            for blobs in filter(None, map(self._blobs, commits))
        )

    def _list_blobs(self, commit: str) -> set[bytes]:
        if not self.worktree.commit(commit):
            return set()
        return {file.id.encode() for file in objects.list_commit(self.worktree.reader, commit).values()}

    def _new_lines(self, text: bytes, path: bytes, commit: str) -> bytes:
        """Without the lines that the committed version has: an edit does not make its fixtures news."""
        place = self._in_git(path, commit)
        content = objects.read_blob(*place, _COMPARED) if place else None
        if content is None:
            return text
        old = set(content.splitlines())
        # A key's header stays, since a new key may follow an old header.
        return b"\n".join(line for line in text.splitlines() if line not in old or _is_key_header(line))

    def _has_committed(self, path: bytes, commit: str) -> bool:
        place = self._in_git(path, commit)
        return place is not None and objects.exists(*place)

    def _in_git(self, path: bytes, commit: str) -> tuple[Worktree, str] | None:
        """The checkout that would have committed this path, and its name for the committed version."""
        if b"\n" in path:
            return None
        file = self.worktree.root / os.fsdecode(path)
        checkout = Worktree.around(file.parent) or self.worktree
        if checkout.root != self.worktree.root:  # a submodule has commits of its own
            commit, path = "HEAD", os.fsencode(file.relative_to(checkout.root).as_posix())
        return checkout, f"{commit}:{os.fsdecode(path)}"


class _StoredFile(io.RawIOBase):
    """A seekable file over an entry's chunks."""

    def __init__(self, store: Store, entry: Entry) -> None:
        self._chunks, self._size = store.files.chunk_ids(entry), entry.size
        self._get = lru_cache(maxsize=2)(store.objects.get)
        self._at = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = max(0, offset + (0, self._at, self._size)[whence])
        return self._at

    def readinto(self, buffer: Any) -> int:
        if self._at >= self._size:
            return 0
        position, start = divmod(self._at, CHUNK)
        data = self._get(self._chunks[position])[start : start + len(buffer)]
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)


def _is_key_header(line: bytes) -> bool:
    return b"PRIVATE KEY" in line and find_credential(line) is None


def _name(found: bytes) -> str:
    return object_id(found).hex()[:12]
