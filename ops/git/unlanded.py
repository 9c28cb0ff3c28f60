"""Whether a trace holds anything that the real repository does not."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from overtrace.ops.core import live
from overtrace.ops.core.repo import Repo
from overtrace.store import git_folders
from overtrace.store.content.trees import Entry, join
from overtrace.store.errors import OvertraceError
from overtrace.store.merge.accepted import work
from overtrace.store.store import Store
from overtrace.store.traces import LANDED, Trace
from overtrace.system import log
from overtrace.worktree.git import objects, trace_state
from overtrace.worktree.git.landed import Histories, find_landing
from overtrace.worktree.git.matching import ALL
from overtrace.worktree.git.repository import Worktree
from overtrace.worktree.git.trace_state import LFS, OBJECTS, STAGED, Stored, StoredObject, stored_objects

_LARGEST_TEXT = 16 << 20


def close_if_landed(repo: Repo, traces: Sequence[Trace], tips: Sequence[str]) -> list[Trace]:
    """Returns those that only a branch or a stash keeps open."""
    kept = []
    store, histories = repo.store, Histories(repo.worktree)
    for trace in traces:
        change = work(store, trace)
        if change is None:
            continue
        base, head = change
        root = trace_state.load(store, head.attached).get("")
        # A fix that the main branch had all along is being ported to another, and has not landed there.
        known = [store.checkpoints.origin(base).commit, *(root.state.mains if root else ())]
        landing = find_landing(
            store, repo.worktree_of(trace), base.tree, head.tree, known, tips, ALL, histories
        )
        if landing and next(only_copies(repo, trace), None):
            kept.append(trace)
        elif landing:
            with store.db.transaction():
                if store.traces.get(trace.n) == trace:
                    store.traces.set_state(trace, LANDED)
    return kept


def has_only_copies(repo: Repo, trace: Trace) -> bool:
    """Whether pruning the trace would lose anything that git in it holds."""
    return any(any(find(repo, trace)) for find in (only_copies, _only_staged, _only_in_git_folders))


def _real(repo: Repo, trace: Trace, path: str) -> Worktree:
    """For a submodule that only the trace has checked out, the git folder that `branch` has given it."""
    from overtrace.overlayfs.gitdir.checkout import Checkout

    worktree = repo.worktree_of(trace)
    real = Worktree.at(worktree.root / path)
    module = Checkout.at(repo.store.trace_folder(trace), os.fsencode(path)).module
    if module and not real.git_dir and worktree.git_dir:
        kept = worktree.git_dir / module.partition("/")[2]
        return Worktree(kept, kept, kept) if (kept / "HEAD").exists() else real
    return real


def _only_in_git_folders(repo: Repo, trace: Trace) -> Iterator[str]:
    """What no checkpoint names: other kinds of refs, and commits that were left on a detached HEAD."""
    from overtrace.overlayfs.gitdir.checkout import Checkout
    from overtrace.overlayfs.gitdir.work import loose_ends

    for checkout in Checkout.all(repo.store.trace_folder(trace)):
        real = _real(repo, trace, checkout.start().path)
        try:
            commits = loose_ends(checkout)
        except OvertraceError as error:  # a folder that git cannot read may hold anything
            log.warning("keeping %s: %s", trace.name, error.message)
            yield "a damaged git folder"
            continue
        yield from (id for id in commits if not _is_kept(real, id) and not _has_landed(repo, trace, id))


def only_copies(repo: Repo, trace: Trace) -> Iterator[str]:
    """The branches and stashes that only this trace has, in words. HEAD's commits go where its files go."""
    store = repo.store
    head = store.traces.head(live.flush(repo, trace))
    has_files = work(store, trace) is not None
    for path, stored in trace_state.load(store, head.attached).items():
        state, real = stored.state, _real(repo, trace, path)
        where = f" in {path}" if path else ""
        covered = _ancestry(store, stored, state.commit) if has_files else set()
        named = state.own_refs | ({"HEAD": state.commit} if state.commit in state.tips else {})
        for name, id in named.items():
            commit = _peeled(store, stored, id)
            if commit not in covered and not _is_kept(real, commit) and not _has_landed(repo, trace, commit):
                yield name.split("/", 2)[-1] + where
        yield from (f"the stash {text}{where}" for id, text in state.stashes if not _is_kept(real, id))


def _only_staged(repo: Repo, trace: Trace) -> Iterator[bytes]:
    """The files of which only the trace's index has a version."""
    store = repo.store
    head = store.traces.head(store.traces.get(trace.n))
    for path, stored in trace_state.load(store, head.attached).items():
        real = _real(repo, trace, path)
        staged = list(stored_objects(store, stored.tree, STAGED))
        large = {each.path for each in staged if each.kind == LFS}
        for each in staged:
            file = store.trees.find(head.tree, join(os.fsencode(path), each.path))
            is_pointer = each.kind != LFS and each.path in large
            if not (is_pointer or _is_held(store, each.entry, file) or _is_in_history(real, each)):
                yield each.path


def _is_held(store: Store, staged: Entry, file: Entry | None) -> bool:
    """Whether the trace's file is this staged one, apart from line endings."""
    if not file or file.is_folder or file.id == staged.id:
        return bool(file and not file.is_folder)
    is_near = staged.size < file.size <= min(2 * staged.size, _LARGEST_TEXT)
    return is_near and store.files.read(file).replace(b"\r\n", b"\n") == store.files.read(staged)


def _is_in_history(real: Worktree, staged: StoredObject) -> bool:
    """Whether the real index or a real commit has it. The user may have staged it before the trace began."""
    if staged.kind == LFS or real.git_dir is None or not objects.exists(real, staged.id):
        return False
    path = b":(literal)" + staged.path
    if staged.id.encode() in real.git("ls-files", "--stage", "--", path):
        return True
    return bool(real.git("log", "--all", "-1", "--format=%H", f"--find-object={staged.id}", "--", path))


def _links(store: Store, stored: Stored, kind: str, field: bytes) -> dict[str, list[str]]:
    """The ids in one field of each stored commit or tag."""
    found = (each for each in stored_objects(store, stored.tree, OBJECTS) if each.kind == kind)
    return {each.id: objects.header_ids(store.files.read(each.entry), field) for each in found}


def _ancestry(store: Store, stored: Stored, commit: str) -> set[str]:
    parents, found, waiting = _links(store, stored, "commit", b"parent"), set(), [commit]
    while waiting:
        if (each := waiting.pop()) not in found:
            found.add(each)
            waiting += parents.get(each, ())
    return found


def _peeled(store: Store, stored: Stored, id: str) -> str:
    return next(iter(_links(store, stored, "tag", b"object").get(id, ())), id)


def _is_kept(real: Worktree, commit: str) -> bool:
    """Whether a ref of the real repository reaches it, so that `git gc` leaves it."""
    if real.git_dir is None or not real.commit(commit):
        return False
    return not real.git("rev-list", "-1", commit, "--not", "--all")


def _has_landed(repo: Repo, trace: Trace, commit: str) -> bool:
    """By squash or rebase: whether the main branch has the files of the checkpoint that the commit cut."""
    store = repo.store
    for checkpoint in git_folders.commit_checkpoints(store, trace):
        if git_folders.commit_made(store, checkpoint) == commit:
            base = store.checkpoints.get(checkpoint.base)
            since = [store.checkpoints.origin(base).commit]
            return bool(
                find_landing(store, repo.worktree_of(trace), base.tree, checkpoint.tree, since, least=ALL)
            )
    return False
