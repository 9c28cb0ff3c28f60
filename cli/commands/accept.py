"""`accept` and `discard`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from overtrace import api
from overtrace.cli.command import DEFAULT_TRACE, TRACE, Arguments, command, flag, option
from overtrace.cli.invocation import Invocation
from overtrace.cli.terminal import count, some, styled

from .review import print_changes, print_conflicts, print_uncaptured

if TYPE_CHECKING:
    from overtrace.ops.core.transitions import Outcome
    from overtrace.ops.review.accept import AcceptData

HUNK = option("--hunk", action="append", default=[], metavar="ID", help="only this hunk; can be repeated")
EXPECT = option(
    "--expect", metavar="REV", help="refuse if the chosen content has changed since this checkpoint"
)
DISCARD_RIVALS = flag("--discard-rivals", help="stop and discard the other attempts of its `run --attempts`")
MARKERS = flag("--markers", help="on a conflict, write both versions instead of nothing")


@command(
    "accept",
    TRACE,
    HUNK,
    MARKERS,
    flag("--drop-uncommitted", help="go ahead even if the trace took back work that you have not committed"),
    flag("--dry-run", help="say what would be written"),
    DISCARD_RIVALS,
    EXPECT,
    rest="PATH...",
)
def accept(cli: Invocation, arguments: Arguments) -> object:
    """Write a trace's work into the worktree, merged with what you have done there since.

    Everything is written, or nothing. With paths or hunks, the rest stays pending in the trace. A file that
    is not captured, such as an ignored one, comes over only if you name it. `overtrace undo` reverses it all.
    """
    data = cli.call(
        api.accept,
        trace=arguments.trace,
        paths=arguments.rest,
        hunks=arguments.hunk,
        markers=arguments.markers,
        drop_uncommitted=arguments.drop_uncommitted,
        dry_run=arguments.dry_run,
        expect=arguments.expect,
        discard_rivals=arguments.discard_rivals,
    )
    print_accepted(cli, data)
    return data


@command(
    "discard",
    option("traces", nargs="*", metavar="TRACE", help=DEFAULT_TRACE),
    HUNK,
    EXPECT,
    rest="PATH...",
)
def discard(cli: Invocation, arguments: Arguments) -> object:
    """Drop traces, or only one's changes to some paths or hunks. The worktree is not touched.

    A discarded trace is unmounted, and kept until it is pruned: `overtrace undo TRACE` brings it back.
    """
    data = cli.call(
        api.discard,
        trace=arguments.traces or None,
        paths=arguments.rest,
        hunks=arguments.hunk,
        expect=arguments.expect,
    )
    if data["state"] != "discarded" and not data["paths"]:
        # No step was recorded, so `undo` would reverse an earlier one.
        cli.print("Nothing to discard in ", styled("bold", data["trace"]))
        return data
    part = f"changes to {some(data['paths'])} in " if data["state"] != "discarded" else ""
    cli.print("Discarded ", part, styled("bold", some(data["traces"], 20)))
    cli.say("To take that back: overtrace undo", f" {data['trace']}" * (len(data["traces"]) == 1))
    return data


def print_accepted(cli: Invocation, data: AcceptData) -> None:
    name = data["trace"]
    written = count(len(data["changes"]), "change") if data["changes"] else "nothing new"
    cli.print("Would accept " if data["dry_run"] else "Accepted ", written, " from ", styled("bold", name))
    print_changes(cli, data["changes"])
    print_conflicts(cli, data["conflicts"])
    if data["discarded"]:
        cli.print("Would discard " if data["dry_run"] else "Discarded ", some(data["discarded"], 20))
    print_left_over(cli, data)
    print_uncaptured(cli, data["uncaptured_reasons"])
    for notice in data["notices"]:
        cli.note(notice)
    if not data["dry_run"] and data["state"] == "open":
        cli.say(f"The rest is pending: overtrace status {name}")
    if not data["dry_run"] and data["changes"]:
        cli.say(f"To take that back: overtrace undo {name}")


def print_left_over(cli: Invocation, data: Outcome) -> None:
    if data["left_behind"]:
        cli.print("Left behind, because they are hidden or ignored: ", some(data["left_behind"], 20))
