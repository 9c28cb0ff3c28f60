"""Revisions as they are meant from where one stands."""

from __future__ import annotations

from overtrace.store.checkpoints import Checkpoint
from overtrace.store.queries.revisions import find_revision

from . import live
from .repo import Repo


def resolve(repo: Repo, revision: str | None = None) -> Checkpoint:
    """A trace is brought up to date first. Its name may be left out, as in `~2` and `@base`."""
    return find_revision(
        repo.store, revision or "", lambda name: live.flush(repo, repo.trace(name or None)), repo.confined_to
    )
