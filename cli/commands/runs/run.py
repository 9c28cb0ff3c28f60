"""`run`."""

from __future__ import annotations

import os
import sys
from collections import Counter
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

from overtrace import api
from overtrace.cli.command import Arguments, command, flag, option, optional_trace
from overtrace.cli.invocation import Invocation
from overtrace.cli.terminal import count, has_colour, some, styled
from overtrace.system import process

from . import network_options
from .mounts import FROM_REF, say_what_is_hidden
from .sandbox_options import CONFINEMENT, confinement, output_streams, say_next

if TYPE_CHECKING:
    from overtrace.ops.run.run import RunData, RunOptions, StartData


@command(
    "run",
    optional_trace("a new or existing trace; default: a new one"),
    FROM_REF,
    flag("-d", "--detach", help="start CMD on a terminal of its own, and return"),
    option(
        "--attempts", type=int, metavar="N", help="run CMD in TRACE-1 to TRACE-N at once, and compare them"
    ),
    option("--test", metavar="LINE", help="a shell line that tests the work once CMD has ended"),
    flag("--accept", help="accept the work if CMD exits 0, the test passes and nothing conflicts"),
    *CONFINEMENT,
    rest="CMD...",
)
def run(cli: Invocation, arguments: Arguments) -> object:
    """Run a command in a sandbox, where a trace takes the worktree's place, and exit with its status.

    Every edit becomes a checkpoint, and the real files stay as they are until you accept.
    For example: overtrace run fix-login -- claude
    """
    options: RunOptions = {
        **confinement(arguments),
        "test": arguments.test,
        "accept": arguments.accept,
        "from_ref": arguments.from_ref,
    }
    if sys.platform == "linux" and not (cli.socket or arguments.detach or arguments.attempts):
        process.start_ahead("overtrace.daemons.mount", os.environ)  # its imports take as long as ours
    from overtrace.ops.run import residents

    if arguments.no_sandbox:
        return _run(cli, arguments, options)
    with residents.preparing_next(cli.repo, is_wanted_now=arguments.attempts is not None):
        return _run(cli, arguments, options)


def _run(cli: Invocation, arguments: Arguments, options: RunOptions) -> object:
    if arguments.attempts is not None:
        return _run_attempts(cli, arguments, options)
    if arguments.detach:
        start = api.run_detached(cli.repo, arguments.rest, arguments.trace, **options)
        _say_start(cli, start, "Detached")
        name = start["trace"]
        steps = {f"attach {name}": "join it; Ctrl-\\ leaves again", f"output {name}": "read what it printed"}
        _say_steps_once(cli, steps | {f"stop {name}": "end it", "ps": "see which runs wait for you"})
        cli.print(name)
        return start
    data = api.run(
        *(cli.repo, arguments.rest, arguments.trace),
        streams=output_streams(cli),
        on_start=lambda start: _say_start(cli, start, "Running"),
        on_network=network_options.say_news(cli),
        **options,
    )
    cli.exit_status = data["exit_status"] or int(bool(arguments.test) and data["tests"] != "pass")
    _say_summary(cli, data, arguments.accept)
    return data


def _run_attempts(cli: Invocation, arguments: Arguments, options: RunOptions) -> object:
    from overtrace.cli.commands.listing import print_comparison

    def say_started(starts: list[StartData]) -> None:
        cli.say("Running in ", styled("bold", some([start["trace"] for start in starts])))
        _say_what_is_left_out(cli, starts[0])
        _say_steps_once(cli, {"ps": "see which wait for you", f"attach {starts[0]['trace']}": "join one"})

    data = api.run_attempts(
        *(cli.repo, arguments.rest, arguments.trace),
        attempts=arguments.attempts,
        detach=arguments.detach,
        on_start=say_started,
        **options,
    )
    if arguments.detach:
        for trace in data["traces"]:
            cli.print(trace["name"])
        return data
    print_comparison(cli, data)
    passed = [trace for trace in data["traces"] if trace["name"] in data["passed"]]
    if passed:
        best = min(passed, key=lambda t: (bool(t["conflicts"]), not t["files"], t["added"] + t["removed"]))
        keep = f"accept {best['name']} --discard-rivals"
        say_next(cli, {f"diff {best['name']}": "review one", keep: "keep it, and drop the rest"})
    else:
        cli.say(f"No attempt passed. To see why: overtrace output {data['traces'][0]['name']}")
    cli.exit_status = 0 if passed else 1
    return data


def _say_start(cli: Invocation, start: StartData, verb: str) -> None:
    kind, how = "new trace" if start["is_new"] else "trace", "" if start["sandboxed"] else ", with no sandbox"
    cli.say(f"{verb} in {kind} ", styled("bold", start["trace"]), how)
    if start["similar"]:
        cli.note(f"did you mean {start['similar']}? This one has none of its work.")
    _say_what_is_left_out(cli, start)


def _say_what_is_left_out(cli: Invocation, start: StartData) -> None:
    say_what_is_hidden(cli, start)
    if dropped := cli.unseen("dropped", start["dropped"]):
        cli.say(styled("dim", f"Variables left out (--env NAME passes one): {some(dropped)}"))


def _say_steps_once(cli: Invocation, steps: dict[str, str]) -> None:
    fresh = cli.unseen("step", list(steps.values()))
    if fresh:
        say_next(cli, {words: purpose for words, purpose in steps.items() if purpose in fresh})


def _say_summary(cli: Invocation, data: RunData, wanted_accept: bool) -> None:
    name, changes, status = data["trace"], data["changes"], data["exit_status"]
    kinds = Counter(change["kind"] for change in changes)
    facts = [f"{number:,} {kind}" for kind, number in kinds.items()] or ["no changes"]
    facts += [count(data["checkpoints"], "new checkpoint")] if data["checkpoints"] else []
    facts += [count(data["commits"], "commit")] if data["commits"] else []
    facts += [count(data["stashes"], "stash", "stashes")] if data["stashes"] else []
    facts += [f"tests={data['tests']}"] if data["tests"] else []
    cli.say(styled("bold", name), f": {', '.join(facts)}")
    if changes:
        cli.say("  ", some([change["path"] for change in changes]))
    network_options.say_summary(cli, data, has_failed=bool(status) or data["tests"] == "fail")
    lost = data["lost_packages"]
    if lost := lost if status else cli.unseen(f"lost in {name}", lost):
        cli.say(f"  changed in the worktree, and not kept: {some(lost)}. To get them: overtrace pull {name}")
    if data["caches_were_empty"] and cli.unseen("caches", ["empty"]):
        cli.say("Package caches started empty; `overtrace doctor` says why.")
    if data["accepted"]:
        from overtrace.cli.commands.accept import print_accepted

        cli.colour = has_colour(sys.stderr)
        with redirect_stdout(sys.stderr):  # stdout is the command's
            print_accepted(cli, data["accepted"])
        return
    missed = [
        path
        for path, reason in data["uncaptured_reasons"].items()
        if reason not in ("dependency", "placeholder")
    ]
    if missed := cli.unseen(f"uncaptured in {name}", missed):
        cli.say(f"  in the trace, but in no checkpoint: {some(missed)}")
    if wanted_accept:
        from overtrace.ops.run.run import why_not_accepted

        cli.say(why_not_accepted(data))
    steps = (
        {f"diff {name}": "review the work", f"accept {name}": "write it into the worktree"} if changes else {}
    )
    if data["commits"]:
        steps[f"branch {name}"] = "put its commits on a branch"
    if data["stashes"]:
        steps[f"export {name} --bundle FILE"] = "take its stashes"
    _say_steps_once(cli, steps | {f"run {name} -- CMD": "go on with it", f"discard {name}": "drop it"})
