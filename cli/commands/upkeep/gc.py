"""`check`, and the commands that decide what the store keeps."""

from __future__ import annotations

from typing import TYPE_CHECKING

from overtrace import api
from overtrace.cli.command import TRACE, Arguments, command, flag, option
from overtrace.cli.invocation import Invocation
from overtrace.cli.terminal import count, local_time, size, some, styled

if TYPE_CHECKING:
    from overtrace.ops.upkeep.gc import HoldsData


@command("check", flag("--repair", help="take damaged content from the worktree or from git"))
def check(cli: Invocation, arguments: Arguments) -> object:
    """Verify the store: its databases, each object's hash and each reference. Damage exits with status 1."""
    data = cli.call(api.check, repair=arguments.repair)
    if data["repaired"]:
        cli.print("Repaired ", count(data["repaired"], "object"), ".")
    for file in data["set_aside"]:
        cli.print("Replaced a damaged database, and kept it as ", file)
    totals = {"trace": data["traces"], "checkpoint": data["checkpoints"], "object": data["objects"]}
    cli.print("The store is sound: ", ", ".join(count(n, noun) for noun, n in totals.items()), ".")
    return data


_BY = option("--by", default="user", metavar="NAME", help="who holds it (default: user)")


@command("hold", TRACE, _BY)
def hold(cli: Invocation, arguments: Arguments) -> object:
    """Keep a trace from being pruned, until each of its holders has released it."""
    return _print_holds(cli, cli.call(api.hold, trace=arguments.trace, by=arguments.by))


@command("release", TRACE, _BY)
def release(cli: Invocation, arguments: Arguments) -> object:
    """End a hold. Those of other holders stay."""
    return _print_holds(cli, cli.call(api.release, trace=arguments.trace, by=arguments.by))


def _print_holds(cli: Invocation, data: HoldsData) -> object:
    cli.print(data["trace"], f" is held by {', '.join(data['holds'])}." if data["holds"] else " is not held.")
    return data


@command(
    "gc",
    option("traces", nargs="*", metavar="TRACE", help="prune just these, now, with their uncaptured files"),
    flag("--dry-run", help="only say what would go"),
    option("--days", type=int, metavar="N", help="how long to keep them (default: 30, or retention.days)"),
)
def gc(cli: Invocation, arguments: Arguments) -> object:
    """Prune traces that landed or were discarded long ago, and give their disk space back.

    This also runs by itself, once a day. Open, held and mounted traces always stay.
    """
    data = cli.call(api.gc, dry_run=arguments.dry_run, traces=arguments.traces, days=arguments.days)
    verb = "Would prune" if data["dry_run"] else "Pruned"
    for name in data["pruned"]:
        cli.print(f"{verb} {name}")
    for name, number in data["trimmed"].items():
        cli.print(f"{verb} the oldest {count(number, 'checkpoint')} of {name}")
    for kept in data["kept"]:
        why = f"until {local_time(kept['until'])}" if kept["until"] else f"({kept['reason']})"
        cli.print(styled("dim", f"Keeping {kept['trace']} {why}"))
    if not data["dry_run"]:
        cli.print(f"Freed {size(data['freed'])}.")
    elif not data["pruned"] and not data["trimmed"]:
        cli.print("Nothing is due.")
    return data


@command("redact", flag("--dry-run", help="only say what would go"), rest="PATH...")
def redact(cli: Invocation, arguments: Arguments) -> object:
    """Remove leaked files from every checkpoint of every trace, and wipe their bytes from the store.

    Their earlier names and copies go too. This cannot be undone. The worktree and git stay as they are.
    """
    data = cli.call(api.redact, paths=arguments.rest, dry_run=arguments.dry_run)
    verb = "Would remove" if data["dry_run"] else "Removed"
    where = f"{count(data['checkpoints'], 'checkpoint')} of {count(len(data['traces']), 'trace')}"
    cli.print(f"{verb} from {where}:" if data["paths"] else "That has been removed already.")
    for path in data["paths"]:
        cli.print("  ", path)
    warning = styled("yellow", "warning: ")
    if data["related"]:
        cli.say(
            warning, "these once held the same bytes, and stay unless you name them: ", some(data["related"])
        )
    if data["in_repository"]:
        cli.say(warning, "git's history or index has it too; a tracked file is hidden until you edit it")
    for name in data["in_git_of"]:
        verb = "would be" if data["dry_run"] else "have been"
        cli.say(f"The commits, stashes and index of {name} {verb} rewritten without it.")
    if not data["dry_run"] and cli.call(api.list_remotes)["remotes"]:
        cli.say("It leaves the remotes at the next sync. `overtrace sync` does that now.")
    return data
