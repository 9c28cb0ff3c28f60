"""Find every store on this machine, tie one to a repository, and delete one that is not wanted."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TypedDict

from overtrace.ops.core.repo import Repo
from overtrace.ops.run.residents import without_spare
from overtrace.ops.watch.control import require_worktree, watch
from overtrace.ops.watch.service import stop_watchers, watcher
from overtrace.overlayfs.mount import table
from overtrace.store.content.times import timestamp
from overtrace.store.errors import NotFound, OvertraceError, Refused, Usage
from overtrace.store.queries.usage import Summary, summarise
from overtrace.store.wording import some
from overtrace.system.disk import folder_size, remove_folder
from overtrace.system.home import data_folder
from overtrace.worktree import registry


class StoreData(TypedDict):
    id: str
    # Where its repository last was.
    path: str | None
    # Whether no repository leads to it any more: that was deleted, replaced, or moved and not used since.
    orphaned: bool
    # The names of its open traces.
    traces: list[str]
    checkpoints: int
    updated: str | None
    # Bytes.
    size: int
    folder: str
    # Why it cannot be read.
    error: str | None


class StoresData(TypedDict):
    stores: list[StoreData]


def stores(repo: Repo | None = None, environ: Mapping[str, str] = os.environ) -> StoresData:
    """Every store, the most recently used first. It needs no `Repo`, so it works from any folder."""
    home = repo.home if repo else Path(data_folder(environ))
    places = registry.places(home)
    with without_spare(home):
        found = [_describe(folder, places) for folder in _folders(home)]
        for each in found:
            each["size"] = folder_size(Path(each["folder"]))
    return {"stores": sorted(found, key=lambda each: each["updated"] or "", reverse=True)}


def adopt_store(repo: Repo, id: str) -> StoresData:
    """Make that store this repository's, and reopen `repo` on it. The one that it had stays in `stores`."""
    require_worktree(repo)
    folder = _find(repo.home, id)
    if folder != repo.store.folder:
        summarise(folder)  # a damaged one would take the place of one that works
        was_watching = watcher(repo).running()
        for each in (folder, repo.store.folder):
            stop_watchers(each)
        registry.attach(repo.home, repo.worktree, folder.name)
        repo.reopen()
        if was_watching and was_watching.mode:
            watch(repo, detach=True)
    return stores(repo)


def remove_store(id: str, force: bool = False, environ: Mapping[str, str] = os.environ) -> StoresData:
    """Delete a store for good. One that has open traces or a repository, or is damaged, needs `force`."""
    home = Path(data_folder(environ))
    folder = _find(home, id)
    found = _describe(folder, registry.places(home))
    if mounted := [str(mount.path) for mount in table.mounts() if mount.store == folder.name]:
        raise Refused(f"a trace of {folder.name} is mounted", f"run: overtrace -C {mounted[0]} unmount")
    if not force and (found["traces"] or found["error"] or not found["orphaned"]):
        why = f"has the open traces {', '.join(found['traces'])}" if found["traces"] else "cannot be read"
        why = why if found["orphaned"] else f"belongs to {found['path']}"
        raise Refused(f"the store {folder.name} {why}", "add --force to delete it for good all the same")
    stop_watchers(folder)
    with without_spare(home):
        registry.forget(home, folder.name)
        remove_folder(folder)
    return stores(environ=environ)


def earlier_stores(repo: Repo) -> list[StoreData]:
    """The stores with work in them that this repository may have had before. Their `size` is not measured."""
    ids = registry.earlier(repo.home, repo.worktree)
    if not ids:
        return []
    places = registry.places(repo.home)
    found = (_describe(folder, places) for folder in _folders(repo.home) if folder.name in ids)
    # One that another repository has taken matters only until work has begun here.
    is_new = not summarise(repo.store.folder).open_traces
    return [each for each in found if (each["checkpoints"] or each["error"]) and (each["orphaned"] or is_new)]


def describe_earlier(store: StoreData) -> str:
    held = f"the open traces {some(store['traces'])}" if store["traces"] else "history"
    advice = f"`overtrace stores --adopt {store['id']}` brings it here"
    advice += ", and --remove deletes it" if store["orphaned"] else ""
    return f"an earlier store, last used in {store['path']}, holds {held}; {advice}"


def _folders(home: Path) -> list[Path]:
    return [folder for folder in sorted(home.glob("stores/*")) if folder.is_dir()]


def _find(home: Path, id: str) -> Path:
    found = [folder for folder in _folders(home) if id and folder.name.startswith(id.lower())]
    if len(found) > 1:
        raise Usage(f"the ids of several stores start with {id}", "give more of it")
    if not found:
        raise NotFound(f"no store has the id {id}", "`overtrace stores` lists them")
    return found[0]


def _describe(folder: Path, places: Mapping[str, registry.Place]) -> StoreData:
    summary, error = Summary([], 0, None, []), None
    try:
        summary = summarise(folder)
    except OvertraceError as damage:
        error = damage.message
    place = places.get(folder.name)
    return {
        "id": folder.name,
        "path": place.path if place else next(iter(summary.roots), None),
        "orphaned": not (place and place.is_present),
        "traces": summary.open_traces,
        "checkpoints": summary.checkpoints,
        "updated": timestamp(summary.updated) if summary.updated else None,
        "size": 0,
        "folder": str(folder),
        "error": error,
    }
