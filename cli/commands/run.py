"""`run`."""

from __future__ import annotations

import sys
from collections import Counter
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

from overtrace import api
from overtrace.cli.command import Arguments, command, flag, option
from overtrace.cli.invocation import Invocation
from overtrace.cli.terminal import count, has_colour, some, styled

from .jobs import CONFINEMENT, confinement, output_streams, say_next
from .mounts import say_what_is_hidden

if TYPE_CHECKING:
    from overtrace.ops.run.run import RunData, StartData


@command(
    "run",
    option("trace", nargs="?", metavar="TRACE", help="a new or existing trace; default: a new one"),
    flag("--accept", help="accept the work if CMD exits 0 and nothing conflicts"),
    *CONFINEMENT,
    rest="CMD...",
)
def run(cli: Invocation, arguments: Arguments) -> object:
    """Run a command in a sandbox, where a trace takes the worktree's place, and exit with its status.

    Every edit becomes a checkpoint, and the real files stay as they are until you accept.
    For example: overtrace run fix-login -- claude
    """
    data = api.run(
        cli.repo,
        arguments.rest,
        arguments.trace,
        accept=arguments.accept,
        streams=output_streams(cli),
        on_start=lambda start: _say_start(cli, start),
        **confinement(arguments),
    )
    cli.exit_status = data["exit_status"]
    _say_summary(cli, data, arguments.accept)
    return data


def _say_start(cli: Invocation, start: StartData) -> None:
    cli.say(
        "Running in trace ", styled("bold", start["trace"]), "" if start["sandboxed"] else ", with no sandbox"
    )
    say_what_is_hidden(cli, start)
    if start["dropped"]:
        cli.say(styled("dim", f"Variables left out (--env NAME passes one): {some(start['dropped'])}"))


def _say_summary(cli: Invocation, data: RunData, wanted_accept: bool) -> None:
    name, changes = data["trace"], data["changes"]
    kinds = Counter(change["kind"] for change in changes)
    facts = [f"{number:,} {kind}" for kind, number in kinds.items()] or ["no changes"]
    facts += [count(data["checkpoints"], "new checkpoint")] if data["checkpoints"] else []
    facts += [count(data["commits"], "commit")] if data["commits"] else []
    facts += [count(data["stashes"], "stash", "stashes")] if data["stashes"] else []
    cli.say(styled("bold", name), f": {', '.join(facts)}")
    if changes:
        cli.say("  ", some([change["path"] for change in changes]))
    if data["caches_were_empty"]:
        cli.say("Package caches started empty; `overtrace doctor` says why.")
    if data["accepted"]:
        from .accept import print_accepted

        cli.colour = has_colour(sys.stderr)
        with redirect_stdout(sys.stderr):  # stdout is the command's
            print_accepted(cli, data["accepted"])
        return
    if missed := [path for path, reason in data["uncaptured_reasons"].items() if reason != "dependency"]:
        cli.say(f"  in the trace, but in no checkpoint: {some(missed)}")
    if wanted_accept:
        cli.say(f"Not accepted, because the command exited with {data['exit_status']}.")
    steps = (
        {f"diff {name}": "review the work", f"accept {name}": "write it into the worktree"} if changes else {}
    )
    if data["commits"] or data["stashes"]:
        steps[f"export {name} --bundle FILE"] = "take its commits"
    say_next(cli, steps | {f"run {name} -- CMD": "go on with it", f"discard {name}": "drop it"})
