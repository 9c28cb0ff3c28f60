"""`run`, `test` and `bisect`."""

from __future__ import annotations

import sys
from collections import Counter
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

from overtrace import api
from overtrace.cli.command import TRACE, Arguments, command, flag, option
from overtrace.cli.invocation import Invocation
from overtrace.cli.terminal import count, has_colour, some, styled

from .mounts import say_what_is_hidden

if TYPE_CHECKING:
    from overtrace.ops.run.bisect import ProbeData
    from overtrace.ops.run.options import Confinement
    from overtrace.ops.run.run import RunData, StartData
    from overtrace.ops.run.tests import TestData

_COLOURS = {"pass": "green", "fail": "red", "skip": "yellow"}
_CONFINEMENT = (
    option("--agent", metavar="NAME", help="give CMD the state of claude, codex, cursor or gemini"),
    flag("--no-net", help="turn the network off"),
    option("--readable", action="append", default=[], metavar="PATH", help="show one more path"),
    option("--writable", action="append", default=[], metavar="PATH", help="let CMD write there, for real"),
    option("--env", action="append", default=[], metavar="NAME", help="pass a variable that looks secret"),
    flag("--no-sandbox", help="run CMD in the mount with all your rights"),
)


@command(
    "run",
    option("trace", nargs="?", metavar="TRACE", help="a new or existing trace; default: a new one"),
    flag("--accept", help="accept the work if CMD exits 0 and nothing conflicts"),
    *_CONFINEMENT,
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
        streams=_streams(cli),
        on_start=lambda start: _say_start(cli, start),
        **_confinement(arguments),
    )
    cli.exit_status = data["exit_status"]
    _say_summary(cli, data, arguments.accept)
    return data


@command(
    "test",
    option(
        "trace",
        nargs="?",
        metavar="TRACE",
        help="default: the trace you are in, the only open one, or the worktree",
    ),
    option("--junit", action="append", default=[], metavar="FILE", help="a JUnit report that CMD writes"),
    *_CONFINEMENT,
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
            streams=_streams(cli),
            **_confinement(arguments),
        )
    cli.exit_status, labels = data["exit_status"], data["annotations"]
    state = f"{data['trace']} at {data['id'][:10]}"
    if not labels:
        cli.say(f"The tests did not run to their end, so {state} keeps its labels.")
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
    check_unconfined(_confinement(arguments))
    start = cli.call(api.checkpoint, trace=arguments.trace)
    result = run_here(arguments.rest, Path(cli.folder), arguments.junit, _streams(cli))
    cli.call(api.annotate, revision=start["id"], annotations=result.annotations)
    return result.to_data(start["trace"], start["id"])


@command(
    "bisect",
    TRACE,
    option("--good", metavar="REV", help="where CMD passes; default: the start, or else TRACE@tests=pass"),
    option("--bad", metavar="REV", help="where it fails; default: the newest checkpoint"),
    *_CONFINEMENT,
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
        **_confinement(arguments),
    )
    for line in data["output"].splitlines()[-20:]:
        cli.say(styled("dim", f"  {line.expandtabs()}"))
    by = f", by {data['process']['command']}" if data["process"] else ""
    cli.say(f"It first fails at {data['id'][:10]}, which changed {some(data['paths'])}{by}")
    if data["skipped"]:
        cli.say(f"The cause may also be in these, which were skipped: {some(data['skipped'])}")
    good, bad = data["good"][:10], data["id"][:10]
    _say_next(
        cli, {f"diff {good} {bad}": "see the change", f"restore {good} --in-place": "go back to before it"}
    )
    cli.print(data["id"])
    return data


def _confinement(arguments: Arguments) -> Confinement:
    return {
        "agent": arguments.agent,
        "network": not arguments.no_net,
        "sandbox": not arguments.no_sandbox,
        "readable": arguments.readable,
        "writable": arguments.writable,
        "env": arguments.env,
    }


def _streams(cli: Invocation) -> tuple[int, int]:
    """With --json, stdout is for the one object alone."""
    return 2 if cli.wants_json else 1, 2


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
    _say_next(cli, steps | {f"run {name} -- CMD": "go on with it", f"discard {name}": "drop it"})


def _say_next(cli: Invocation, steps: dict[str, str]) -> None:
    width = max(map(len, steps))
    for words, purpose in steps.items():
        cli.say("  ", styled("cyan", f"overtrace {words:<{width}}"), styled("dim", f"  # {purpose}"))
