"""`test` and `bisect`."""

from __future__ import annotations

from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING

from overtrace import api
from overtrace.cli.command import TRACE, Arguments, command, option, optional_trace
from overtrace.cli.invocation import Invocation
from overtrace.cli.terminal import some, styled

from .network_options import say_summary
from .sandbox_options import CONFINEMENT, confinement, output_streams, say_next

if TYPE_CHECKING:
    from overtrace.ops.run.bisect import ProbeData
    from overtrace.ops.run.tests import TestData

_COLOURS = {"pass": "green", "fail": "red", "skip": "yellow"}
# How far back to look for the checkpoints that were cut while tests ran in a sandbox.
_MOST_STEPS = 50


@command(
    "test",
    optional_trace("default: the trace you are in, the only open one, or the worktree"),
    option("--junit", action="append", default=[], metavar="FILE", help="a JUnit report that CMD writes"),
    *CONFINEMENT,
    rest="CMD...",
)
def test(cli: Invocation, arguments: Arguments) -> object:
    """Run tests, and label the state that they started from with tests=pass or tests=fail, and with counts.

    `overtrace restore TRACE@tests=pass --in-place` then goes back to the newest state that passed.
    """
    if cli.socket:
        data = _test_inside(cli, arguments)
    else:
        data = api.test(
            *(cli.repo, arguments.rest, arguments.trace),
            junit=arguments.junit,
            streams=output_streams(cli),
            **confinement(arguments),
        )
    cli.exit_status, labels = data["exit_status"], data["annotations"]
    say_summary(cli, data, has_failed=bool(data["exit_status"]))
    state = f"{data['trace']} at {data['id'][:10]}"
    if changed := data["changed_during_run"]:
        cli.say(f"The tests passed, but {some(changed)} changed while they ran, so {state} keeps its labels.")
        cli.say("Test again. If the tests write those files themselves, add them to .gitignore.")
        return data
    if not labels:
        why = (
            "The tests did not run to their end"
            if cli.exit_status
            else "The shell line hides the tests' own status"
        )
        cli.say(f"{why}, so {state} keeps its labels.")
        return data
    kinds = (kind for kind in ("passed", "failed", "skipped") if labels.get(f"tests.{kind}", "0") != "0")
    counts = ", ".join(f"{labels[f'tests.{kind}']} {kind}" for kind in kinds)
    cli.say(
        f"{state}: ", styled(_COLOURS[labels["tests"]], f"tests={labels['tests']}"), counts and f" ({counts})"
    )
    return data


def _test_inside(cli: Invocation, arguments: Arguments) -> TestData:
    """The command runs here, in the sandbox that we are in. Only its result goes outside."""
    from overtrace.ops.run.options import check_command
    from overtrace.ops.run.tests import check_unconfined, run_here

    check_command("test", arguments.rest)
    check_unconfined(confinement(arguments))
    start = cli.call(api.checkpoint, trace=arguments.trace)
    result = run_here(arguments.rest, Path(cli.folder), arguments.junit, output_streams(cli))
    if result.annotations.get("tests") == "pass":
        files = cli.call(api.diff, revision=start["id"], other=start["trace"])["files"]
        changed = (
            path for file in files if file["type"] != "folder" for path in (file["path"], file["old_path"])
        )
        newest = cli.call(api.log, trace=start["trace"], limit=_MOST_STEPS)["checkpoints"]
        between = takewhile(lambda each: each["id"] != start["id"], newest)
        result = result.unless_changed(filter(None, changed), (p for each in between for p in each["paths"]))
    cli.call(api.annotate, revision=start["id"], annotations=result.annotations)
    return result.to_data(start["trace"], start["id"])


@command(
    "bisect",
    TRACE,
    option("--good", metavar="REV", help="where CMD passes; default: the start, or else TRACE@tests=pass"),
    option("--bad", metavar="REV", help="where it fails; default: the newest checkpoint"),
    *CONFINEMENT,
    rest="CMD...",
)
def bisect(cli: Invocation, arguments: Arguments) -> object:
    """Find the first checkpoint at which a command fails, and print its id.

    Each try runs in a sandbox, in a throwaway fork that has the trace's dependencies.
    As with `git bisect run`, exit status 125 skips a checkpoint.
    """

    def say_probe(probe: ProbeData) -> None:
        cli.say(styled(_COLOURS[probe["result"]], probe["result"]), f" {probe['id'][:10]}")

    data = api.bisect(
        *(cli.repo, arguments.rest, arguments.trace),
        good=arguments.good,
        bad=arguments.bad,
        on_probe=say_probe,
        **confinement(arguments),
    )
    for line in data["output"].splitlines()[-20:]:
        cli.say(styled("dim", f"  {line.expandtabs()}"))
    say_summary(cli, data, has_failed=True)
    by = f", by {data['process']['command']}" if data["process"] else ""
    cli.say(f"It first fails at {data['id'][:10]}, which changed {some(data['paths']) or 'only git'}{by}")
    if data["skipped"]:
        cli.say(f"The cause may also be in these, which were skipped: {some(data['skipped'])}")
    good, bad = data["good"][:10], data["id"][:10]
    say_next(
        cli, {f"diff {good} {bad}": "see the change", f"restore {good} --in-place": "go back to before it"}
    )
    cli.print(data["id"])
    return data
