"""Verify the store, and heal it."""

from __future__ import annotations

import os
from typing import NamedTuple, TypedDict

from overtrace.ops.core.repo import Repo
from overtrace.ops.run.residents import without_spare
from overtrace.overlayfs.layer.verify import layer_roots
from overtrace.store.content.trees import Entry
from overtrace.store.errors import Damaged
from overtrace.store.gc.references import checkpoint_roots, table_roots
from overtrace.store.gc.verify import Verifier, row_problems, sqlite_problems
from overtrace.store.store import Store
from overtrace.worktree.git.repository import Worktree

from .databases import check_databases

_NAMED_CHECKPOINTS = 5


class CheckData(TypedDict):
    traces: int
    checkpoints: int
    objects: int
    # The objects that `repair` restored, or removed because nothing needs them.
    repaired: int
    # Where `repair` has put the databases of stories, remotes and runs that it had to replace.
    set_aside: list[str]


class _Findings(NamedTuple):
    objects: int
    problems: list[str]
    damaged: set[bytes]
    # The checkpoints that cannot be restored whole, and the files and folders that they have lost.
    checkpoints: list[int]
    losses: set[tuple[bytes, Entry]]
    is_needed: bool


def check(repo: Repo, repair: bool = False) -> CheckData:
    """Verify each database, rehash every object and follow every reference. Raises `Damaged`.

    `repair` first takes what is damaged from the worktree or from git, wherever they still have it.
    """
    store = repo.store
    repaired = 0
    with without_spare(repo.home), store.lock("prune", shared=not repair):
        if repair and sqlite_problems(store):
            store.db.reindex()
        if problems := sqlite_problems(store):
            hint = f"copy {store.folder} somewhere safe, then run `overtrace check --repair`"
            hint = f"restore {store.db.path} from a backup" if repair else hint
            raise Damaged("the store's database is damaged", hint, lines=problems, problems=problems)
        found = _inspect(store)
        # A healed folder can bring more damage to light.
        while repair and found.damaged and (healed := _heal(store, found)):
            repaired += healed
            found = _inspect(store)
        if found.problems:
            raise _report(store, found, repair, repaired)
        moved = check_databases(repo, repair)
    traces, checkpoints = store.counts()
    return {
        "traces": traces,
        "checkpoints": checkpoints,
        "objects": found.objects,
        "repaired": repaired,
        "set_aside": list(map(str, moved)),
    }


def _inspect(store: Store) -> _Findings:
    verifier = Verifier(store)
    affected: dict[int, None] = {}
    losses: set[tuple[bytes, Entry]] = set()
    seen: set[bytes] = set()
    for n, root in checkpoint_roots(store):
        if not verifier.is_sound(root):
            affected[n] = None
            losses.update(verifier.losses(root.id, seen))
    unsound = [root for root in table_roots(store) if not verifier.is_sound(root)]
    layers = {trace for trace, root in layer_roots(store) if not verifier.is_sound(root)}
    faults = {*store.layers.faults(), *((trace, "lies on damaged objects") for trace in layers)}
    names = {trace.n: trace.name for trace in store.traces.all()}
    problems = [f"the layer of {names.get(trace, trace)} {fault}" for trace, fault in sorted(faults)]
    problems += [*row_problems(store), *verifier.damaged.values()]
    return _Findings(
        verifier.objects,
        problems,
        set(verifier.damaged),
        list(affected),
        losses,
        bool(affected or unsound or layers),
    )


def _heal(store: Store, found: _Findings) -> int:
    from overtrace.worktree.repair import heal_from_git, heal_from_worktree

    if not found.is_needed:
        # Left in place, they would stand in for the same bytes when those are next written.
        store.objects.remove(found.damaged)
        return len(found.damaged)
    wanted = set(found.damaged)
    worktrees = [Worktree.at(root) for root in store.worktrees.roots().values() if root.is_dir()]
    for worktree in worktrees:
        wanted -= heal_from_worktree(store, worktree, wanted)
    if wanted and worktrees:
        wanted -= heal_from_git(store, worktrees[0], found.losses, wanted)
    # The next scan rebuilds this cache, so nothing that only it needs is a loss.
    was_cached = store.worktrees.forget_scans()
    return len(found.damaged - wanted) or (_heal(store, _inspect(store)) if was_cached else 0)


def _report(store: Store, found: _Findings, tried: bool, repaired: int) -> Damaged:
    affected = list(map(store.checkpoints.get, found.checkpoints))
    paths = sorted({os.fsdecode(path) or "." for path, _ in found.losses})
    lines = []
    for trace in store.traces.all():
        if ids := [checkpoint.short_id for checkpoint in affected if checkpoint.trace == trace.n]:
            more = f" and {len(ids) - _NAMED_CHECKPOINTS:,} more" if len(ids) > _NAMED_CHECKPOINTS else ""
            lines.append(f"affected in {trace.name}: {', '.join(ids[:_NAMED_CHECKPOINTS])}{more}")
    return Damaged(
        "the store is damaged" + (f"; {repaired:,} objects were repaired" if repaired else ""),
        "neither the worktree nor git has these bytes; put a copy anywhere in the worktree and repair again, "
        "or drop the files with `overtrace redact`"
        if tried
        else "run `overtrace check --repair`",
        lines=[*lines, *(f"cannot read {path}" for path in paths), *found.problems],
        problems=found.problems,
        checkpoints=[checkpoint.id for checkpoint in affected],
        paths=paths,
    )
