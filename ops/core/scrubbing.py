"""What is secret to a caller, whose words are about to be stored."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from overtrace.store.errors import Refused
from overtrace.store.traces import Trace

from .repo import Repo

if TYPE_CHECKING:
    from overtrace.worktree.secrets.scrubber import Scrubber

_LONGEST_COMMAND = 500
_AUTHOR_KEYS = ("agent", "session", "tool")


def scrubber_for(repo: Repo, trace: Trace | None = None) -> Scrubber:
    """It also knows the secret files that `trace` has made, or the trace that the caller stands in."""
    from overtrace.worktree.secrets.scrubber import Scrubber

    if trace is None and (repo.is_mount or repo.confined_to) and (name := repo.current_name()):
        trace = repo.find_trace(name)
    worktree = repo.worktree_of(trace) if trace else repo.worktree
    scrubber = Scrubber.for_worktree(worktree, repo.environ, repo.store.folder)
    if trace:
        scrubber.learn_trace(repo.store, trace.n)
    return scrubber


def clean_labels(
    repo: Repo, message: str, annotations: Mapping[str, str], trace: Trace | None = None
) -> tuple[str, dict[str, str]]:
    """A message and annotations as they may be stored."""
    if not message and all(_is_known_author(repo, trace, *pair) for pair in annotations.items()):
        return "", dict(annotations)
    scrubber = scrubber_for(repo, trace)
    for key in filter(annotations.get, annotations):
        _check_name(scrubber, key, "an annotation's key")
    cleaned = {
        key: scrubber.shorten(value, _LONGEST_COMMAND)
        if key == "tests.command"
        else scrubber.clean_label(value)
        for key, value in annotations.items()
    }
    return scrubber.clean_label(message), cleaned


def _is_known_author(repo: Repo, trace: Trace | None, key: str, value: str) -> bool:
    """Each MCP edit repeats these labels, and finding the worktree's secrets takes longer than the edit."""
    return key in _AUTHOR_KEYS and trace is not None and repo.store.checkpoints.has_label(trace.n, key, value)


def check_name(repo: Repo, name: str, what: str) -> None:
    """A name is how a thing is found again, so one that holds a secret is refused instead of altered."""
    _check_name(scrubber_for(repo), name, what)


def _check_name(scrubber: Scrubber, name: str, what: str) -> None:
    if scrubber.finds_credential(name):
        raise Refused(f"{what} holds what looks like a secret", "choose another")
