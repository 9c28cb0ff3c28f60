"""Between git's commits and the store's trees. Whatever the worktree has unchanged is not read again."""

from __future__ import annotations

import os
import re
import stat
import tempfile
from collections.abc import Callable, Container, Mapping
from pathlib import Path

from overtrace.store.diff.patches import git_mode
from overtrace.store.errors import Refused
from overtrace.store.store import Store
from overtrace.store.trees import EMPTY, FOLDER, Entry, parents

from .command import Git
from .filters import ATTRIBUTES_FILE, GITLINK, GitFile, Repositories, attributes_of, converter, index_info
from .objects import is_blob
from .repository import Worktree

Listing = dict[bytes, GitFile]

_UNSAFE = re.compile(rb"(?i)(?:\A|[/\0])(?:\.{0,2}|\.git[. ]*|git~1)(?:[/\0]|\Z)")


def list_commit(git: Git, commit: str) -> Listing:
    """Every file and submodule. A commit that is empty text has none."""
    rows = git.run("ls-tree", "-r", "-z", "--full-tree", commit).split(b"\0")[:-1] if commit else []
    found = {}
    for row in rows:
        fields, _, path = row.partition(b"\t")
        found[path] = GitFile(int(fields[:6], 8), fields[fields.rindex(b" ") + 1 :].decode())
    if found and _UNSAFE.search(b"\0".join(found)):
        raise Refused(f"commit {commit[:12]} has a path that git would not check out", "see `git fsck`")
    return found


class WorktreeFiles:
    """What git's index says of a checkout whose files have just been scanned as `tree`."""

    def __init__(self, store: Store, worktree: Worktree, tree: bytes) -> None:
        self.tree = tree
        self.entries = dict(store.trees.walk(tree))
        # The blob of each file that is as the index has it, and the paths that a sparse checkout leaves out.
        self.blobs: dict[bytes, str] = {}
        self.sparse: set[bytes] = set()
        changed = set(worktree.git("diff-files", "--name-only", "-z", "--ignore-submodules").split(b"\0"))
        for row in worktree.git("ls-files", "--stage", "-v", "-z").split(b"\0")[:-1]:
            fields, _, path = row.partition(b"\t")
            if path not in self.entries:
                self.sparse |= {path} if fields.startswith((b"S", b"s")) else set()
            elif fields.startswith(b"H") and path not in changed:
                self.blobs[path] = fields[9:-2].decode()


def checked_out(
    store: Store,
    repositories: Repositories,
    listing: Listing,
    present: WorktreeFiles,
    submodule: Callable[[bytes, str], bytes],
) -> bytes:
    """The tree that a checkout of `listing` gives. `submodule` gives that of one, by its path and commit."""
    files = {
        path: file for path, file in listing.items() if file.mode != GITLINK and path not in present.sparse
    }
    wanted = {
        path: file
        for path, file in files.items()
        if present.blobs.get(path) != file.id or git_mode(present.entries[path]) != file.mode
    }
    rules = _committed_rules(repositories.private, listing)
    with converter(store, repositories, rules) as convert:
        if rules != _stored_rules(store, present.entries):
            kept = files.keys() - wanted.keys()
            now, then = attributes_of(repositories.real, kept), attributes_of(convert.git, kept)
            wanted |= {path: files[path] for path in kept if now.get(path) != then.get(path)}
        edits: dict[bytes, Entry | None] = dict(convert.checkout(wanted, download=True))
    links = {path: file.id for path, file in listing.items() if file.mode == GITLINK}
    edits |= {path: Entry(FOLDER, 0, submodule(path, commit)) for path, commit in links.items()}
    holders = {path.rpartition(b"/")[0] for path in (*files, *links)}
    folders = {b"", *holders, *(above for folder in holders for above in parents(folder))}
    for path in present.entries.keys() - files.keys() - links.keys() - folders:
        if path.rpartition(b"/")[0] in folders:
            edits[path] = None
    return store.trees.edit(present.tree, edits)


def changed_between(
    store: Store, repositories: Repositories, old: str, new: str
) -> tuple[dict[bytes, Entry | None], dict[bytes, Entry | None]]:
    """The files in which two commits differ, as each has them."""
    listings = [list_commit(repositories.private, commit) for commit in (old, new)]
    paths = {path for path, file in listings[0].items() ^ listings[1].items() if file.mode != GITLINK}
    sides = []
    for listing in listings:
        files = {path: listing[path] for path in paths & listing.keys() if listing[path].mode != GITLINK}
        with converter(store, repositories, _committed_rules(repositories.private, listing)) as convert:
            sides.append(dict.fromkeys(paths) | convert.checkout(files, download=False))
    return sides[0], sides[1]


def uncommitted(
    store: Store,
    repositories: Repositories,
    listing: Listing,
    tree: bytes,
    present: WorktreeFiles,
    only: Container[bytes] | None = None,
) -> Listing:
    """What `git add --all` would stage, were `listing` committed and `tree` on disk. Mode 0 is a removal.

    The new blobs are in the private repository. Submodules are left as they are. `only` limits the paths.
    """
    links = tuple(path + b"/" for path, file in listing.items() if file.mode == GITLINK)
    entries = dict(store.trees.walk(tree))
    files = {path: e for path, e in entries.items() if not e.is_folder and not path.startswith(links)}
    candidates = {}
    for path, entry in files.items():
        if only is not None and path not in only:
            continue
        known = listing.get(path)
        is_clean = known and entry == present.entries.get(path) and present.blobs.get(path) == known.id
        if not known or known.mode != git_mode(entry) or not (is_clean or is_blob(store, entry, known.id)):
            candidates[path] = entry
    found = {
        path: GitFile(0, "0" * len(file.id))
        for path, file in listing.items()
        if path not in (entries if file.mode == GITLINK else files)
        and path not in present.sparse
        and (only is None or path in only)
    }
    if candidates:
        trusts_modes = repositories.real.ask("config", "--type=bool", "core.filemode") != "false"
        with converter(store, repositories, _stored_rules(store, files)) as convert:
            for path, id in convert.add(candidates, listing).items():
                mode, known = git_mode(files[path]), listing.get(path)
                if not trusts_modes and stat.S_ISREG(mode):
                    mode = known.mode if known and stat.S_ISREG(known.mode) else 0o100644
                if GitFile(mode, id) != known:
                    found[path] = GitFile(mode, id)
    return found


def write_tree(git: Git, commit: str, staged: Listing) -> str:
    """The git tree of a commit with these changes."""
    with tempfile.TemporaryDirectory(prefix="overtrace-") as scratch:
        git = git.with_environ(GIT_INDEX_FILE=Path(scratch, "index"))
        git.run("read-tree", commit or "--empty")
        # Removals first, so that a folder can take a file's place.
        ordered = dict(sorted(staged.items(), key=lambda item: item[1].mode))
        git.run("update-index", "-z", "--index-info", stdin=index_info(ordered))
        return git.text("write-tree", "--missing-ok")


def subtree(store: Store, tree: bytes, path: str) -> bytes:
    entry = store.trees.find(tree, os.fsencode(path))
    return entry.id if entry and entry.is_folder else EMPTY


def _is_rules(path: bytes) -> bool:
    return path.endswith(ATTRIBUTES_FILE) and path.rpartition(b"/")[2] == ATTRIBUTES_FILE


def _committed_rules(git: Git, listing: Listing) -> dict[bytes, bytes]:
    ids = {path: file.id for path, file in listing.items() if _is_rules(path) and stat.S_ISREG(file.mode)}
    contents = {blob.id: b"".join(blob.chunks) for blob in git.objects(set(ids.values()))}
    return {path: contents.get(id, b"") for path, id in ids.items()}


def _stored_rules(store: Store, entries: Mapping[bytes, Entry]) -> dict[bytes, bytes]:
    return {
        path: store.files.read(e) for path, e in entries.items() if _is_rules(path) and stat.S_ISREG(e.mode)
    }
