"""Run tests, and label the state that they ran on."""

from __future__ import annotations

import os
import signal
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypedDict, Unpack

from overtrace.agents.runner_output import Tally, junit_counts, reports, result_annotations
from overtrace.store.errors import Usage
from overtrace.store.traces import OPEN, OVERLAY, WORKTREE

from .options import Confinement, check_command, jobs_for
from .tee import relayed

if TYPE_CHECKING:
    from overtrace.ops.core.repo import Repo

Streams = tuple[int, int]


class TestData(TypedDict):
    trace: str
    # The checkpoint that the command started from.
    id: str
    exit_status: int
    # Empty if the command did not start or was interrupted.
    annotations: dict[str, str]


class Result(NamedTuple):
    status: int
    annotations: dict[str, str]

    def to_data(self, trace: str, id: str) -> TestData:
        kept = {key: value for key, value in self.annotations.items() if value}
        return {"trace": trace, "id": id, "exit_status": self.status, "annotations": kept}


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
    from overtrace.ops.core.scrubbing import scrubber_for
    from overtrace.ops.history.checkpoints import annotate

    check_command("test", command)
    name = trace or repo.current_name()
    if name is None and not repo.store.traces.where("state = ? AND kind = ?", OPEN, OVERLAY):
        name = WORKTREE
    found = repo.trace(name)
    if found.kind == OVERLAY:
        with jobs_for(repo, command, choices).ready(found.name) as job:
            start = repo.store.traces.head(live.settle(repo, job.trace))
            named = [job.outside(path) if path.is_absolute() else path for path in _named(command, junit)]
            result = _observe(lambda to: job.launch(streams=to).status, command, job.folder, named, streams)
    else:
        check_unconfined(choices)
        start = repo.store.traces.head(live.settle(repo, found))
        if found.kind != WORKTREE and start.tree != resolve(repo, WORKTREE).tree:
            raise Usage(
                f"the worktree no longer holds the files of {found.name}",
                f"test a copy of it: overtrace fork {found.name} NAME",
            )
        folder = repo.worktree_of(found).root / os.fsdecode(repo.path("."))
        result = run_here(command, folder, junit, streams)
    if result.annotations:
        result.annotations["tests.command"] = scrubber_for(repo).clean(result.annotations["tests.command"])
    annotate(repo, start.id, result.annotations)
    return result.to_data(found.name, start.id)


def check_unconfined(choices: Confinement) -> None:
    if not choices.get("network", True):
        raise Usage("--no-net needs a sandbox of its own, and this test starts none", "leave it out")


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
    command: Sequence[str],
    folder: Path,
    named: Sequence[Path],
    streams: Streams,
) -> Result:
    before, tally = reports(folder, named), Tally()
    with relayed(streams, tally.feed) as to:
        status = start(to)
    written = [file for file, changed in reports(folder, named).items() if before.get(file) != changed]
    return Result(status, result_annotations(command, status, tally, junit_counts(written)))
