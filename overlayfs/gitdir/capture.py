"""Read one checkout's git state into the store. The caller holds the checkout's lock and `Store.pinned`."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping
from functools import partial
from typing import NamedTuple

from overtrace.store.content.trees import EMPTY, FILE, Entry, join, parents
from overtrace.store.errors import Damaged, OvertraceError
from overtrace.store.store import Store
from overtrace.system import log
from overtrace.worktree.git import index_state, lfs
from overtrace.worktree.git.repository import Worktree
from overtrace.worktree.git.trace_state import (
    COMMITTED,
    LFS,
    OBJECTS,
    OWN_REFS,
    STAGED,
    State,
    Stored,
    describe,
    is_well_formed,
    object_path,
    stored_objects,
)

from .checkout import Checkout, Start

# The user's unpushed commits under the trace's own are stored too, so that another clone can open them. More
# than this many is a history that was never meant for that remote.
MAX_UNPUSHED = 100
# More is another project's history that was fetched. Its objects stay in the trace's git folder alone.
MAX_OBJECTS = 200_000

_REFLOG_LINE = re.compile(rb"[0-9a-f]+ ([0-9a-f]+) [^\t\n]*\t?(.*)\n")
_COMMITTING = re.compile(
    rb"(?:commit|cherry-pick|revert|am|rebase)(?: \((?!start|finish|abort|reset)[\w-]+\))?: "
    rb"|(?:merge|pull).*: Merge made by|pull.* \(pick\): "
)


class Commit(NamedTuple):
    id: str
    subject: str


def read_state(checkout: Checkout) -> State:
    """Without what `capture` works out."""
    start, head, refs = checkout.start(), checkout.head(), checkout.refs()
    commit = refs.get(head, "") if head.startswith("refs/") else head
    changed = {name for name, _ in refs.items() ^ start.refs.items()}
    state = State(
        *(start.path, head, commit),
        refs={
            name: [refs.get(name, ""), start.refs.get(name, "")]
            for name in sorted({head, *changed})
            if name.startswith(OWN_REFS)
        },
        stashes=stashes(checkout),
        merging=os.fsdecode(_read(checkout, "MERGE_HEAD")).split(),
        staged=index_state.staged_entries(
            Worktree(checkout.plumbing.work_tree, checkout.outside), commit or checkout.plumbing.empty_tree()
        ),
        start_head=start.head,
        origin=start.origin,
    )
    if not is_well_formed(state):
        raise Damaged(f"HEAD, MERGE_HEAD or the stash in {checkout.outside} names no commit")
    return state


def capture(
    store: Store, checkout: Checkout, state: State, previous: Stored | None, is_pulled: bool
) -> Stored:
    """Store a state with its objects. `is_pulled` says that the trace's base has just been pulled."""
    start, before = checkout.start(), previous.state if previous else None
    first, upstream = _upstream(checkout, start, state.commit, before)
    state = state._replace(first=upstream if is_pulled else first, upstream=upstream)
    state = state._replace(mains=before.mains if before else list(start.followed))
    copier = _Copier(store, checkout, previous)
    if before and (before.tips, before.commit) == (state.tips, state.commit):
        state = state._replace(needs=before.needs)
    else:
        wanted, needs = _own_objects(checkout, start, state, copier.known)
        # Its files are no use with another clone's HEAD.
        needs += [state.commit] if state.origin and state.commit and not wanted else []
        state = state._replace(needs=needs)
        copier.copy(wanted, COMMITTED, OBJECTS)
    if not before or before.staged != state.staged:
        is_blob = ("100644", "100755", "120000")
        copier.copy(
            {e.blob: os.fsencode(e.path) for e in state.staged if e.blob and e.mode in is_blob}, STAGED
        )
    return describe(store, state, copier.tree)


def stashes(checkout: Checkout) -> list[list[str]]:
    """Oldest first: the commit and the message."""
    entries = _REFLOG_LINE.findall(_read(checkout, "logs/refs/stash"))
    return [[commit.decode(), os.fsdecode(message)] for commit, message in entries]


def commits_made(checkout: Checkout, since: int, head: str) -> tuple[list[Commit], int]:
    """The commits in HEAD's reflog from byte `since` until HEAD came to be `head`, and where that is."""
    reflog = _read(checkout, "logs/HEAD")
    entries = list(_REFLOG_LINE.finditer(reflog, since))
    # Git writes the log before it moves the ref.
    while entries and entries[-1][1].decode() != head:
        entries.pop()
    made = [entry[1].decode() for entry in entries if _makes_commit(entry[2])]
    subjects = {
        each.id: next(each.chunks).partition(b"\n\n")[2].partition(b"\n")[0].decode(errors="replace")
        for each in checkout.plumbing.objects(made)
        if each.kind == "commit" and each.size
    }
    end = entries[-1].end() if entries else min(since, len(reflog))
    return [Commit(id, subjects[id]) for id in made if id in subjects], end


def reflog_size(checkout: Checkout) -> int:
    return len(_read(checkout, "logs/HEAD"))


def _makes_commit(action: bytes) -> bool:
    return _COMMITTING.match(action) is not None and not action.endswith(b": fast-forward")


def _read(checkout: Checkout, name: str) -> bytes:
    try:
        return (checkout.outside / name).read_bytes()
    except FileNotFoundError:
        return b""


def _upstream(checkout: Checkout, start: Start, commit: str, before: State | None) -> tuple[str, str]:
    """`State.first` and `State.upstream`. Only the real repository's refs count, which no sandbox can set."""
    if before is None or not before.upstream:
        return start.commit or "", start.commit or ""
    git, first, old = checkout.plumbing, before.first, before.upstream
    candidates = {old, *start.upstreams}
    if not commit or commit == old:
        return first, old
    try:
        found = (git.ask("merge-base", "--all", commit, *candidates) or "").split()
    except OvertraceError:
        if not git.missing([old]):
            raise
        return first, old  # another machine's, which this clone lacks
    if not found or old in found:
        return first, old
    # Going back past the start takes the user's commits back, which is a change like any other.
    return first, first if not git.missing([first]) and git.is_ancestor(found[0], first) else found[0]


def _own_objects(
    checkout: Checkout, start: Start, state: State, known: Collection[str]
) -> tuple[dict[str, bytes], list[str]]:
    """The objects to store, each with its path if it has one, and the commits that they build on."""
    if not state.tips:
        return {}, []
    git = checkout.plumbing
    rev_list = partial(git.rev_list, state.tips)
    # A commit that `branch` has put into the real repository is still the trace's own.
    excluded = start.known_commits.difference(known)
    pushed = {id for name, id in start.refs.items() if name.startswith("refs/remotes/")}

    def is_near_pushed(most: int) -> bool:
        return len(rev_list(pushed, f"--max-count={most + 1}")) <= most

    if pushed and (is_near_pushed(MAX_UNPUSHED) or is_near_pushed(len(rev_list(excluded)) + MAX_UNPUSHED)):
        excluded = pushed
    listed = rev_list(excluded, "--objects", "--boundary", "--missing=allow-any")
    if checkout.module and (below := [line[1:] for line in listed if line.startswith(b"-")]):
        # No other clone has this repository, so the commits that these build on go along, with their files.
        listed = [line for line in listed if not line.startswith(b"-")]
        listed += git.run("rev-list", "--objects", "--no-walk", "--missing=allow-any", *below).splitlines()
    if len(listed) > MAX_OBJECTS:
        log.warning("%s reaches %d new objects, too many to store", checkout.outside, len(listed))
        return {}, sorted(state.tips)
    rows = [line.partition(b" ") for line in listed if not line.startswith(b"-")]
    needs = sorted(line[1:].decode() for line in listed if line.startswith(b"-"))
    return {id.decode(): path for id, _, path in rows}, needs


class _Copier:
    def __init__(self, store: Store, checkout: Checkout, previous: Stored | None) -> None:
        self.store = store
        self.checkout = checkout
        self.tree = previous.tree if previous else EMPTY
        self.known = {each.id: (each.kind, each.entry) for each in stored_objects(store, self.tree)}

    def copy(self, wanted: Mapping[str, bytes], folder: bytes, *others: bytes) -> None:
        """Make these folders hold exactly the wanted objects."""
        store, top = self.store, os.fsencode(self.checkout.start().path)
        if redacted := set(store.redactions()):
            paths = {id: join(top, path) for id, path in wanted.items()}
            wanted = {id: wanted[id] for id, p in paths.items() if redacted.isdisjoint((p, *parents(p)))}
        for each in self.checkout.plumbing.objects(wanted.keys() - self.known.keys()):
            self.known[each.id] = each.kind, store.files.put_chunks(each.chunks, FILE)
        files: dict[bytes, Entry | None] = dict.fromkeys((folder, *others))
        for id in wanted.keys() & self.known.keys():
            kind, entry = self.known[id]
            files[object_path(folder, id, kind, wanted[id])] = entry
            if kind == "blob" and (large := self._lfs_object(entry)):
                files[object_path(folder, large, LFS, wanted[id])] = self.known[large][1]
        self.tree = store.trees.edit(self.tree, files)

    def _lfs_object(self, blob: Entry) -> str | None:
        id = lfs.pointed_to(self.store.files.read(blob)) if blob.size < lfs.MAX_POINTER else None
        if id and id not in self.known and (file := lfs.find(self.checkout.lfs_folders, id)):
            self.known[id] = LFS, self.store.files.put_chunks(lfs.read(file), FILE)
        return id if id in self.known else None
