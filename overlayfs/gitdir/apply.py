"""Make one checkout's git folder hold a stored state. The caller holds the checkout's lock.

Every step can be repeated, so an interrupted one is finished by doing it all again.
"""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from overtrace.store.errors import NotFound, OvertraceError
from overtrace.store.store import Store
from overtrace.system import log
from overtrace.system.durable import replace_file
from overtrace.worktree.git.command import lines
from overtrace.worktree.git.index_state import GITLINK, REMOVED
from overtrace.worktree.git.objects import header_ids
from overtrace.worktree.git.stored_pack import write_objects
from overtrace.worktree.git.trace_state import OWN_REFS, State, Stored, StoredObject, stored_objects

from .capture import stashes
from .checkout import Checkout
from .exchange import OPERATIONS, STOPPED_MERGE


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
    objects = list(stored_objects(store, stored.tree))
    if state.path:
        _mark_shallow(store, checkout, objects)
    write_objects(store, git, checkout.lfs_folders, objects)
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
    end_operations(checkout)
    _set_refs(checkout, state, lacking)
    set_stashes(checkout, [each for each in state.stashes if each[0] not in lacking])
    set_index(checkout, state._replace(staged=[each for each in state.staged if each.blob not in lacking]))
    if state.merging and lacking.isdisjoint(state.merging):
        replace_file(checkout.outside / "MERGE_HEAD", lines(state.merging))
    return not lacking


def _mark_shallow(store: Store, checkout: Checkout, objects: list[StoredObject]) -> None:
    """A submodule that was cloned in the trace is stored without its older history."""
    commits = {each.id: each.entry for each in objects if each.kind == "commit"}
    new = checkout.plumbing.missing(commits)
    parents = {id: set(header_ids(store.files.read(commits[id]), b"parent")) for id in new}
    lacking = checkout.plumbing.missing(set().union(*parents.values()) - commits.keys())
    if oldest := [id for id in parents if parents[id] & lacking]:
        file = checkout.outside / "shallow"
        replace_file(file, lines(sorted({*oldest, *(file.read_text().split() if file.exists() else ())})))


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


def end_operations(checkout: Checkout) -> None:
    """A rebase or merge that has stopped would go on from commits that are no longer checked out."""
    for name in STOPPED_MERGE:
        (checkout.outside / name).unlink(missing_ok=True)
    with checkout.sides() as sides:
        for side in sides:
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
        checkout.set_head(state.head, "-m", "overtrace")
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


def set_stashes(checkout: Checkout, wanted: list[list[str]]) -> None:
    if stashes(checkout) != wanted:
        checkout.plumbing.run("update-ref", "-d", "refs/stash")
        for commit, message in wanted:
            checkout.plumbing.run(
                "update-ref", "--create-reflog", "-m", message or "stash", "refs/stash", commit
            )
