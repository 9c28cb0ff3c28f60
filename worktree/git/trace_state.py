"""A trace's git state as a checkpoint stores it, in its `attached` tree. docs/store-format.md has the layout.

Git's objects are stored as plain files. So a blob shares its bytes with the file that it was made from, and
pruning, checking, sync and the secret check treat it like any other.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from overtrace.store.content.trees import EMPTY, FILE, FOLDER, Entry, join, parents
from overtrace.store.errors import Damaged
from overtrace.store.git_folders import NEWEST_COMMIT
from overtrace.store.git_layout import CHECKOUT, DESCRIPTION, TOP, descriptions
from overtrace.store.store import Store

from . import index_state
from .index_state import Staged

# The refs that a checkpoint keeps. Those of remotes say what a server holds, which no rewind changes.
OWN_REFS = ("refs/heads/", "refs/tags/", "refs/notes/")
# A checkout's folders: commits, trees and tags by id, and blobs and LFS objects by path and id.
OBJECTS, COMMITTED, STAGED = b"objects", b"committed", b"staged"
LFS = "lfs"

_ID = re.compile(r"[0-9a-f]{40}(?:[0-9a-f]{24})?")
_REF = re.compile(r"refs/(?!.*\.\.)[^\x00-\x20\x7f]+")
_OBJECT_NAME = re.compile(rf"({_ID.pattern})\.(commit|tree|tag|blob|{LFS})")
# What no tree may hold as a name, on any platform.
_UNFIT_NAME = re.compile(rb"(?i)(?:\A|(?<=[/\\:]))(?:\.{0,2}|\.git[. ]*|git~1)(?=[/\\:]|\Z)")


class State(NamedTuple):
    """One checkout's. A commit that does not exist is empty text."""

    # From the trace's root. Empty for the outermost checkout.
    path: str
    # A branch's full name, or a commit when detached.
    head: str
    commit: str
    # HEAD's branch and each ref that the trace has changed: its value, and its value in the real repository.
    refs: Mapping[str, list[str]] = {}
    # Oldest first: the commit and the message.
    stashes: Sequence[list[str]] = ()
    merging: Sequence[str] = ()
    staged: Sequence[Staged] = ()
    # The commits that the stored objects build on.
    needs: Sequence[str] = ()
    # `Start.head` and `Start.origin`.
    start_head: str = ""
    origin: str = ""
    # The user's commit that the trace started from or last pulled, and the one that HEAD now builds on.
    first: str = ""
    upstream: str = ""
    # Where the main branches were when the trace started.
    mains: Sequence[str] = ()

    def at(self, commit: str) -> State:
        """As it was just after an earlier commit on the same branch."""
        if self.head not in self.refs:
            return self._replace(head=commit, commit=commit, staged=[], merging=[])
        refs = {**self.refs, self.head: [commit, self.refs[self.head][1]]}
        return self._replace(commit=commit, refs=refs, staged=[], merging=[])

    @property
    def own_refs(self) -> dict[str, str]:
        return {name: value for name, (value, real) in self.refs.items() if value and value != real}

    @property
    def tips(self) -> set[str]:
        """Everything that the trace may have made is reachable from these."""
        detached = [self.commit] if self.head == self.commit != self.first else []
        return {*self.own_refs.values(), *(commit for commit, _ in self.stashes), *detached}


class Stored(NamedTuple):
    state: State
    # The folder that holds its description and its objects.
    tree: bytes


class StoredObject(NamedTuple):
    id: str
    # One of git's types, or `LFS`.
    kind: str
    # For a blob or an LFS object, the file that it is a version of.
    path: bytes
    entry: Entry


def load(store: Store, attached: bytes | None) -> dict[str, Stored]:
    """By path. Raises `Damaged` for a description that is malformed, as another machine's may be."""
    found = {
        os.fsdecode(path): Stored(_parse(path, store.files.read(description)), tree)
        for path, tree, description in descriptions(store, attached)
    }
    return dict(sorted(found.items()))


def is_alike(store: Store, first: bytes | None, second: bytes | None) -> bool:
    """Whether git shows the same in both, whatever objects a commit that was reset has left behind."""

    def shown(attached: bytes | None) -> list[State]:
        return [each.state._replace(needs=()) for each in load(store, attached).values()]

    return first == second or shown(first) == shown(second)


def describe(store: Store, state: State, tree: bytes) -> Stored:
    """`tree` holds the objects."""
    fields = {name: value for name, value in state._asdict().items() if name != "path"}
    earlier = store.trees.get(tree).get(DESCRIPTION)
    description = store.files.put(json.dumps(fields, sort_keys=True).encode(), FILE, earlier)
    return Stored(state, store.trees.edit(tree, {DESCRIPTION: description}))


def attach(store: Store, attached: bytes | None, checkouts: Iterable[Stored], made: str = "") -> bytes:
    """The attached tree, with these checkouts set. `made` is the commit that has led to this state."""
    edits = {_place(os.fsencode(state.path)): Entry(FOLDER, 0, tree) for state, tree in checkouts}
    if made:
        edits[NEWEST_COMMIT] = Entry(FOLDER, 0, store.trees.put({made.encode(): store.files.put(b"", FILE)}))
    return store.trees.edit(attached or EMPTY, edits)


def object_path(folder: bytes, id: str, kind: str, path: bytes) -> bytes:
    name = f"{id}.{kind}".encode()
    if kind in ("blob", LFS):
        return b"/".join([folder, _UNFIT_NAME.sub(b"_", path), name])
    return b"/".join([OBJECTS, name[:2], name])


def stored_objects(store: Store, tree: bytes, *folders: bytes) -> Iterator[StoredObject]:
    for folder in folders or (OBJECTS, COMMITTED, STAGED):
        top = store.trees.get(tree).get(folder)
        for path, entry in store.trees.walk(top.id) if top and top.is_folder else ():
            file, _, name = path.rpartition(b"/")
            if not entry.is_folder and (found := _OBJECT_NAME.fullmatch(os.fsdecode(name))):
                yield StoredObject(found[1], found[2], b"" if folder == OBJECTS else file, entry)


def file_of(stored_path: bytes) -> bytes | None:
    """The file of the trace whose version lies at this path of an attached tree, if it is one."""
    checkout, _, rest = stored_path.removeprefix(TOP).partition(b"/" + CHECKOUT + b"/")
    folder, _, inner = rest.partition(b"/")
    return join(checkout[1:], inner.rpartition(b"/")[0]) if folder in (COMMITTED, STAGED) else None


def stored_paths(path: bytes) -> list[bytes]:
    """Every place in an attached tree where versions of this file or folder can be."""
    inside = [(_place(top), path[len(top) :].lstrip(b"/")) for top in parents(path)]
    return [
        join(TOP, path),
        *(b"/".join([top, kind, rest]) for top, rest in inside for kind in (COMMITTED, STAGED)),
    ]


def from_worktree(store: Store, attached: bytes | None) -> bytes | None:
    """The state of a trace that starts from a checkpoint of a real folder."""
    checkouts = []
    for old in index_state.load(store, attached):
        head = f"refs/heads/{old.branch}" if old.branch else old.commit
        refs = {head: [old.commit, old.commit]} if old.branch else {}
        state = State(old.path, head, old.commit, refs, (), old.merging, old.staged, (), head)
        blobs = {
            object_path(STAGED, each.blob, "blob", os.fsencode(each.path)): entry
            for each in old.staged
            if (entry := store.trees.find(attached or EMPTY, old.stored_path(each)))
        }
        state = state._replace(first=old.commit, upstream=old.commit)
        checkouts.append(describe(store, state, store.trees.edit(EMPTY, blobs)))
    return attach(store, None, checkouts) if checkouts else None


def _place(path: bytes) -> bytes:
    return join(TOP, join(path, CHECKOUT))


def _parse(path: bytes, description: bytes) -> State:
    try:
        state = State(os.fsdecode(path), **json.loads(description))
        state = state._replace(staged=list(map(Staged._make, state.staged)))
        if is_well_formed(state):
            return state
    except (ValueError, TypeError, AttributeError, RecursionError):
        pass
    raise Damaged("a checkpoint's git state is malformed", "`overtrace restore --in-place` an earlier one")


def is_well_formed(state: State) -> bool:
    """Its values become git's arguments and input."""
    ids = [state.commit, state.first, state.upstream, *state.merging, *state.needs, *state.mains]
    ids += [id for value, real in state.refs.values() for id in (value, real)]
    ids += [commit for commit, _ in state.stashes] + [each.blob for each in state.staged]
    texts = [message for _, message in state.stashes] + [each.path for each in state.staged]
    heads = [state.head, *filter(None, (state.start_head, state.origin))]
    return (
        all(id == "" or _ID.fullmatch(id) for id in ids)
        and all(_ID.fullmatch(head) or _REF.fullmatch(head) for head in heads)
        and all(_REF.fullmatch(name) and name.startswith(OWN_REFS) for name in state.refs)
        and all(re.fullmatch("[0-7]{6}", each.mode) and each.stage in range(4) for each in state.staged)
        and b"\0" not in os.fsencode("".join(texts))
    )
