"""`check`, and the commands that decide what the store keeps."""

from __future__ import annotations

from overtrace.cli.command import Arguments, command, flag
from overtrace.cli.invocation import Invocation
from overtrace.cli.terminal import count


@command("check", flag("--repair", help="take damaged content from the worktree or from git"))
def check(cli: Invocation, arguments: Arguments) -> object:
    """Verify the store: rehash every object and follow every reference. Damage exits with status 1."""
    data = cli.call("check", repair=arguments.repair)
    if data["repaired"]:
        cli.print("Repaired ", count(data["repaired"], "object"), ".")
    totals = (count(data[f"{noun}s"], noun) for noun in ("trace", "checkpoint", "object"))
    cli.print("The store is sound: ", ", ".join(totals), ".")
    return data
