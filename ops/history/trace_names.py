"""Quick questions about traces, which bring none of them up to date."""

from __future__ import annotations

from overtrace.ops.core.repo import Repo
from overtrace.ops.core.sandboxed import sandboxed


@sandboxed()
def trace_names(repo: Repo) -> list[str]:
    """The name of every trace, open or not."""
    return [trace.name for trace in repo.reachable_traces()]


@sandboxed("trace")
def trace_kind(repo: Repo, trace: str | None = None) -> str:
    """A private view is an "overlay". Every other kind is the history of a real folder."""
    return repo.trace(trace).kind
