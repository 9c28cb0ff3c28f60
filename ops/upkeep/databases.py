"""Verify the databases beside the store's own: stories and memory, each remote's mirror, and runs."""

from __future__ import annotations

from pathlib import Path

from overtrace.ops.core.repo import Repo
from overtrace.store.errors import Damaged
from overtrace.store.gc.verify import file_problems
from overtrace.store.sqlite.database_files import databases_in, set_aside
from overtrace.story.db.database import FILE as STORIES


def check_databases(repo: Repo, repair: bool) -> list[Path]:
    """Raises `Damaged`. With `repair` it replaces the damaged ones, and returns where they are kept."""
    folder = repo.store.folder
    mirrors = [file for remote in sorted(folder.glob("remotes/*/")) for file in databases_in(remote)]
    files = [*databases_in(folder), *mirrors, *databases_in(repo.home)]
    damaged = {file: found for file in files if file != repo.store.db.path and (found := _problems(file))}
    if damaged and not repair:
        problems = [problem for found in damaged.values() for problem in found]
        raise Damaged(
            f"{', '.join(file.name for file in damaged)} is damaged; checkpoints are sound",
            "`overtrace check --repair` keeps a copy, rescues what can be read, and syncs the rest again",
            lines=problems,
            problems=problems,
        )
    return _replace(repo, list(damaged), mirrors) if damaged else []


def _problems(file: Path) -> list[str]:
    from overtrace.story.db.verify import record_problems

    try:
        return file_problems(file) or (record_problems(file) if file.name == STORIES else [])
    except Damaged as error:
        return [error.message]


def _replace(repo: Repo, damaged: list[Path], mirrors: list[Path]) -> list[Path]:
    from overtrace.ops.core.open_store import background_sync
    from overtrace.remote.remotes import Remotes
    from overtrace.story.db.verify import rescue
    from overtrace.system.disk import remove_folder

    folder = repo.store.folder
    if mirrors:
        background_sync(folder).stop()
    with Remotes(folder, repo.environ).lock():
        moved = {file: set_aside(file) for file in damaged}
        if stories := moved.get(folder / STORIES):
            # A mirror says which records have been received, and would keep the lost ones from coming again.
            for mirror in set(mirrors).difference(damaged):
                remove_folder(set_aside(mirror).parent)
            rescue(stories, folder)
    return [file for file in moved.values() if file.exists()]
