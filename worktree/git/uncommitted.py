"""Notice a change that takes back the user's uncommitted work, as `git stash`, `reset` and `clean` do."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from overtrace.store.content.trees import Entry
from overtrace.store.diff.hunks import MAX_TEXT_SIZE, text_lines
from overtrace.store.diff.lines import split_lines
from overtrace.store.diff.patches import git_id
from overtrace.store.diff.trees import Change
from overtrace.store.merge.lines import Labels, merge_lines
from overtrace.store.store import Store
from overtrace.worktree.policy.rules import Rules

from . import lfs, objects
from .repository import Worktree

# More paths than this would overflow a command line, so the whole commit is listed.
_NAMED_PATHS = 100


class Version(NamedTuple):
    # None where the file was removed.
    entry: Entry | None
    is_by_git: bool


# A file's versions on the way from the old one to the new, oldest first.
History = Callable[[bytes], Iterable[Version]]


def dropped_work(
    store: Store, rules: Rules, commit: str, found: Sequence[Change], history: History | None
) -> list[bytes]:
    """The files whose change drops something that no commit holds. `commit` was HEAD before the changes.

    Without `history`, an edit counts only if it leaves exactly the committed version. Raises
    `GitFailed` if git cannot say what is committed.
    """
    groups: defaultdict[tuple[Worktree, bytes], list[Change]] = defaultdict(list)
    for change in found:
        repository = rules.scope(change.path.rpartition(b"/")[0]).repository
        prefix = repository.path + b"/" if repository.path else b""
        groups[repository.checkout, prefix].append(change._replace(path=change.path.removeprefix(prefix)))
    return sorted(
        prefix + path
        for (checkout, prefix), group in groups.items()
        if checkout.git_dir
        for path in _LossFinder(store, checkout, prefix, history).dropped(
            "HEAD" if prefix else commit or "HEAD", group
        )
    )


class _LossFinder:
    """It reads git's objects as they are. A filter might write under `.git`, so none runs."""

    def __init__(self, store: Store, checkout: Worktree, prefix: bytes, history: History | None) -> None:
        self.store = store
        self.checkout = checkout
        self.prefix = prefix
        self.history = history
        self._read = lru_cache(maxsize=1)(self._read_blob)

    def dropped(self, commit: str, found: list[Change]) -> list[bytes]:
        # Once git has pruned that commit, HEAD is the nearest thing to it.
        then = self._blobs(self.checkout.commit(commit) or "HEAD", found)
        suspects = [change for change in found if self._drops(change, then.get(change.path))]
        # What the user has committed since is safe, unless it was a removal.
        now = self._blobs("HEAD", suspects) if suspects else {}
        return [path for path, old, _ in suspects if not (old and self._is_version(old, now.get(path)))]

    def _drops(self, change: Change, blob: str | None) -> bool:
        _, old, new = change
        if old is None or new is None:
            return not self._is_version(old, blob) if old else self._is_version(new, blob)
        if old.id == new.id or self._is_version(old, blob):
            return False
        if blob is None:
            return self.history is not None and _was_replaced(self.history(self.prefix + change.path), old)
        if self.history is None:
            return self._is_version(new, blob)
        return (
            self._is_version(new, blob)
            or self._is_in_git(new, blob)
            or self._reverts_lines(blob, old, new)
            or self._was_reset(self.history(self.prefix + change.path), blob, old, new)
        )

    def _was_reset(self, versions: Iterable[Version], blob: str, old: Entry, new: Entry) -> bool:
        """Whether the user's edits were taken out on the way, and never came back.

        The result alone cannot tell that from a rewrite of those lines, which is ordinary work.
        """
        # The version that the reset replaced. `git stash pop` brings it back.
        stashed: Entry | None = None
        last = old
        for entry, is_by_git in (*versions, Version(new, False)):
            if entry is None:
                continue
            if stashed:
                is_back = entry.id == stashed.id or self._holds_edits(blob, old, entry)
                stashed = None if is_back else stashed
            elif self._is_version(entry, blob) or (
                is_by_git and self._holds_edits(blob, old, last) and not self._holds_edits(blob, old, entry)
            ):
                stashed = last
            last = entry
        return stashed is not None

    def _holds_edits(self, blob: str, old: Entry, entry: Entry) -> bool:
        """Whether it has each line that the user added, and none that they only removed."""
        committed = self._read(blob)
        before, after = text_lines(self.store.files, old), text_lines(self.store.files, entry)
        if committed is None or before is None or after is None:
            return entry.id == old.id
        was, users, now = (
            Counter(filter(None, map(bytes.strip, lines)))
            for lines in (split_lines(committed), before, after)
        )
        if users - was:
            return all(now[line] > was[line] for line in users - was)
        return all(now[line] < was[line] for line in was - users)

    def _blobs(self, commit: str, found: list[Change]) -> dict[bytes, str]:
        if commit == "HEAD" and not self.checkout.commit():  # nothing has been committed yet
            return {}
        paths = [change.path for change in found] if len(found) <= _NAMED_PATHS else []
        listing = objects.list_commit(self.checkout.reader, commit, *paths)
        return {path: file.id for path, file in listing.items() if file.mode != objects.GITLINK}

    def _is_version(self, entry: Entry | None, blob: str | None) -> bool:
        """Whether the file is this blob as git checks it out: as it is, with CRLF, or from LFS."""
        if entry is None or blob is None:
            return False
        if objects.is_blob(self.store, entry, blob):
            return True
        committed = self._read(blob)
        if committed is None:
            return False
        if pointed := lfs.pointed_to(committed):
            return pointed == lfs.identify(self.store.files.chunks(entry))
        lines = text_lines(self.store.files, entry)
        return lines is not None and _with_lf(lines) == _with_lf(split_lines(committed))

    def _is_in_git(self, entry: Entry, like: str) -> bool:
        """A reset to another commit, or to the index, leaves a version that git knows."""
        name = git_id(self.store, entry, objects.hash_name(like))
        return bool(entry.size and objects.exists(self.checkout, name))

    def _reverts_lines(self, blob: str, old: Entry, new: Entry) -> bool:
        """After a stash and further edits, the user's edits would apply cleanly a second time."""
        committed = self._read(blob)
        before, after = text_lines(self.store.files, old), text_lines(self.store.files, new)
        if committed is None or before is None or after is None:
            return False
        merged = merge_lines(_with_lf(split_lines(committed)), _with_lf(after), _with_lf(before), Labels())
        return merged.is_clean and merged.text != b"".join(_with_lf(after))

    def _read_blob(self, blob: str) -> bytes | None:
        return objects.read_blob(self.checkout, blob, MAX_TEXT_SIZE)


def _was_replaced(versions: Iterable[Version], old: Entry) -> bool:
    """Whether git removed an untracked file, as `stash -u` and `clean` do, and another took its name."""
    removed: Entry | None = None
    last: Entry | None = old
    for entry, is_by_git in versions:
        if entry is None and is_by_git:
            removed = removed or last
        elif entry and removed and (entry.id == removed.id or is_by_git):
            removed = None
        last = entry
    return bool(removed and last)


def _with_lf(lines: list[bytes]) -> list[bytes]:
    return [line.replace(b"\r\n", b"\n") for line in lines]
