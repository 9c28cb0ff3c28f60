"""Make one checkout's git folder hold a stored state. The caller holds the checkout's lock.

Every step can be repeated, so an interrupted one is finished by doing it all again.
"""

from __future__ import annotations

import hashlib
import os
import shutil
import struct
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from overtrace.store.errors import NotFound, OvertraceError
from overtrace.store.store import Store
from overtrace.system import log
from overtrace.system.durable import replace_file
from overtrace.system.nofollow import opened
from overtrace.worktree.git import lfs
from overtrace.worktree.git.command import lines
from overtrace.worktree.git.index_state import GITLINK, REMOVED
from overtrace.worktree.git.trace_state import LFS, OWN_REFS, State, Stored, StoredObject, stored_objects

from .capture import stashes
from .checkout import Checkout
from .exchange import OPERATIONS, STOPPED_MERGE

_PACK_TYPES = {"commit": 1, "tree": 2, "blob": 3, "tag": 4}


def apply(store: Store, checkout: Checkout, stored: Stored, trace_name: str) -> bool:
    """Returns whether all of it is there. Raises `NotFound` if this clone lacks what it builds on."""
    state, git = stored.state, checkout.plumbing
    if not checkout.is_readable():  # a command in the trace has destroyed HEAD
        (checkout.outside / "refs").mkdir(exist_ok=True)
        replace_file(checkout.outside / "HEAD", b"ref: refs/heads/main\n")
    if lacking := git.missing([*state.needs]):
        raise NotFound(
            f"the commits of {trace_name} build on {min(lacking)[:12]}, which "
            + (f"the submodule {state.path} lacks" if state.path else "this clone lacks"),
            f"run `git fetch`, or take its files alone: overtrace merge {trace_name} --into OTHER",
        )
    _write_objects(store, checkout, list(stored_objects(store, stored.tree)))
    named = {state.commit, *state.tips, *state.merging, *(id for pair in state.refs.values() for id in pair)}
    named |= {state.first, state.upstream}
    named |= {each.blob for each in state.staged if each.mode not in (GITLINK, REMOVED)}
    lacking = git.missing(named - {""})
    if state.commit in lacking:
        # Another machine's HEAD, or commits that have lost a redacted file. The files are all there.
        log.debug("git in %s cannot go to %s, which is not here", trace_name, state.commit)
        if not state.upstream or state.upstream in lacking:
            return False
        state = state.at(state.upstream)
    _end_operations(checkout)
    _set_refs(checkout, state, lacking)
    _set_stashes(checkout, [each for each in state.stashes if each[0] not in lacking])
    set_index(checkout, state._replace(staged=[each for each in state.staged if each.blob not in lacking]))
    if state.merging and lacking.isdisjoint(state.merging):
        replace_file(checkout.outside / "MERGE_HEAD", lines(state.merging))
    return not lacking


def set_index(checkout: Checkout, state: State) -> None:
    """Entries that stay the same keep their cached file times, so that git need not read those files."""
    git = checkout.plumbing
    with _same_index_time(checkout):
        try:
            sparse = [row[2:] for row in git.run("ls-files", "-t", "-z").split(b"\0") if row[:1] == b"S"]
        except OvertraceError as error:
            log.warning("starting the index afresh: %s", error.message)
            (checkout.outside / "index").unlink(missing_ok=True)
            sparse = []
        tree = state.commit or git.empty_tree()
        # Other attributes give the same blob another size on disk, which git takes for a change.
        if git.run("diff-index", "--cached", "--name-only", tree, "--", ":(glob)**/.gitattributes"):
            (checkout.outside / "index").unlink(missing_ok=True)
        git.run("read-tree", "--reset", "-i", tree)
        if rows := [f"{e.mode} {e.blob} {e.stage}\t{e.path}\0" for e in state.staged if e.blob]:
            git.run("update-index", "-z", "--index-info", stdin=os.fsencode("".join(rows)))
        _intend_to_add(checkout, [each.path for each in state.staged if not each.blob])
        if sparse:
            kept = set(sparse).intersection(git.run("ls-files", "-z").split(b"\0"))
            git.run(
                "update-index", "--skip-worktree", "-z", "--stdin", stdin=b"".join(p + b"\0" for p in kept)
            )


@contextmanager
def _same_index_time(checkout: Checkout) -> Iterator[None]:
    """Git compares by content each file that is as new as the index. A later time would end that doubt."""
    index = checkout.outside / "index"
    modified = index.stat().st_mtime_ns if index.exists() else 0
    yield
    if modified:
        os.utime(index, ns=(modified, modified))


def _intend_to_add(checkout: Checkout, paths: Sequence[str]) -> None:
    """Only `git add` makes such an entry, and only for a file that exists."""
    safe = [path for path in paths if {"", ".", "..", ".git"}.isdisjoint(path.lower().split("/"))]
    if not safe:
        return
    with tempfile.TemporaryDirectory(prefix="overtrace-") as scratch:
        git = checkout.plumbing._replace(work_tree=checkout.folder / scratch)
        for path in safe:
            (git.work_tree / path).parent.mkdir(parents=True, exist_ok=True)
            (git.work_tree / path).touch()
        listed = os.fsencode("\0".join(safe))
        reading = ("--pathspec-from-file=-", "--pathspec-file-nul")
        git.run("--literal-pathspecs", "add", "--intent-to-add", "--force", *reading, stdin=listed)


def _write_objects(store: Store, checkout: Checkout, objects: list[StoredObject]) -> None:
    """Git names each by its content and checks it, since it may come from another machine."""
    for each in objects:
        if each.kind == LFS and not lfs.find(checkout.lfs_folders, each.id):
            lfs.write(checkout.lfs_folders[0], each.id, store.files.chunks(each.entry))
    by_id = {each.id: each for each in objects if each.kind != LFS}
    missing = [by_id[id] for id in sorted(checkout.plumbing.missing(by_id))]
    if not missing:
        return
    # Git never calls the empty tree missing, though `git fsck` needs it stored. `git stash -u` often has it.
    missing += [each for each in by_id.values() if each.kind == "tree" and not each.entry.size]
    digest = hashlib.new("sha1" if len(missing[0].id) == 40 else "sha256", usedforsecurity=False)
    with tempfile.TemporaryFile(dir=checkout.folder) as pack:
        for piece in _pack(store, missing):
            digest.update(piece)
            pack.write(piece)
        pack.write(digest.digest())
        pack.seek(0)
        try:
            checkout.plumbing.take_pack(pack)
        except OvertraceError as error:
            if "No space left" in error.message:
                raise
            log.debug("git refuses the stored objects: %s", error.message)


def _pack(store: Store, objects: Sequence[StoredObject]) -> Iterator[bytes]:
    yield struct.pack(">4sII", b"PACK", 2, len(objects))
    for each in objects:
        size = each.entry.size
        header = bytearray([_PACK_TYPES[each.kind] << 4 | size & 15])
        size >>= 4
        while size:
            header[-1] |= 0x80
            header.append(size & 0x7F)
            size >>= 7
        yield bytes(header)
        compressor = zlib.compressobj(1)
        yield from map(compressor.compress, store.files.chunks(each.entry))
        yield compressor.flush()


def _end_operations(checkout: Checkout) -> None:
    """A rebase or merge that has stopped would go on from commits that are no longer checked out."""
    for name in STOPPED_MERGE:
        (checkout.outside / name).unlink(missing_ok=True)
    for folder in filter(os.path.isdir, (checkout.outside, checkout.inside)):
        with opened(folder) as side:
            for name in OPERATIONS:
                with suppress(FileNotFoundError):
                    shutil.rmtree(name, dir_fd=side)


def _set_refs(checkout: Checkout, state: State, lacking: set[str]) -> None:
    git, start, present = checkout.plumbing, checkout.start(), checkout.refs()
    # What the state calls the real value is the user's, also where the real branch has moved since.
    real = start.refs | {name: old for name, (_, old) in state.refs.items() if old not in lacking}
    wanted = real | {name: value for name, (value, _) in state.refs.items() if value not in lacking}
    differing = {name for name in {*present, *wanted} if present.get(name, "") != wanted.get(name, "")}
    differing = {name for name in differing if name.startswith(OWN_REFS)}
    # Removals go first and alone, since `a` stands in the way of `a/b`.
    checkout.update_refs([f"delete {name}" for name in differing if not wanted.get(name)])
    checkout.update_refs([f"update {name} {wanted[name]}" for name in differing if wanted.get(name)])
    if checkout.head() != state.head:
        move = ("symbolic-ref",) if state.head.startswith("refs/") else ("update-ref", "--no-deref")
        git.run(*move, "-m", "overtrace", "HEAD", state.head)
    real = {name: id for name, id in real.items() if id}
    is_known = state.start_head.startswith("refs/") or not git.missing({state.start_head} - {""})
    checkout.set_start(
        start._replace(
            head=(is_known and state.start_head) or start.head,
            origin=state.origin,
            refs=real,
            earlier=sorted(
                (start.known_commits | {state.first, state.upstream}) - {*real.values(), *lacking, ""}
            ),
        )
    )


def _set_stashes(checkout: Checkout, wanted: list[list[str]]) -> None:
    if stashes(checkout) != wanted:
        checkout.plumbing.run("update-ref", "-d", "refs/stash")
        for commit, message in wanted:
            checkout.plumbing.run(
                "update-ref", "--create-reflog", "-m", message or "stash", "refs/stash", commit
            )
