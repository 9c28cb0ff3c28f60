"""Change a trace's files without a filesystem. Each change is a checkpoint, which a mount shows at once."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping

from overtrace.ops.core.describe import CheckpointData, describe
from overtrace.ops.core.repo import Repo
from overtrace.ops.core.sandboxed import sandboxed
from overtrace.ops.core.scrubbing import clean_labels
from overtrace.ops.core.transitions import Target, move_trace, require_kept
from overtrace.overlayfs.gitdir.tracked import TrackedPaths
from overtrace.store.content.trees import FILE, Entry, parents
from overtrace.store.errors import Conflict, NotFound, Refused, Usage
from overtrace.store.store import Store
from overtrace.store.traces import OVERLAY, Trace
from overtrace.worktree.policy.classifier import Reason
from overtrace.worktree.policy.names import is_git_name
from overtrace.worktree.policy.rules import Rules
from overtrace.worktree.policy.traces import TraceRules

# A file that is written or edited this way is held in memory.
MAX_TEXT = 16 << 20
# What filesystems allow. A longer name could never be accepted.
_LONGEST_NAME, _LONGEST_PATH = 255, 4000
_REFUSALS = {
    Reason.SECRET: "named like a secret",
    Reason.SCRATCH: "named like an editor's swap file",
    Reason.PLACEHOLDER: "named like a sandbox's empty placeholder",
}


@sandboxed("trace path content annotations")
def write_file(
    repo: Repo, trace: str | None, path: str, content: str, annotations: Mapping[str, str] | None = None
) -> CheckpointData:
    """Create or replace a text file, with the folders above it. A file that exists keeps its mode."""

    def write(old: Entry | None) -> Entry:
        return _stored(repo.store, _encoded(content), old and _regular(repo.store, path, old))

    return _change(repo, trace, path, write, annotations)


@sandboxed("trace path old new everywhere annotations")
def edit_file(
    repo: Repo,
    trace: str | None,
    path: str,
    old: str,
    new: str,
    everywhere: bool = False,
    annotations: Mapping[str, str] | None = None,
) -> CheckpointData:
    """Replace the one place where `old` stands, or each with `everywhere`. CRLF line endings are kept."""
    if not old:
        raise Usage("the text to replace is empty", "give some of the file's text, or write the whole file")

    def edit(entry: Entry | None) -> Entry:
        entry = _regular(repo.store, path, _existing(path, entry))
        _check_size(entry.size)
        data, before, after = repo.store.files.read(entry), _encoded(old), _encoded(new)
        if 0 < data.count(b"\r\n") == data.count(b"\n"):
            before, after = (text.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n") for text in (before, after))
        places = data.count(before)
        if not places:
            raise NotFound(f"{path} does not hold that text", "read the file again, and copy it exactly")
        if places > 1 and not everywhere:
            raise Conflict(f"{path} holds that text {places} times", "give more of what surrounds it")
        _check_size(len(data) + places * (len(after) - len(before)))
        return _stored(repo.store, data.replace(before, after), entry)

    return _change(repo, trace, path, edit, annotations)


@sandboxed("trace path recursive annotations")
def delete_file(
    repo: Repo,
    trace: str | None,
    path: str,
    recursive: bool = False,
    annotations: Mapping[str, str] | None = None,
) -> CheckpointData:
    """Remove a file, a symlink or an empty folder. With `recursive`, any folder."""

    def delete(entry: Entry | None) -> None:
        entry = _existing(path, entry)
        if entry.is_folder and repo.store.trees.get(entry.id) and not recursive:
            raise Refused(f"{path} is a folder that holds files", "delete it with `recursive`")

    return _change(repo, trace, path, delete, annotations)


def _change(
    repo: Repo,
    name: str | None,
    given: str,
    make: Callable[[Entry | None], Entry | None],
    annotations: Mapping[str, str] | None,
) -> CheckpointData:
    store = repo.store
    trace, path = _writable(repo.trace(name)), _checked_path(repo, given)
    _, annotations = clean_labels(repo, "", annotations or {}, trace)

    def aim(now: Trace) -> Target:
        tree = store.traces.head(now).tree
        old = store.trees.find(tree, path)
        new = make(old)
        if new == old:
            return Target(tree, "", None)
        _check_folders(store, tree, path)
        edited = store.trees.edit(tree, {path: new})
        if old is None:
            _check_captured(repo, trace, tree, edited, path)
        return Target(edited, "", None, annotations=annotations)

    id = move_trace(repo, trace, "edit", aim)["id"]
    return describe(store, store.checkpoints.with_prefix(id)[0], trace.name)


def _writable(trace: Trace) -> Trace:
    if trace.kind != OVERLAY:
        raise Refused(
            f"{trace.name} is the history of a real folder, which only `accept` writes to",
            f"fork {trace.name} into a new trace, and edit that",
        )
    require_kept(trace)
    return trace


def _checked_path(repo: Repo, given: str) -> bytes:
    if "\0" in given:
        raise Usage("the path holds a NUL character", "take it out")
    path = repo.path(given)
    names = path.split(b"/")
    if not path or any(map(is_git_name, names)):
        raise Refused(
            f"{given or '.'} is the repository itself, or one of git's own files", "name another path"
        )
    if len(path) > _LONGEST_PATH or max(map(len, names)) > _LONGEST_NAME:
        raise Usage("the path is longer than a filesystem allows", f"keep each name to {_LONGEST_NAME} bytes")
    return path


def _check_folders(store: Store, tree: bytes, path: bytes) -> None:
    for folder in parents(path):
        if (entry := store.trees.find(tree, folder)) and not entry.is_folder:
            raise Refused(f"{os.fsdecode(folder)} is not a folder", "delete it first, or name another path")


def _check_captured(repo: Repo, trace: Trace, old: bytes, new: bytes, path: bytes) -> None:
    """Refuse a path that a mount would not capture, since there is only the checkpoint to write it to."""
    store = repo.store
    rules = Rules(repo.worktree_of(trace), store.folder)
    tracked = TrackedPaths(store.trace_folder(trace), rules)
    trace_rules = TraceRules(store, trace, rules, tracked)
    if reason := trace_rules.reason_in_tree(old, new, path):
        raise Refused(
            f"{os.fsdecode(path)} is {_REFUSALS.get(reason, 'ignored')}, so no checkpoint may hold it",
            "name another path, or write it through a mount",
        )


def _existing(path: str, entry: Entry | None) -> Entry:
    if entry is None:
        raise NotFound(f"the trace has no {path}", "list its folder; ignored files are in no checkpoint")
    return entry


def _regular(store: Store, path: str, entry: Entry) -> Entry:
    if entry.is_folder:
        raise Usage(f"{path} is a folder", "name a file")
    if entry.is_symlink:
        raise Usage(f"{path} is a symlink to {os.fsdecode(store.files.read(entry))}", "name the file itself")
    return entry


def _stored(store: Store, data: bytes, like: Entry | None) -> Entry:
    _check_size(len(data))
    return store.files.put(data, like.mode if like else FILE, like)


def _encoded(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise Usage("the text holds half a surrogate pair", "send valid Unicode") from None


def _check_size(size: int) -> None:
    if size > MAX_TEXT:
        raise Refused(f"the file is larger than {MAX_TEXT >> 20} MiB", "change it through a mount")
