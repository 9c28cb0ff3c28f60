"""`list`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from overtrace import api
from overtrace.cli.command import Arguments, command, flag
from overtrace.cli.invocation import Invocation
from overtrace.cli.terminal import local_time, size, some, styled

if TYPE_CHECKING:
    from overtrace.ops.history.traces import TraceData


@command("list", flag("--all", help="add closed traces, and the worktree's own history"))
def list_traces(cli: Invocation, arguments: Arguments) -> object:
    """List traces with their sizes, and the open ones that change the same files."""
    data = cli.call(api.list_traces, all=arguments.all)
    traces: list[TraceData] = data["traces"]
    if not traces:
        cli.say("No trace is open. Start one with `overtrace run -- COMMAND`.")
        return data
    rows = [("TRACE", "STATE", "CHANGED", "CHECKPOINTS", "SIZE", "UPDATED", "MOUNTED AT"), *map(_row, traces)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        text = "  ".join(map(str.ljust, row, widths)).rstrip()
        cli.print(styled("bold", text) if row is rows[0] else text)
    for trace in traces:
        for other, paths in trace["overlaps"].items():
            if trace["name"] < other:
                cli.print(styled("yellow", f"{trace['name']} and {other} both change "), some(paths))
    return data


def _row(trace: TraceData) -> tuple[str, ...]:
    return (
        trace["name"],
        trace["state"] + (", held" if trace["holds"] else ""),
        f"{trace['changed']:,}",
        f"{trace['checkpoints']:,}",
        size(trace["size"]),
        local_time(trace["updated"]),
        trace["path"] or "",
    )
