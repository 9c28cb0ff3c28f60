"""The sidecar: one process for each store, which writes stories while nobody waits.

It sleeps until a job arrives, a git ref moves, or a process that it attends ends. With nobody left to attend
and nothing to do, it ends. Writes in a mount never wake it.
"""

from __future__ import annotations

import json
import os
import selectors
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from overtrace.ops.core.repo import Repo
from overtrace.ops.stories import queue
from overtrace.store.errors import NotFound, OvertraceError
from overtrace.store.sqlite.database import Busy
from overtrace.system import linux, log, process
from overtrace.system.log import ignoring
from overtrace.worktree.watch.events import FileEvents
from overtrace.worktree.watch.source import open_file_events

# Lets git finish a burst of ref updates, and an agent its transcript, which lags behind its hooks.
_PAUSE_SECONDS = 0.3
# Without pidfds, which only Linux has, nothing tells of another process's end.
_POLL_SECONDS = 10.0
_RUNNING = "running"

Job = dict[str, Any]


class Sidecar:
    def __init__(self, repo: Repo, events: FileEvents, selector: selectors.BaseSelector) -> None:
        self.repo = repo
        self.events = events
        self.selector = selector
        self.folder = queue.jobs_folder(repo.store)
        # The `attend` job of each process that is still running, by its file.
        self.attended: dict[Path, Job] = {}
        self.has_git_moved = False

    def run(self) -> None:
        self.selector.register(self.events, selectors.EVENT_READ, self._listen)
        while self.folder.is_dir():
            self._watch_folders()
            while jobs := self._jobs():
                self._take(jobs[0])
            if self.has_git_moved:
                self.has_git_moved = False
                _attempt(partial(_work, {"job": "sweep", "root": self.repo.worktree.root}))
            elif not self.attended:
                return
            else:
                self._sleep()

    def _jobs(self) -> list[Path]:
        """Oldest first, but a model's turn comes last, since it may take minutes."""
        waiting = set(self.folder.glob("[!.]*")) - self.attended.keys()
        return sorted(
            waiting, key=lambda file: (file.name != _RUNNING, "model" in file.name, file.stat().st_mtime)
        )

    def _take(self, file: Path) -> None:
        if file.name.startswith("attend"):
            # Its file stays, so that a sidecar that follows a killed one attends the process too.
            self.attended[file] = {}
            _attempt(partial(self._attend, file))
            self.has_git_moved = True  # it may have, while no sidecar was listening
            return
        time.sleep(max(0.0, min(_PAUSE_SECONDS, file.stat().st_mtime + _PAUSE_SECONDS - time.time())))
        # Moved aside first, since the same job may be queued again while this one runs.
        taken = file.replace(file.with_name(_RUNNING))
        job = taken.read_bytes()
        if taken == file:  # it may be what killed the last sidecar, so this is its last try
            taken.unlink()
        _attempt(lambda: _work(json.loads(job)))
        taken.unlink(missing_ok=True)

    def _attend(self, file: Path) -> None:
        try:
            job = self.attended[file] = json.loads(file.read_bytes())
            if sys.platform == "linux":
                if process.start_time(job["pid"]) != job.get("started"):  # another process has its number now
                    raise ProcessLookupError
                pidfd = linux.pidfd_open(job["pid"])
                self.selector.register(pidfd, selectors.EVENT_READ, partial(self._leave, file, pidfd))
        except (OSError, ValueError):
            self._leave(file)

    def _leave(self, file: Path, pidfd: int | None = None) -> None:
        if pidfd is not None:
            self.selector.unregister(pidfd)
            os.close(pidfd)
        job = self.attended.pop(file)
        file.unlink(missing_ok=True)
        if job.get("trace"):
            _attempt(partial(_work, {"job": "draft", "root": job["root"], "trace": job["trace"]}))
        self.has_git_moved = True

    def _sleep(self) -> None:
        for key, _ in self.selector.select(None if sys.platform == "linux" else _POLL_SECONDS):
            key.data()
        if sys.platform != "linux":
            for file in [file for file, job in self.attended.items() if not _is_watched(job["root"])]:
                self._leave(file)
        if self.has_git_moved and self.attended:
            time.sleep(_PAUSE_SECONDS)
            self.events.read()

    def _listen(self) -> None:
        names = (b"/refs/", b"/reftable/", b"/packed-refs")
        self.has_git_moved |= any(
            not path or any(name in path for name in names) for path, _ in self.events.read()
        )

    def _watch_folders(self) -> None:
        self.events.add(bytes(self.folder))
        if git := self.repo.worktree.common_dir:
            for folder in (
                git,
                git / "reftable",
                git / "refs",
                git / "refs/heads",
                git / "refs/remotes",
                *git.glob("refs/remotes/*/"),
            ):
                self.events.add(bytes(folder))


def _work(job: Job) -> None:
    from . import story_jobs

    with suppress(NotFound), Repo(job.pop("root")) as repo:  # the trace or the worktree has gone
        getattr(story_jobs, job.pop("job"))(repo, **job)


def _is_watched(root: str) -> bool:
    from overtrace.ops.watch.service import watcher

    with ignoring(OvertraceError), Repo(root) as repo:
        return watcher(repo).running() is not None
    return False


def _attempt(action: Callable[[], None]) -> None:
    """One bad job must not end the others."""
    try:
        action()
    except Exception as error:
        log.failure("a job failed", error)


def main() -> None:
    with suppress(Busy, NotFound), Repo(sys.argv[1]) as repo:
        sidecar = queue.sidecar(repo.store)
        log.to_file(sidecar.log_file)
        folder = queue.jobs_folder(repo.store)
        roots = [folder, *filter(None, [repo.worktree.common_dir])]
        # A job that came just as the lock was given up found a sidecar running, and started none.
        while any(folder.glob("[!.]*")):
            with ExitStack() as stack:
                stack.enter_context(sidecar.claim())
                events = stack.enter_context(closing(open_file_events(roots)))
                Sidecar(repo, events, stack.enter_context(selectors.DefaultSelector())).run()


if __name__ == "__main__":
    process.run_as_daemon(main)
