"""What is secret to a caller, whose words are about to be stored."""

from __future__ import annotations

import os

from overtrace.store.traces import Trace
from overtrace.worktree.secrets.patterns import is_secret_path
from overtrace.worktree.secrets.scrubber import Scrubber

from .repo import Repo


def scrubber_for(repo: Repo) -> Scrubber:
    scrubber = Scrubber.for_worktree(repo.worktree, repo.environ, repo.store.folder)
    if (repo.is_mount or repo.confined_to) and (name := repo.current_name()):
        scrubber.learn_files(private_files(repo, repo.find_trace(name)))
    return scrubber


def private_files(repo: Repo, trace: Trace | None) -> list[bytes]:
    """The secret-named files that a mounted trace has made for itself. No checkpoint holds them."""
    from . import live

    mount = live.mount_path(repo, trace) if trace else None
    if not trace or not mount:
        return []
    named = [each.path for each in live.uncaptured(repo, trace) if is_secret_path(each.path)]
    # A sandbox could otherwise learn which words some other file holds, from what gets scrubbed.
    return [file for path in named if os.path.realpath(file := os.path.join(bytes(mount), path)) == file]
