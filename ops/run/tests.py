"""Run tests, and label the state that they ran on."""

from __future__ import annotations

import os
import signal
import subprocess
from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Unpack

from overtrace.agents.runner_inputs import possible_inputs
from overtrace.agents.runner_output import Tally, junit_counts, reports, result_annotations
from overtrace.overlayfs.network.policy import Report, empty_report
from overtrace.store.diff.trees import changed_files
from overtrace.store.errors import Usage
from overtrace.store.runs import TEST
from overtrace.store.traces import OVERLAY, WORKTREE, Trace

from .confinement import Confinement, network_limits
from .options import check_command, jobs_for
from .tee import relayed

if TYPE_CHECKING:
    from overtrace.ops.core.repo import Repo
    from overtrace.ops.supervise.recording import Recording
    from overtrace.overlayfs.sandbox import Outcome
    from overtrace.store.checkpoints import Checkpoint

    from .job import Job

Streams = tuple[int, int]
# Enough to hold a runner's summary.
_KEPT_OUTPUT = 100_000


class TestData(Report):
    trace: str
    # The checkpoint that the command started from.
    id: str
    exit_status: int
    # Empty if the command did not start or was interrupted, or if it is unknown whether this state passed.
    annotations: dict[str, str]
    # The files that changed during the run, if a pass was not credited because of them.
    changed_during_run: list[str]


class Result(NamedTuple):
    status: int
    annotations: dict[str, str]
    changed: Sequence[str] = ()

    def unless_changed(self, changed: Iterable[str], touched: Iterable[str]) -> Result:
        """Tests may have passed on an edit that was made while they ran, and not on the state at their start.

        `changed` differ between the start and the end. `touched` were written, and perhaps put back.
        """
        inputs = possible_inputs(changed, touched, self.annotations.get("tests.command", ""))
        return Result(self.status, {}, inputs) if inputs and self.annotations.get("tests") == "pass" else self

    def to_data(self, trace: str, id: str) -> TestData:
        kept = {key: value for key, value in self.annotations.items() if value}
        return {
            "trace": trace,
            "id": id,
            "exit_status": self.status,
            "annotations": kept,
            "changed_during_run": list(self.changed),
            **empty_report(),
        }


class Tested(NamedTuple):
    outcome: Outcome
    data: TestData


def test(
    repo: Repo,
    command: Sequence[str],
    trace: str | None = None,
    *,
    junit: Sequence[str] = (),
    streams: Streams = (1, 2),
    **choices: Unpack[Confinement],
) -> TestData:
    """Run a command in a trace's sandbox, or in the worktree if that is meant or no trace is open.

    `junit` names reports that it writes, and `streams` are the open files that take its output.
    """
    # Here, since a sandbox imports this module for `run_here` alone.
    from overtrace.ops.core import live
    from overtrace.ops.core.revisions import resolve

    check_command("test", command)
    name = trace or repo.current_name()
    if name is None and not repo.store.traces.open_overlays():
        name = WORKTREE
    found = repo.trace(name)
    if found.kind == OVERLAY:
        from overtrace.overlayfs.mount import fusermount

        fusermount.check()  # what comes next loads only on Linux
        from overtrace.ops.supervise.recording import Recording

        with (
            Recording(repo, command, TEST) as recording,
            jobs_for(recording.repo, command, choices).ready(found.name) as job,
        ):
            recording.begin(job.trace)
            outcome, data = label_job(recording, job, command, junit, streams)
            recording.exit_status = data["exit_status"]
            recording.before_unmount()
            return {**data, **outcome.report}
    check_unconfined(choices)
    start = repo.store.traces.head(live.flush(repo, found))
    if found.kind != WORKTREE and start.tree != resolve(repo, WORKTREE).tree:
        raise Usage(
            f"the worktree no longer holds the files of {found.name}",
            f"test a copy of it: overtrace fork {found.name} NAME",
        )
    folder = repo.worktree_of(found).root / os.fsdecode(repo.path("."))
    result = run_here(command, folder, junit, streams)
    return _annotate(repo, found, start.id, result).to_data(found.name, start.id)


def label_job(
    recording: Recording, job: Job, command: str | Sequence[str], junit: Sequence[str], streams: Streams
) -> Tested:
    """Launch a job that runs tests, and label the state that it starts from."""
    start, outcomes = _head(recording.repo, job.trace), []

    def launch(to: Streams) -> int:
        outcomes.append(job.launch(streams=to, on_spawn=recording.on_spawn))
        return outcomes[0].status

    words = command.split() if isinstance(command, str) else command
    named = [job.outside(path) if path.is_absolute() else path for path in _named(words, junit)]
    result = _observe(launch, command, job.folder, named, streams)
    result = _record(recording, job, start.id, result)
    return Tested(outcomes[0], result.to_data(job.trace.name, start.id))


def label_shell_line(recording: Recording, job: Job, line: str, streams: Streams) -> Outcome:
    """A line may edit and then test, so it is read as an agent's is, and labels the state after it."""
    from overtrace.agents.test_commands import results_of

    repo, tail = recording.repo, bytearray()

    def keep(data: bytes, _: int) -> None:
        tail.extend(data)
        del tail[:-_KEPT_OUTPUT]

    start = _head(repo, job.trace)
    with relayed(streams, keep) as to:
        outcome = job.launch(streams=to, on_spawn=recording.on_spawn)
    end, root = _head(repo, job.trace), repo.worktree_of(job.trace).root
    annotations = results_of(
        *(line, outcome.status, tail.decode(errors="replace")),
        is_ours=lambda path: Path(os.path.normpath(path)).is_relative_to(root),
        has_changed_files=end.tree != start.tree,
        changed=map(os.fsdecode, changed_files(repo.store.trees, start.tree, end.tree)),
    )
    _record(recording, job, end.id, Result(outcome.status, annotations))
    return outcome


def _record(recording: Recording, job: Job, id: str, result: Result) -> Result:
    if recording.is_cut_short:
        result.annotations.clear()
    result = _annotate(recording.repo, job.trace, id, result)
    recording.tests = result.annotations.get("tests")
    recording.tested_tree = _head(recording.repo, job.trace).tree
    return result


def _annotate(repo: Repo, trace: Trace, id: str, result: Result) -> Result:
    from overtrace.ops.core.revisions import resolve
    from overtrace.ops.history.checkpoints import annotate

    if result.annotations.get("tests") == "pass":
        store, start, end = repo.store, resolve(repo, id), _head(repo, trace)
        changed = changed_files(store.trees, start.tree, end.tree)
        between = takewhile(lambda each: each.n > start.n, store.checkpoints.line(trace.n))
        touched = {path for each in between for path in store.checkpoints.paths(each)}
        touched = {path for path in touched if store.trees.find(start.tree, path)}
        result = result.unless_changed(map(os.fsdecode, changed), map(os.fsdecode, touched))
    annotate(repo, id, result.annotations)
    return result


def _head(repo: Repo, trace: Trace) -> Checkpoint:
    from overtrace.ops.core import live

    return repo.store.traces.head(live.flush(repo, trace))


def check_unconfined(choices: Confinement) -> None:
    if limits := network_limits(choices):
        raise Usage(f"{limits[0]} needs a sandbox of its own, and this test starts none", "leave it out")


def run_here(command: Sequence[str], folder: Path, junit: Sequence[str], streams: Streams) -> Result:
    """Run tests where we stand, with no new sandbox."""

    def start(to: Streams) -> int:
        try:
            process = subprocess.Popen(command, cwd=folder, stdout=to[0], stderr=to[1])
        except OSError as error:
            os.write(to[1], f"overtrace: cannot run {command[0]!r}: {error.strerror}\n".encode())
            return 127 if isinstance(error, FileNotFoundError) else 126
        interrupted = False
        while process.returncode is None:
            try:
                process.wait()
            except KeyboardInterrupt:  # the terminal sent it to the command too, which may need time to end
                interrupted = True
        status = process.returncode
        return 128 + signal.SIGINT if interrupted else status if status >= 0 else 128 - status

    return _observe(start, command, folder, _named(command, junit), streams)


def _named(command: Sequence[str], junit: Sequence[str]) -> list[Path]:
    words = (word.rpartition("=")[2] for word in command if word.lower().endswith(".xml"))
    return list(map(Path, (*words, *junit)))


def _observe(
    start: Callable[[Streams], int],
    command: str | Sequence[str],
    folder: Path,
    named: Sequence[Path],
    streams: Streams,
) -> Result:
    before, tally = reports(folder, named), Tally()
    with relayed(streams, tally.feed) as to:
        status = start(to)
    written = [file for file, changed in reports(folder, named).items() if before.get(file) != changed]
    return Result(status, result_annotations(command, status, tally, junit_counts(written)))
