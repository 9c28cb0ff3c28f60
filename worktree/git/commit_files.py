"""Between git's commits and the store's trees. Whatever the worktree has unchanged is not read again."""

from __future__ import annotations

import os
import re
import stat
import tempfile
from collections.abc import Callable, Collection, Iterable, Set
from pathlib import Path

from overtrace.store.content.trees import EMPTY, FOLDER, Entry, join, parents
from overtrace.store.diff.patches import git_mode
from overtrace.store.diff.trees import changes
from overtrace.store.errors import Refused
from overtrace.store.store import Store
from overtrace.worktree.scan import Scan

from .command import Git
from .filters import ATTRIBUTES_FILE, Repositories, attributes_of, converter, index_info
from .objects import GITLINK, GitFile, Listing, is_blob, list_commit
from .repository import Worktree

_UNSAFE = re.compile(rb"(?i)(?:\A|[/\0])(?:\.{0,2}|\.git[. ]*|git~1)(?:[/\0]|\Z)")
_INDEX_ROW = re.compile(rb"(.) (\d+) (\w+) \d\t([^\0]*)\0")


class WorktreeFiles:
    """What git's index says of the files of one checkout, which have just been scanned."""

    def __init__(self, store: Store, worktree: Worktree, scan: Scan, top: str) -> None:
        """`top` is the checkout's path in the scan."""
        self.tree = subtree(store, scan.tree, top)
        prefix = os.fsencode(top) + b"/" if top else b""
        nested = tuple(path + b"/" for path in scan.nested if path.startswith(prefix))

        def own(paths: Iterable[bytes]) -> set[bytes]:
            inside = (path for path in paths if path.startswith(prefix) and not path.startswith(nested))
            return {path[len(prefix) :] for path in inside}

        changed = set(
            worktree.git("diff-files", "--name-only", "-z", "--ignore-submodules").split(b"\0")[:-1]
        )
        changed |= own((*scan.hidden, *scan.unreadable))
        rows = _INDEX_ROW.findall(worktree.git("ls-files", "--stage", "-v", "-z"))
        # The files that are as the index has them, and every other path that the tree may have.
        self.clean: Listing = {
            path: GitFile(int(mode, 8), id.decode())
            for tag, mode, id, path in rows
            if tag == b"H" and path not in changed
        }
        flagged = {path: tag for tag, _, _, path in rows if tag != b"H"}
        # A file can have taken the place of a tracked folder.
        above = {folder for path in changed for folder in parents(path)}
        files = {path for path in above if (e := store.trees.find(self.tree, path)) and not e.is_folder}
        self.others = changed | flagged.keys() | files | own(scan.untracked)
        # What a sparse checkout leaves out.
        skipped = {path for path, tag in flagged.items() if tag in b"Ss"}
        self.sparse = skipped - {path for path, _ in store.trees.walk(self.tree)} if skipped else skipped


def checked_out(
    store: Store,
    repositories: Repositories,
    listing: Listing,
    present: WorktreeFiles,
    submodule: Callable[[bytes, str], bytes],
) -> bytes:
    """The tree that a checkout of `listing` gives. `submodule` gives that of one, by its path and commit."""
    links = {path: file.id for path, file in listing.items() if file.mode == GITLINK}
    there = present.clean.keys() | present.others
    wanted = dict(listing.items() - present.clean.items())
    _require_safe(wanted)
    rules = _committed_rules(repositories.private, listing)
    with converter(store, repositories, rules) as convert:
        if rules != _stored_rules(store, present.tree, there):
            kept = listing.keys() - wanted.keys()
            now, then = attributes_of(repositories.real, kept), attributes_of(convert.git, kept)
            wanted |= {path: listing[path] for path in kept if now.get(path) != then.get(path)}
        wanted = {
            path: file for path, file in wanted.items() if path not in links and path not in present.sparse
        }
        edits: dict[bytes, Entry | None] = dict(convert.checkout(wanted, download=True))
    edits |= {path: Entry(FOLDER, 0, submodule(path, commit)) for path, commit in links.items()}
    removed = there - listing.keys()
    emptied = {folder for path in removed for folder in parents(path)} - {b"", *links}
    return store.trees.without_empty(store.trees.edit(present.tree, dict.fromkeys(removed) | edits), emptied)


def changed_between(
    store: Store, repositories: Repositories, tree: bytes, top: str, old: str, new: str
) -> tuple[bytes, bytes]:
    """`tree` twice, with the files in which two commits of the checkout at `top` differ as each has them."""
    listings = [list_commit(repositories.private, commit) for commit in (old, new)]
    paths = {path for path, file in listings[0].items() ^ listings[1].items() if file.mode != GITLINK}
    _require_safe(paths)
    sides = []
    for listing in listings:
        files = {path: listing[path] for path in paths & listing.keys() if listing[path].mode != GITLINK}
        with converter(store, repositories, _committed_rules(repositories.private, listing)) as convert:
            found = dict.fromkeys(paths) | convert.checkout(files, download=False)
        edits = {join(os.fsencode(top), path): entry for path, entry in found.items()}
        emptied = {folder for path in edits if not edits[path] for folder in parents(path)} - {b""}
        sides.append(store.trees.without_empty(store.trees.edit(tree, edits), emptied))
    return sides[0], sides[1]


def uncommitted(
    store: Store,
    repositories: Repositories,
    listing: Listing,
    tree: bytes,
    present: WorktreeFiles,
    only: Set[bytes] | None = None,
) -> Listing:
    """What `git add --all` would stage, were `listing` committed and `tree` on disk. Mode 0 is a removal.

    The new blobs are in the private repository. Submodules are left as they are. `only` limits the paths.
    """
    links = tuple(path + b"/" for path, file in listing.items() if file.mode == GITLINK)
    suspects = {path for path, _ in listing.items() ^ present.clean.items()} | present.others
    suspects.update(change.path for change in changes(store.trees, present.tree, tree))
    candidates, found = {}, {}
    for path in suspects if only is None else suspects & only:
        entry, known = store.trees.find(tree, path), listing.get(path)
        if path.startswith(links):
            continue
        if entry and not entry.is_folder:
            if not known or known.mode != git_mode(entry) or not is_blob(store, entry, known.id):
                candidates[path] = entry
        elif known and path not in present.sparse and not (entry and known.mode == GITLINK):
            found[path] = GitFile(0, "0" * len(known.id))
    if candidates:
        trusts_modes = repositories.real.ask("config", "--type=bool", "core.filemode") != "false"
        with converter(store, repositories, _stored_rules(store, tree, listing.keys() | suspects)) as convert:
            for path, id in convert.add(candidates, listing).items():
                mode, known = git_mode(candidates[path]), listing.get(path)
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
    _require_safe(ids)
    contents = {blob.id: b"".join(blob.chunks) for blob in git.objects(set(ids.values()))}
    return {path: contents.get(id, b"") for path, id in ids.items()}


def _stored_rules(store: Store, tree: bytes, paths: Iterable[bytes]) -> dict[bytes, bytes]:
    entries = {path: store.trees.find(tree, path) for path in paths if _is_rules(path)}
    return {path: store.files.read(e) for path, e in entries.items() if e and stat.S_ISREG(e.mode)}


def _require_safe(paths: Collection[bytes]) -> None:
    if paths and _UNSAFE.search(b"\0".join(paths)):
        raise Refused("that commit has a path that git would not check out", "`git fsck` names it")
