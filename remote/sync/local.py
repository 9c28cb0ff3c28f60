"""What sync needs from the machine that it runs on."""

from __future__ import annotations

from typing import Protocol

from overtrace.store.checkpoints import Checkpoint
from overtrace.store.traces import Trace
from overtrace.worktree.git.repository import Worktree


class Clone(Protocol):
    """The checkout and the mounts around a store. The server's cache has none."""

    worktree: Worktree
    # Whether a trace may change while it is mounted. In the background it may not: someone is at work there.
    moves_mounts: bool

    def scan(self) -> None:
        """Store the worktree's files, so that they need not be downloaded."""

    def flush(self, trace: Trace) -> None:
        """Put a layer's writes so far into a checkpoint."""

    def move(self, head: Checkpoint, tree: bytes) -> Checkpoint:
        """Have a layer show another tree, as one checkpoint after `head`."""
