"""`ps`, `attach`, `output`, `wait` and `stop`."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from overtrace import api
from overtrace.cli.command import Arguments, command, flag, option, optional_trace
from overtrace.cli.commands.listing import previews, run_state
from overtrace.cli.invocation import Invocation
from overtrace.cli.table import age, print_table
from overtrace.cli.terminal import clipped, styled
from overtrace.store.errors import Usage

if TYPE_CHECKING:
    from overtrace.ops.supervise.runs import RunInfo

_DEFAULT_TRACE = "default: the trace you are in, or the only busy one"
_TRACE = optional_trace(_DEFAULT_TRACE)
_COMMAND_WIDTH = 60
_LOST = "was lost: it was killed, or the machine went down"


@command("ps", flag("--all", help="add the runs that have ended"))
def ps(cli: Invocation, arguments: Arguments) -> object:
    """List the runs of every repository, and show which of them wait for you. It works in any folder."""
    cli.refuse_in_sandbox()
    data = api.ps(all=arguments.all)
    if not data["runs"]:
        cli.say("Nothing is running. Start something with `overtrace run --detach -- COMMAND`.")
    elif not cli.wants_json:
        home = os.path.join(os.path.expanduser("~"), "")
        rows = [_row(run, home) for run in data["runs"]]
        print_table(cli, ["TRACE", "STATE", "STARTED", "REPOSITORY", "PORTS", "COMMAND"], rows)
    return data


@command("attach", _TRACE)
def attach(cli: Invocation, arguments: Arguments) -> object:
    """Join the terminal of a detached run. Ctrl-\\ leaves it running, and so does Ctrl-B then d.

    If the run has ended, print its output and its exit status.
    """
    _go_to_its_repository(cli, arguments.trace)
    data = cli.call(api.attach, arguments.trace)
    cli.write(data["text"].encode())
    if data["run"]["ended"]:
        _say_state(cli, data["run"])
    else:
        cli.say(f"It goes on. To come back: overtrace attach {data['run']['trace']}")
    return data


@command("output", _TRACE)
def output(cli: Invocation, arguments: Arguments) -> object:
    """Print what a trace's newest detached run has printed so far, as plain text without secrets."""
    _go_to_its_repository(cli, arguments.trace)
    data = cli.call(api.output, arguments.trace)
    cli.write(data["text"].encode())
    return data


@command(
    "wait",
    option("traces", nargs="*", metavar="TRACE", help="default: all with a live or detached run"),
    option("--timeout", type=float, metavar="SECONDS", help="then give up, and exit 124"),
)
def wait(cli: Invocation, arguments: Arguments) -> object:
    """Wait for runs to end, and exit with the first status that is not 0."""
    if arguments.timeout is not None and not arguments.timeout >= 0:
        raise Usage("--timeout must be 0 or more", "for example: --timeout 600")
    _go_to_its_repository(cli, next(iter(arguments.traces), None))
    data = cli.call(api.wait, arguments.traces, arguments.timeout)
    for run in data["runs"]:
        _say_state(cli, run)
    cli.exit_status = data["exit_status"]
    return data


@command("stop", option("traces", nargs="*", metavar="TRACE", help=_DEFAULT_TRACE))
def stop(cli: Invocation, arguments: Arguments) -> object:
    """End the runs of traces, and all that they started. The traces keep their work.

    They get SIGTERM, then SIGHUP after 2 seconds and SIGKILL after 5.
    """
    _go_to_its_repository(cli, next(iter(arguments.traces), None))
    data = cli.call(api.stop, arguments.traces)
    for run in data["runs"]:
        _say_state(cli, run)
    if not data["runs"]:
        cli.say("Nothing was running there.")
    return data


def _go_to_its_repository(cli: Invocation, name: str | None) -> None:
    """Outside any project, a name that `ps` shows is enough."""
    from overtrace.cli.agents.place import project_root

    if name is None or cli.socket or project_root(os.path.realpath(cli.folder)):
        return
    runs, name = api.ps(all=True)["runs"], name.lower()
    # The name that was given to `run --attempts` stands for its attempts.
    named = [run for run in runs if run["trace"].lower() == name]
    named = named or [run for run in runs if run["trace"].lower() == f"{name}-1"]
    places = sorted({run["repository"] for run in [run for run in named if not run["ended"]] or named})
    if places[1:]:
        raise Usage(
            f"several repositories have a trace named {name}", f"add -C with one of: {', '.join(places)}"
        )
    if places:
        cli.folder = places[0]


def _row(run: RunInfo, home: str) -> list[str]:
    folder = run["repository"]
    return [
        run["trace"],
        run_state(run),
        age(run["started"]),
        f"~/{folder[len(home) :]}" if folder.startswith(home) else folder,
        previews(run["ports"]),
        clipped(run["command"], _COMMAND_WIDTH),
    ]


def _say_state(cli: Invocation, run: RunInfo) -> None:
    status = run["exit_status"]
    how = _LOST if status is None else f"ended with exit status {status}"
    tests = {"pass": " Its tests passed.", "fail": " Its tests failed."}.get(run["tests"] or "", "")
    cli.say("The run in ", styled("bold", run["trace"]), f" {how}.{tests}")
