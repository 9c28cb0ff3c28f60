"""Mask the worktrees and mounts that appear while a sandbox runs."""

from __future__ import annotations

import os
import select
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from overtrace.store.errors import OvertraceError
from overtrace.system import log
from overtrace.worktree.watch.inotify import Inotify

from .plan import Plan
from .view import resolved

# How often to look unprompted, in milliseconds, where the kernel has no inotify instance left.
_POLL = 100


@contextmanager
def masking(
    plan: Plan, git_dir: Path | None, masked: Callable[[], Sequence[Path]]
) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with the id of a process in the sandbox."""
    ended, ending = os.pipe()

    def start(pid: int) -> None:
        arguments = (plan, git_dir, masked, pid, os.dup(ended))
        threading.Thread(target=_follow, args=arguments, daemon=True).start()

    try:
        yield start
    finally:
        os.close(ended)
        os.close(ending)


def _follow(
    plan: Plan, git_dir: Path | None, masked: Callable[[], Sequence[Path]], pid: int, ended: int
) -> None:
    with ExitStack() as stack:
        stack.callback(os.close, ended)
        waiting = select.poll()
        waiting.register(ended, select.POLLIN)
        waiting.register(stack.enter_context(open("/proc/self/mountinfo", "rb")), select.POLLPRI)
        try:
            watch = stack.enter_context(closing(Inotify()))
            waiting.register(watch, select.POLLIN)
        except OvertraceError as error:
            log.debug("polling for new worktrees: %s", error)
            watch = None
        done = set(plan.view.forbidden)
        while True:
            try:
                if watch and git_dir:
                    watch.read()
                    for folder in (git_dir, git_dir / "worktrees", *git_dir.glob("worktrees/*")):
                        watch.add(bytes(folder))
                present = {path for path in map(Path, masked()) if path.name}
                new = {resolved(path.parent) / path.name for path in present - done}
                if places := [at for path in new for at in plan.view.showings(path)]:
                    _mask(pid, places)
                # A folder that is removed takes its mask along, and may come back.
                done = present
            except (OSError, OvertraceError) as error:  # git is halfway; another event follows
                log.debug("cannot list the worktrees: %s", error)
            if any(file == ended for file, _ in waiting.poll(None if watch else _POLL)):
                return


def _mask(pid: int, places: Sequence[Path]) -> None:
    script = Path(__file__).with_name("mount_masks.py")
    command = [sys.executable, "-I", "-S", script, str(pid), *places]
    done = subprocess.run(list(map(str, command)), stdin=subprocess.DEVNULL, capture_output=True, cwd="/")
    if done.returncode:
        log.debug("cannot mask %s: %s", places, done.stderr)
