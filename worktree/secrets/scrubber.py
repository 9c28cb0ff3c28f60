"""The one way from raw text to stored text: scrub it, then cut it to length."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from overtrace.store.store import Store
from overtrace.store.wording import printable
from overtrace.system import log
from overtrace.system.disk import status_of
from overtrace.worktree.git.repository import Worktree

from .known import KnownValues, to_bytes
from .patterns import REDACTED, find_credential, is_secret_path, is_secret_variable, scrub
from .private_files import find_private_files, may_hold_private_files
from .values import Value, is_secret_setting, read_values, values_of

LONGEST_EXCERPT = 2000
# How much is scrubbed for one excerpt. The margin keeps a secret that straddles the cap recognisable.
LONGEST_RAW = 4 * LONGEST_EXCERPT
LARGEST_PRIVATE_FILE = 8 << 20

_WORD_CHARACTERS = "".join(map(chr, range(33, 127)))
# How long a resident process trusts its list of hidden files. Their content is checked at each use.
_RELIST_SECONDS = 2.0


class Scrubber:
    """Removes whatever looks like a secret, and the values that this repository is known to keep private."""

    def __init__(self, known: Iterable[str] = (), store_folder: Path | None = None) -> None:
        """With `store_folder`, the secrets of files are remembered there, and earlier ones are known."""
        self._known = KnownValues(store_folder)
        self.learn(known)

    @classmethod
    def for_worktree(cls, worktree: Worktree, environ: Mapping[str, str], store_folder: Path) -> Scrubber:
        """Knows the values in the worktree's hidden files, and the secrets among the variables."""
        scrubber = cls(store_folder=store_folder)
        scrubber.learn_variables(environ)
        scrubber.learn_files(find_private_files(worktree, store_folder))
        return scrubber

    def learn(self, values: Iterable[str]) -> None:
        self._known.add(each for value in values for each in values_of("", value))

    def learn_variables(self, environ: Mapping[str, str]) -> None:
        """A path is no secret."""
        self._known.add(
            each
            for name, value in environ.items()
            if is_secret_variable(name) and not (os.path.isabs(value) and os.path.exists(value))
            for each in values_of(name, value)
        )

    def learn_files(self, files: Iterable[bytes]) -> None:
        for file in filter(os.path.isfile, files):
            self._known.add_from_file(_values_in_file(file))

    def learn_content(self, path: bytes, data: bytes) -> None:
        """From a hidden file that is not on the disk."""
        self._known.add_from_file(read_values(path, data[:LARGEST_PRIVATE_FILE]))

    def learn_trace(self, store: Store, trace: int) -> None:
        """From the secret-named files that a trace has made for itself, as its mount last saved them."""
        from overtrace.store.layer_files import written_files

        for path, data in written_files(store, trace, may_hold_private_files, is_secret_path):
            if not store.trees.find(store.traces.head(store.traces.get(trace)).tree, path):
                self.learn_content(path, data)

    def clean(self, text: str) -> str:
        """For text that was gathered: prompts, command lines and output. Any random-looking word goes."""
        return scrub(self.without_known(text))

    def clean_label(self, text: str) -> str:
        """For text that someone chose to store, such as a message or an annotation. Ids and hashes stay."""
        return scrub(self.without_known(text), guess=False)

    def without_known(self, text: str) -> str:
        """For text that should stay as it was written, even where it only looks like a secret."""
        data = self._blank(to_bytes(text.replace("\0", "")), only_secrets=False)
        return printable(data.decode(errors="surrogateescape"))

    def without_secrets(self, text: str) -> str:
        """Narrower still: the values that read like ordinary settings stay."""
        return self._blank(to_bytes(text), only_secrets=True).decode(errors="surrogateescape")

    def shorten(self, text: str, length: int) -> str:
        """`clean`, and then cut to at most about this many characters."""
        return cut(scrub(cut(self.without_known(text), length + LONGEST_RAW)), length)

    def excerpt(self, text: str) -> str:
        return self.shorten(text.replace("\r\n", "\n").strip(), LONGEST_EXCERPT)

    def clean_data(self, value: Any, name: str = "") -> Any:
        """Scrub decoded JSON, in which a key can give its value away."""
        if isinstance(value, dict):
            return {self.clean(key): self.clean_data(item, key) for key, item in value.items()}
        if isinstance(value, list):
            return [self.clean_data(item, name) for item in value]
        if type(value) is int and self.holds_secret(b"%d" % value):
            return REDACTED
        if not isinstance(value, str):
            return value
        setting = f"{name}: {json.dumps(value[:100])}"
        is_named = name and scrub(setting) != setting and scrub(value[:100]) == value[:100]
        return REDACTED if is_named else self.clean(value)

    def clean_settings(self, data: bytes) -> bytes:
        """A settings or instructions file that still works, without its secrets.

        JSON loses each key whose value is a secret, so that no program takes `[redacted]` for its key.
        """
        try:
            parsed = json.loads(data)
            kept = self._without_secret_keys(parsed)
        except (ValueError, RecursionError):  # it is text of another kind
            return to_bytes(self._clean_setting(data))
        return data if kept == parsed else json.dumps(kept, indent=2).encode() + b"\n"

    def secrets_in(self, data: bytes) -> set[str]:
        """The known secrets that these bytes hold, in any spelling. Ordinary settings do not count."""
        return {found.value.text for found in self._known.find(data) if found.value.is_secret}

    def holds_secret(self, data: bytes) -> bool:
        return any(found.value.is_secret for found in self._known.find(data))

    def finds_credential(self, name: str) -> bool:
        """The narrow test, for names, which often look random and cannot be altered."""
        data = to_bytes(name)
        return bool(find_credential(data)) or self.holds_secret(data)

    def _blank(self, data: bytes, only_secrets: bool) -> bytes:
        pieces, done = [], -1
        spans = (each[:2] for each in self._known.find(data) if each.value.is_secret or not only_secrets)
        for start, end in sorted(spans):
            if start > done:
                pieces += [data[max(done, 0) : start], REDACTED.encode()]
            done = max(done, end)
        return b"".join([*pieces, data[max(done, 0) :]])

    def _clean_setting(self, data: bytes) -> str:
        return scrub(self._blank(data, only_secrets=True).decode(errors="surrogateescape"), guess=False)

    def _without_secret_keys(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self._without_secret_keys, value))
        if not isinstance(value, dict):
            return self._clean_setting(to_bytes(value)) if isinstance(value, str) else value
        cleaned = ((key, self._without_secret_keys(item)) for key, item in value.items())
        return {
            key: item
            for key, item in cleaned
            if not isinstance(item, str) or not (item == REDACTED or _is_secret_key(key))
        }


class CurrentScrubber:
    """For a resident process: `get` gives a scrubber that follows edits to the hidden files."""

    def __init__(
        self, worktree: Callable[[], Worktree], environ: Mapping[str, str], store_folder: Path
    ) -> None:
        """`worktree` is asked each time, since a repository can be moved."""
        self._worktree, self._environ, self._store_folder = worktree, environ, store_folder
        self._versions: dict[bytes, tuple[int, ...]] | None = None
        self._relist_at = 0.0
        # It forgets nothing: a key that has been replaced is still a secret.
        self._scrubber = Scrubber(store_folder=store_folder)

    def get(self) -> Scrubber:
        files = list(self._versions or ())
        if self._versions is None:
            self._scrubber.learn_variables(self._environ)
        if (now := time.monotonic()) >= self._relist_at:
            files = find_private_files(self._worktree(), self._store_folder)
            # In a very large repository, listing still takes a twentieth of the time at most.
            self._relist_at = now + max(_RELIST_SECONDS, 20 * (time.monotonic() - now))
        before, self._versions = self._versions or {}, {file: _version(file) for file in files}
        self._scrubber.learn_files(file for file in files if before.get(file) != self._versions[file])
        return self._scrubber


def cut(text: str, length: int) -> str:
    """Cut between words, so that no half of a secret is left to go unrecognised."""
    if len(text) <= length:
        return text
    # Only ASCII is given up: some scripts have no spaces, and no key is written in them.
    return text[: length - 1].rstrip(_WORD_CHARACTERS).rstrip() + " …"


def _is_secret_key(key: str) -> bool:
    """`apiKeyHelper` and `awsCredentialExport` name the programs that fetch a secret."""
    return is_secret_setting(key) and not key.lower().endswith(("helper", "export", "command", "env_var"))


def _version(file: bytes) -> tuple[int, ...]:
    status = status_of(file, follow_symlinks=True)
    return (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns) if status else ()


def _values_in_file(file: bytes) -> tuple[Value, ...]:
    try:
        with open(file, "rb") as stream:
            return _values_in(file, stream.read(LARGEST_PRIVATE_FILE))
    except OSError as error:
        log.debug("cannot read %s, so its values are not known: %s", os.fsdecode(file), error.strerror)
        return ()


@lru_cache(maxsize=32)
def _values_in(path: bytes, data: bytes) -> tuple[Value, ...]:
    return tuple(read_values(path, data))
