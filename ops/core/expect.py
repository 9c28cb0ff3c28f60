"""Refuse an action if what the user chose is no longer what they were looking at."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from overtrace.store.checkpoints import Checkpoint
from overtrace.store.diff.trees import changes
from overtrace.store.errors import Refused, Usage
from overtrace.store.store import Store
from overtrace.store.traces import Trace

from .repo import Repo
from .revisions import resolve
from .transitions import decoded, is_in_worktree


class Stale(Refused):
    """The chosen content has changed since the caller saw it."""


def expected(repo: Repo, trace: Trace, revision: str | None) -> Checkpoint | None:
    if revision is None:
        return None
    seen = resolve(repo, revision)
    owner = repo.store.traces.get(seen.trace)
    if owner.n != trace.n and not all(is_in_worktree(repo.store, each) for each in (owner, trace)):
        raise Usage(
            f"{seen.short_id} is not a checkpoint of {trace.name}", f"`overtrace log {trace.name}` lists them"
        )
    return seen


def require_same_files(store: Store, seen: Checkpoint | None, tree: bytes, paths: Sequence[bytes]) -> None:
    """With no paths, the whole tree must be as it was."""
    if seen:
        _refuse(seen, (each.path for each in changes(store.trees, seen.tree, tree, paths) if each.is_leaf))


def require_same_change(
    store: Store,
    seen: Checkpoint | None,
    now: tuple[bytes, bytes],
    taken: bytes,
    paths: Sequence[bytes] | None,
) -> None:
    """`now` is the base and the head, and `taken` the base with the chosen change.

    `paths` is None for hunks, whose ids already name their content.
    """
    if seen is None or paths is None:
        return
    base, head = now
    require_same_files(store, seen, head, paths)
    # The base moves too: an undo makes changes pending again, and a rename has an end that was not named.
    shown = set(changes(store.trees, store.checkpoints.get(seen.base).tree, seen.tree))
    _refuse(
        seen, (each.path for each in changes(store.trees, base, taken) if each.is_leaf and each not in shown)
    )


def _refuse(seen: Checkpoint, paths: Iterable[bytes]) -> None:
    if changed := decoded(paths):
        raise Stale(
            f"these paths have changed since {seen.short_id}, so nothing was done",
            "look at the change again, and repeat the action",
            paths=changed,
        )
