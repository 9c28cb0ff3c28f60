"""Patches in git's format, which `git apply` takes."""

from __future__ import annotations

import stat
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from overtrace.store.content.trees import Entry
from overtrace.store.store import Store

from .files import FileChange, file_changes, file_hunks
from .hunks import Hunk

NO_NEWLINE = b"\n\\ No newline at end of file\n"

_ESCAPES = {7: b"\\a", 8: b"\\b", 9: b"\\t", 10: b"\\n", 13: b"\\r", 34: b'\\"', 92: b"\\\\"}
# A line of a binary patch holds up to 52 bytes, and starts with the letter for its length.
_LENGTHS = b" ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
_LINE = 52


class FilePatch(NamedTuple):
    change: FileChange
    # None for a binary file.
    hunks: list[Hunk] | None

    def header(self) -> bytes:
        """Empty for what git cannot express: a folder, or permissions other than the right to run."""
        path, old_path, old, new = self.change
        lines = []
        if not (old and new):
            lines += [b"new file mode %o" % git_mode(new)] if new else []
            lines += [b"deleted file mode %o" % git_mode(old)] if old else []
        elif git_mode(old) != git_mode(new):
            lines += [b"old mode %o" % git_mode(old), b"new mode %o" % git_mode(new)]
        if path != old_path:
            lines += [b"rename from " + quote(old_path), b"rename to " + quote(path)]
        if self.hunks:
            # The tab tells `patch` and `git apply` where a name with spaces ends.
            names = (name + b"\t" * (b" " in name) for name in self._names())
            lines += map(bytes.__add__, (b"--- ", b"+++ "), names)
        if self.change.is_folder or (not lines and self.hunks is not None):
            return b""
        first = b"diff --git %b %b" % (quote(b"a/" + old_path), quote(b"b/" + path))
        return b"\n".join([first, *lines, b""])

    def binary_note(self) -> bytes:
        """What stands in for a binary file's content where that is left out."""
        return b"Binary files %b and %b differ\n" % self._names()

    def _names(self) -> tuple[bytes, bytes]:
        path, old_path, old, new = self.change
        return quote(b"a/" + old_path) if old else b"/dev/null", quote(b"b/" + path) if new else b"/dev/null"


def file_patches(store: Store, change: FileChange) -> list[FilePatch]:
    """One, or two for a file that became a symlink or the reverse: git wants a removal and an addition."""
    parts = [change._replace(new=None), change._replace(old=None)] if change.changes_type else [change]
    return [FilePatch(part, file_hunks(store, part)) for part in parts]


def patch(
    store: Store, old: bytes, new: bytes, within: Sequence[bytes] = (), object_format: str = "sha1"
) -> Iterator[bytes]:
    """The whole patch between two trees, piece by piece. `object_format` is the git repository's."""
    for change in file_changes(store, old, new, within):
        for each in file_patches(store, change):
            yield each.header()
            if each.hunks is None:
                yield from binary_body(store, each.change, object_format)
            for hunk in each.hunks or ():
                yield f"{hunk.header}\n".encode() + hunk_body(hunk)


def hunk_body(hunk: Hunk) -> bytes:
    return b"".join(line if line.endswith(b"\n") else line + NO_NEWLINE for line in hunk.lines)


def binary_body(store: Store, change: FileChange, object_format: str) -> Iterator[bytes]:
    """Both versions whole, so that the patch also applies in reverse."""
    old, new = (git_id(store, entry, object_format) for entry in (change.old, change.new))
    yield f"index {old}..{new}\nGIT binary patch\n".encode()
    for entry in (change.new, change.old):
        yield from _literal(store, entry)


def quote(path: bytes) -> bytes:
    """A name as git writes it with `core.quotePath` off: letters of any script stay readable."""
    if path.decode(errors="surrogateescape").isprintable() and b'"' not in path and b"\\" not in path:
        return path
    spelled = (_ESCAPES.get(byte) or (b"%c" if 32 <= byte < 127 else b"\\%03o") % byte for byte in path)
    return b'"%b"' % b"".join(spelled)


def git_mode(entry: Entry) -> int:
    return stat.S_IFLNK if entry.is_symlink else 0o100755 if entry.mode & stat.S_IXUSR else 0o100644


def git_id(store: Store, entry: Entry | None, object_format: str) -> str:
    if entry is None:
        return "0" * len(blob_id(object_format, 0, ()))
    return blob_id(object_format, entry.size, store.files.chunks(entry))


def blob_id(object_format: str, size: int, chunks: Iterable[bytes]) -> str:
    """The name that git gives to this content."""
    import hashlib

    digest = hashlib.new(object_format, b"blob %d\0" % size, usedforsecurity=False)
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


def _literal(store: Store, entry: Entry | None) -> Iterator[bytes]:
    import zlib

    yield b"literal %d\n" % (entry.size if entry else 0)
    packer = zlib.compressobj()
    packed = b""
    for chunk in store.files.chunks(entry) if entry else ():
        packed += packer.compress(chunk)
        whole = len(packed) - len(packed) % _LINE
        yield _base85_lines(packed[:whole])
        packed = packed[whole:]
    yield _base85_lines(packed + packer.flush()) + b"\n"


def _base85_lines(data: bytes) -> bytes:
    from base64 import b85encode

    pieces = (data[at : at + _LINE] for at in range(0, len(data), _LINE))
    return b"".join(b"%c%b\n" % (_LENGTHS[len(piece)], b85encode(piece, pad=True)) for piece in pieces)
