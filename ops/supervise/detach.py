"""Start a run on a terminal of its own, and join that terminal.

The run's process is `daemons.run`, in a tmux pane. It asks its starter for an `Order`, and reports back.
"""

from __future__ import annotations

import os
import select
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import IO, TYPE_CHECKING, Any, NamedTuple, TypedDict, Unpack

from overtrace.ops.core import packages
from overtrace.ops.core.repo import Repo
from overtrace.ops.run.run import RunOptions, StartData, check_run
from overtrace.store.errors import OvertraceError, Refused, Usage, error_from_json
from overtrace.store.runs import Runs
from overtrace.system import ipc, linux, process

from . import tmux
from .output import OutputData, newest_detached, read_output
from .runs import RUN_VARIABLE, describe, live_runs, meant_trace

if TYPE_CHECKING:
    from socket import socket
    from subprocess import Popen

_LONGEST_REPORT = 64 << 20


class Order(TypedDict):
    folder: str
    environ: dict[str, str]
    command: list[str]
    trace: str | None
    options: RunOptions
    batch: str | None
    # The identity of a process that the run must not outlive.
    parent: str | None


class _Starting(NamedTuple):
    order: Order
    listener: socket
    client: Popen[bytes]


def run_detached(
    repo: Repo, command: Sequence[str], trace: str | None = None, **options: Unpack[RunOptions]
) -> StartData:
    """Like `run`, on a terminal of its own. It returns when the command has started."""
    check_run(command, options)
    return start_all(repo, [order_for(repo, command, trace, options)])[0]


def attach(repo: Repo, trace: str | None = None) -> OutputData:
    """Show a detached run on this process's terminal, until the user leaves it or it ends.

    The result's text is the run's output if it has ended, and otherwise empty.
    """
    found = meant_trace(repo, trace)
    with Runs(repo.home) as runs:
        live = [run for run in live_runs(runs, repo.store.folder.name) if run.trace == found.n]
    if live and not any(run.detached for run in live):
        raise Refused(
            f"the run in {found.name} has the terminal that started it",
            "only a run that was started with --detach can be joined",
        )
    run = newest_detached(repo, found, prefer_live=True)
    if not run.ended:
        if not os.isatty(0):
            raise Usage(
                "attach needs a terminal", f"`overtrace output {found.name}` prints what the run shows"
            )
        if run.id == repo.environ.get(RUN_VARIABLE):
            raise Usage("this is the terminal of that run", "name another trace")
        complaint = tmux.Server(repo.home, run.id, repo.environ).attach()
        with Runs(repo.home) as runs:
            live_runs(runs)
            run = runs.find(run.id) or run
        if complaint and not run.ended:
            raise OvertraceError(f"tmux cannot attach: {complaint}", "check $TERM, and see `overtrace ps`")
    return read_output(repo, run) if run.ended else {"text": "", "run": describe(repo.home, run)}


def order_for(repo: Repo, command: Sequence[str], trace: str | None, options: RunOptions) -> Order:
    return {
        "folder": str(repo.cwd),
        "environ": dict(repo.environ),
        "command": list(map(os.fspath, command)),
        "trace": trace,
        "options": options,
        "batch": None,
        "parent": None,
    }


def start_all(repo: Repo, orders: Sequence[Order]) -> list[StartData]:
    """Start these runs at once, and return when every command has started."""
    with ExitStack() as stack:
        starting = [stack.enter_context(_launch(repo, order)) for order in orders]
        waiting = {each.listener.fileno(): each for each in starting}
        # Each turns readable when a run's process ends.
        exits = {stack.enter_context(_exit_of(each)).fileno(): each.listener.fileno() for each in starting}
        started: dict[int, StartData] = {}
        while waiting:
            poll = select.poll()
            for descriptor in (*waiting, *(end for end, listener in exits.items() if listener in waiting)):
                poll.register(descriptor, select.POLLIN)
            for descriptor, _ in poll.poll():
                if descriptor in exits:  # it waits for our answer to its report, so it has made none
                    raise _ended_at_once()
                if report := _answer(waiting[descriptor]):
                    started[descriptor] = report
                    del waiting[descriptor]
    runs = [started[descriptor] for descriptor in exits.values()]
    for run in runs:
        packages.wait_until_kept(repo, repo.trace(run["trace"]))
    return runs


@contextmanager
def _launch(repo: Repo, order: Order) -> Iterator[_Starting]:
    server = tmux.Server(repo.home, os.urandom(4).hex(), repo.environ)
    server.socket.parent.mkdir(mode=0o700, exist_ok=True)
    address = server.socket.with_suffix(".start")
    try:
        with ipc.listen(address) as listener:
            command = process.command_for("overtrace.daemons.run", [server.socket.name])
            with server.start(command) as client:
                yield _Starting(order, listener, client)
    finally:
        address.unlink(missing_ok=True)


def _exit_of(starting: _Starting) -> IO[bytes]:
    try:
        return open(linux.pidfd_open(tmux.pid_of_command(starting.client)), "rb", buffering=0)
    except ProcessLookupError:
        raise _ended_at_once() from None


def _answer(starting: _Starting) -> Any:
    """The run's `StartData`, or None if it only asked for its order."""
    with starting.listener.accept()[0] as connection:
        name, arguments = ipc.read_request(ipc.receive(connection, _LONGEST_REPORT), _LONGEST_REPORT)
        connection.sendall(ipc.reply(starting.order if name == "order" else None))
    if name == "failed":
        raise error_from_json(arguments)
    return arguments


def _ended_at_once() -> OvertraceError:
    return OvertraceError("the detached run's process ended at once", "try the command without --detach")
