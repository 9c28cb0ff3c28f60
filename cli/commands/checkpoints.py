"""`checkpoint` and `annotate`."""

from __future__ import annotations

from overtrace import api
from overtrace.cli.command import REVISION, Arguments, command, option, optional_trace, pairs
from overtrace.cli.invocation import Invocation


@command(
    "checkpoint",
    optional_trace("default: the trace you are in, or else the worktree"),
    option("-m", "--message", default="", metavar="TEXT", help="say what this state is"),
    option("--annotate", action="append", metavar="K=V", help="label it; can be repeated"),
)
def checkpoint(cli: Invocation, arguments: Arguments) -> object:
    """Cut a checkpoint now and print its id. If nothing has changed, the newest one is used."""
    data = cli.call(
        api.checkpoint,
        trace=arguments.trace,
        message=arguments.message,
        annotations=pairs(arguments.annotate),
    )
    cli.print(data["id"])
    return data


@command(
    "annotate",
    REVISION,
    option("annotations", nargs="+", metavar="K=V", help="an empty value removes the key"),
)
def annotate(cli: Invocation, arguments: Arguments) -> object:
    """Label a checkpoint. TRACE@KEY=VALUE then names the newest checkpoint with that label."""
    data = cli.call(api.annotate, revision=arguments.revision, annotations=pairs(arguments.annotations))
    cli.print(data["id"])
    return data
