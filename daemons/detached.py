"""A detached run: `run`, on the terminal of a tmux server. `daemons.run` or its worker does it."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

from overtrace.ops.core.repo import Repo
from overtrace.ops.run.run import RunData, RunOptions, StartData, run_recorded, why_not_accepted
from overtrace.ops.supervise.detach import Order
from overtrace.ops.supervise.output import OutputSaver
from overtrace.ops.supervise.recording import Recording
from overtrace.ops.supervise.tmux import Server
from overtrace.overlayfs.network.summary import summary
from overtrace.store.errors import OvertraceError
from overtrace.store.wording import escape
from overtrace.system import ipc
from overtrace.system.log import ignoring

# These describe the caller's terminal, which is not the run's.
_OF_THE_CALLER = ("COLUMNS", "LINES", "STY", "TERM_PROGRAM", "TERM_PROGRAM_VERSION", "TMUX", "TMUX_PANE")


class _Starter:
    """The command that started us, which waits for one report."""

    def __init__(self, id: str) -> None:
        self.address = Path(f"{id}.start").absolute()
        self._is_waiting = True

    def report(self, name: str, fields: StartData | dict[str, object]) -> None:
        if self._is_waiting:
            self._is_waiting = False
            with suppress(ipc.NotListening, ipc.NoReply):  # it was interrupted; the run goes on
                ipc.call(self.address, name, fields)

    def fail(self, error: Exception) -> None:
        if not isinstance(error, OvertraceError):
            error = OvertraceError(f"the run failed: {error!r}", "see `overtrace doctor`")
        self.report("failed", error.to_json())
        with ignoring(OSError):  # the terminal has gone
            print(f"error: {escape(error.message)}\nhint: {escape(error.hint)}", file=sys.stderr)


def work() -> None:
    id = sys.argv[1]
    starter = _Starter(id)
    try:
        _run(id, ipc.call(starter.address, "order", {}), starter)
    except Exception as error:
        starter.fail(error)
    finally:
        starter.address.with_name(id).unlink(missing_ok=True)  # tmux leaves its socket behind


def _run(id: str, order: Order, starter: _Starter) -> None:
    environ = {name: value for name, value in order["environ"].items() if name not in _OF_THE_CALLER}
    environ["TERM"] = os.environ["TERM"]
    os.environ.clear()
    os.environ.update(environ)
    with Repo(order["folder"]) as repo:
        server = Server(repo.home, id, environ)
        output = OutputSaver(repo, server)
        recording = Recording(
            repo, order["command"], id=id, output=output, batch=order["batch"], parent=order["parent"]
        )
        with recording:
            try:
                data = run_recorded(
                    recording, order["trace"], order["options"], (1, 2), partial(starter.report, "started")
                )
            except Exception as error:  # said here, so that it is part of the output
                recording.exit_status = error.exit_status if isinstance(error, OvertraceError) else 1
                starter.fail(error)
            else:
                _say(_closing_lines(data, order["options"]))


def _closing_lines(data: RunData, options: RunOptions) -> list[str]:
    """What the command's own output leaves unsaid."""
    lines = summary(data, has_failed=bool(data["exit_status"]) or data["tests"] == "fail")
    if options.get("test") and data["tests"]:
        lines.append(f"{data['trace']}: tests={data['tests']}")
    if options.get("accept"):
        lines.append("Accepted into the worktree." if data["accepted"] else why_not_accepted(data))
    return lines


def _say(lines: list[str]) -> None:
    with ignoring(OSError):  # the terminal has gone
        for line in lines:
            print(escape(line), file=sys.stderr)
