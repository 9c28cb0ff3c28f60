"""`stores`."""

from __future__ import annotations

from overtrace import api
from overtrace.cli.command import Arguments, command, flag, option
from overtrace.cli.invocation import Invocation
from overtrace.cli.terminal import count, size, some, styled
from overtrace.store.errors import Usage


@command(
    "stores",
    option("--adopt", metavar="ID", help="make that store this repository's; its present one is kept"),
    option("--remove", metavar="ID", help="delete that store for good"),
    flag("--force", help="remove it even if it has open traces or a repository"),
)
def stores(cli: Invocation, arguments: Arguments) -> object:
    """List every store on this machine, with where its repository last was, its open traces and its size.

    A store outlives its repository. To reach an orphaned one, adopt it in a new clone or in an empty folder.
    """
    cli.refuse_in_sandbox()
    if arguments.adopt is not None and arguments.remove is not None:
        raise Usage("--adopt and --remove exclude each other", "use one of them")
    if arguments.force and arguments.remove is None:
        raise Usage("--force goes with --remove", "leave it out, or add --remove ID")
    if arguments.adopt is not None:
        data = cli.call(api.adopt_store, arguments.adopt)
        cli.say(f"{cli.repo.worktree.root} now uses the store {cli.repo.store.folder.name}.")
    elif arguments.remove is not None:
        data = api.remove_store(arguments.remove, arguments.force)
        cli.say(f"Deleted the store {arguments.remove}.")
    else:
        data = api.stores()
    for each in data["stores"]:
        state = styled("yellow", " (orphaned)" if each["orphaned"] else "")
        cli.print(styled("cyan", each["id"]), f"  {size(each['size']):>8}  ", each["path"] or "?", state)
        held = f"open: {some(each['traces'])}" if each["traces"] else "no open trace"
        cli.print(
            " " * 24, styled("dim", each["error"] or f"{count(each['checkpoints'], 'checkpoint')}; {held}")
        )
    if not data["stores"]:
        cli.say("There is no store yet.")
    return data
