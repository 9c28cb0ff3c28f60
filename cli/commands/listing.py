"""`list` and `compare`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from overtrace import api
from overtrace.cli.command import Arguments, command, flag, option
from overtrace.cli.invocation import Invocation
from overtrace.cli.table import age, print_table
from overtrace.cli.terminal import size, some, styled

if TYPE_CHECKING:
    from overtrace.ops.history.traces import TraceData
    from overtrace.ops.supervise.compare import CompareData, RivalData
    from overtrace.ops.supervise.runs import RunInfo
    from overtrace.overlayfs.network.ports import Port

_MOST_PORTS = 4
_LARGE_HISTORY = 100_000_000
_TEST_COLOURS = {"pass": "green", "fail": "red"}
# overtrace's own hold, which lasts until the trace's story is written.
_STORY_HOLDER = "story"


@command("list", flag("--all", help="add closed traces, and the worktree's own history"))
def list_traces(cli: Invocation, arguments: Arguments) -> object:
    """List traces, one a line: their runs, tests and changes, and which others change the same files."""
    data = cli.call(api.list_traces, all=arguments.all)
    if not data["traces"]:
        cli.say("No trace is open. Start one with `overtrace run -- COMMAND`.")
    elif not cli.wants_json:
        titles = "TRACE,STATE,RUN,TESTS,FILES,LINES,SIZE,UPDATED,PORTS,OVERLAPS,MOUNTED AT"
        print_table(cli, titles.split(","), list(map(_row, data["traces"])))
        largest = max(data["traces"], key=lambda trace: trace["history_size"])
        if largest["history_size"] > _LARGE_HISTORY:
            name = largest["name"]
            whole = (
                f", or `overtrace discard {name} && overtrace gc {name}`"
                if largest["kind"] == "overlay"
                else ""
            )
            cli.say(f"{name} keeps {size(largest['history_size'])} in files that it has replaced or deleted.")
            cli.say(f"To free that: `overtrace redact -- PATH`{whole}")
    return data


@command("compare", option("traces", nargs="*", metavar="TRACE", help="default: every open trace"))
def compare(cli: Invocation, arguments: Arguments) -> object:
    """Set traces side by side: tests, size of the change, exit status and conflicts with the worktree.

    The name that was given to `run --attempts`, or that of one attempt, stands for them all.
    """
    data = cli.call(api.compare, arguments.traces)
    if not data["traces"]:
        cli.say("No trace is open. Start some with `overtrace run NAME --attempts 3 -- COMMAND`.")
    print_comparison(cli, data)
    return data


def print_comparison(cli: Invocation, data: CompareData) -> None:
    print_table(
        cli, ["TRACE", "TESTS", "FILES", "LINES", "RUN", "CONFLICTS"], list(map(_rival, data["traces"]))
    )


def run_state(run: RunInfo) -> str:
    if run["state"] != "ended":
        return styled("yellow" if run["state"] == "waiting" else "cyan", run["state"])
    status = run["exit_status"]
    return "exit 0" if status == 0 else styled("red", "lost" if status is None else f"exit {status}")


def previews(ports: list[Port]) -> str:
    """With several, each says which port of the trace it leads to."""
    if len(ports) == 1:
        return ports[0]["url"]
    shown = [f"{each['url']} ({each['port']})" for each in ports[:_MOST_PORTS]]
    return " ".join(shown) + (f" +{len(ports) - _MOST_PORTS}" if ports[_MOST_PORTS:] else "")


def _row(trace: TraceData) -> list[str]:
    runs, others = trace["runs"], list(trace["overlaps"])[:2]
    state = run_state(next((run for run in runs if run["state"] == "waiting"), runs[-1])) if runs else ""
    more = trace["overlapping"] - len(others)
    return [
        trace["name"],
        trace["state"] + (", held" if any(each != _STORY_HOLDER for each in trace["holds"]) else ""),
        f"{state} ({len(runs)} runs)" if runs[1:] else state,
        _tests(trace["tests"]),
        f"{trace['changed']:,}",
        "" if trace["added"] is None else f"+{trace['added']:,} -{trace['removed']:,}",
        size(trace["size"]),
        age(trace["updated"]),
        previews(trace["ports"]),
        styled("yellow", ", ".join(others) + (f" +{more:,}" if more else "")) if others else "",
        trace["path"] or "",
    ]


def _rival(trace: RivalData) -> list[str]:
    return [
        trace["name"],
        _tests(trace["tests"]) or "-",
        f"{trace['files']:,}",
        f"+{trace['added']:,} -{trace['removed']:,}",
        run_state(trace["run"]) if trace["run"] else "-",
        styled("red", some(trace["conflicts"], 3)) if trace["conflicts"] else "none",
    ]


def _tests(result: str | None) -> str:
    return styled(_TEST_COLOURS[result], result) if result else ""
