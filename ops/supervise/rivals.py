"""Which traces are attempts at the same task."""

from __future__ import annotations

from collections.abc import Sequence

from overtrace.ops.core.repo import Repo
from overtrace.store.runs import Runs
from overtrace.store.traces import OPEN, Trace


def rivals_of(repo: Repo, trace: Trace) -> list[Trace]:
    """The other open traces of the `run --attempts` that made this one."""
    return [each for each in _attempts_with(repo, trace) if each.n != trace.n and each.state == OPEN]


def named_traces(repo: Repo, names: Sequence[str]) -> list[Trace]:
    """The name that was given to `run --attempts` stands for its attempts, unless a trace has it."""
    found: dict[int, Trace] = {}
    for name in [names] if isinstance(names, str) else names:
        first = None if repo.find_trace(name) else repo.find_trace(f"{name}-1"[:80])
        found |= {each.n: each for each in (first and _attempts_with(repo, first)) or [repo.trace(name)]}
    return list(found.values())


def _attempts_with(repo: Repo, trace: Trace) -> list[Trace]:
    store = repo.store.folder.name
    with Runs(repo.home) as runs:
        batch = next((run.batch for run in runs.of_trace(store, trace.n) if run.batch), None)
        numbers = {run.trace for run in runs.of_batch(store, batch)} if batch else ()
    return [each for each in repo.store.traces.all() if each.n in numbers]
