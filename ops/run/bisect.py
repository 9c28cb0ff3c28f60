"""Find the checkpoint that broke a command."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Literal, TypedDict, Unpack

from overtrace.ops.core import live
from overtrace.ops.core.describe import CheckpointData, describe
from overtrace.ops.core.repo import Repo
from overtrace.ops.core.revisions import resolve
from overtrace.overlayfs.network.policy import Report
from overtrace.overlayfs.network.summary import summary
from overtrace.store.checkpoints import Checkpoint
from overtrace.store.errors import NotFound, OvertraceError, Usage
from overtrace.store.queries import lookup
from overtrace.store.traces import Trace

from .confinement import Confinement
from .options import check_command, jobs_for
from .throwaway import remove_abandoned, throwaway

if TYPE_CHECKING:
    from .job import Jobs

# As for `git bisect run`.
_SKIP = 125

Result = Literal["pass", "fail", "skip"]


class ProbeData(TypedDict):
    id: str
    result: Result
    exit_status: int


class BisectData(CheckpointData, Report):
    # The last checkpoint before it that passes, and those between the two that could not be tested.
    good: str
    skipped: list[str]
    # The end of what the command printed there. The fields of the `Report` are of that try too.
    output: str
    probes: list[ProbeData]


def bisect(
    repo: Repo,
    command: Sequence[str],
    trace: str | None = None,
    *,
    good: str | None = None,
    bad: str | None = None,
    on_probe: Callable[[ProbeData], None] = lambda _: None,
    **choices: Unpack[Confinement],
) -> BisectData:
    """The checkpoint at which a command starts to fail. The trace itself is left as it is."""
    check_command("bisect", command)
    jobs, store = jobs_for(repo, command, choices), repo.store
    found = live.flush(repo, repo.trace(trace))

    def named(revision: str) -> Checkpoint:
        return resolve(repo, found.name + revision if revision[0] in "~@" else revision)

    last = named(bad) if bad else store.traces.head(found)
    starts = [named(good) if good else store.traces.first(found)]
    if any(end.trace != found.n for end in (starts[0], last)) or (starts[0].step or 0) > (last.step or 0):
        raise Usage(f"--good must come before --bad, and both in {found.name}", "see `overtrace log`")
    if not good:
        # A test that the trace itself added fails at its start.
        green = store.checkpoints.line(found.n, {"tests": "pass"})
        starts += islice((each for each in green if (each.step or 0) < (last.step or 0)), 1)

    remove_abandoned(repo)
    tries = _Tries(jobs, on_probe)
    if (result := tries.result(last)) != "fail":
        verb = "passes" if result == "pass" else "skips"
        raise NotFound(f"the command {verb} at {last.short_id}", "name a failing state with --bad REV")
    first = next((start for start in starts if tries.result(start) == "pass"), None)
    if first is None:
        raise OvertraceError(
            f"the command does not pass at {starts[0].short_id} either",
            "correct it, or name a passing state with --good REV",
            lines=[*tries.output(starts[0]).splitlines()[-10:], *summary(tries.report(starts[0]), True)],
        )
    line = [first, *lookup.between(store, found.n, first.step or 0, last.step), last]
    low, high = narrow(len(line), lambda place: tries.result(line[place]))
    return {
        **describe(store, line[high], found.name),
        **tries.report(line[high]),
        "good": line[low].id,
        "skipped": [each.id for each in line[low + 1 : high]],
        "output": tries.output(line[high]),
        "probes": tries.probes,
    }


def narrow(length: int, result: Callable[[int], Result]) -> tuple[int, int]:
    """The places of a pass and a failure with nothing between them that can be tested."""
    places = list(range(length))
    while len(places) > 2:
        middle = len(places) // 2
        match result(places[middle]):
            case "pass":
                del places[:middle]
            case "fail":
                del places[middle + 1 :]
            case "skip":
                del places[middle]
    return places[0], places[1]


class _Tries:
    """Runs the command once for each state of the files and of git, in a new fork each time."""

    def __init__(self, jobs: Jobs, on_probe: Callable[[ProbeData], None]) -> None:
        self.probes: list[ProbeData] = []
        self._jobs, self._on_probe = jobs, on_probe
        self._known: dict[tuple[bytes, bytes | None], tuple[Result, str, Report]] = {}

    def output(self, checkpoint: Checkpoint) -> str:
        return self._known[checkpoint.tree, checkpoint.attached][1]

    def report(self, checkpoint: Checkpoint) -> Report:
        return self._known[checkpoint.tree, checkpoint.attached][2]

    def result(self, checkpoint: Checkpoint) -> Result:
        if (checkpoint.tree, checkpoint.attached) not in self._known:
            with throwaway(self._jobs.repo, checkpoint) as name, self._jobs.ready(name) as job:
                _drop_bytecode(self._jobs.repo, job.trace)
                outcome = job.launch(capture=True)
            status = outcome.status
            result: Result = "pass" if status == 0 else "skip" if status == _SKIP else "fail"
            self._known[checkpoint.tree, checkpoint.attached] = (
                result,
                outcome.output.decode(errors="replace"),
                outcome.report,
            )
            self.probes.append({"id": checkpoint.id, "result": result, "exit_status": status})
            self._on_probe(self.probes[-1])
        return self._known[checkpoint.tree, checkpoint.attached][0]


def _drop_bytecode(repo: Repo, fork: Trace) -> None:
    """Python takes a cached module for current if its source has the same size and the same whole second."""
    written = (each.path for each in live.uncaptured(repo, fork))
    live.drop_uncaptured(repo, fork, [path for path in written if b"__pycache__" in path.split(b"/")])
