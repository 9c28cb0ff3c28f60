"""`watch`, `start` and `finish`."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from overtrace import api
from overtrace.cli.command import Arguments, command, flag, option
from overtrace.cli.invocation import Invocation
from overtrace.cli.terminal import count, styled
from overtrace.store.errors import OvertraceError, Usage

if TYPE_CHECKING:
    from overtrace.ops.core.describe import CheckpointData
    from overtrace.ops.watch.control import WatchData


@command(
    "watch",
    flag("--detach", help="go on in the background"),
    flag("--stop", help="end this worktree's watcher"),
)
def watch(cli: Invocation, arguments: Arguments) -> object:
    """Record the worktree as the trace `worktree`, whichever editor or tool writes to it.

    `overtrace install watch` starts it at each login.
    """
    if arguments.stop and arguments.detach:
        raise Usage("--stop and --detach are opposites", "give one of them")
    if arguments.stop:
        data = api.stop_watching(cli.repo)
        cli.say("Stopped watching " if data["pid"] else "Nothing was watching ", data["path"])
        return data

    def ready(data: WatchData) -> None:
        ending = "`overtrace watch --stop`" if arguments.detach else "Ctrl-C"
        cli.say(
            "Watching ", data["path"], " as the trace ", styled("bold", data["trace"]), f". {ending} ends it."
        )

    def cut(checkpoint: CheckpointData) -> None:
        paths = checkpoint["paths"]
        what = ", ".join(paths) if len(paths) <= 3 else count(len(paths), "path")
        cli.print(styled("yellow", checkpoint["id"][:10]), "  ", what or "HEAD or the index")
        sys.stdout.flush()

    def failed(error: OvertraceError) -> None:
        cli.say(styled("red", "not recorded yet: "), error.message, "; ", error.hint)

    data = api.watch(cli.repo, arguments.detach, ready, cut, failed)
    if arguments.detach:
        ready(data)
    return data


@command("start", option("name", metavar="NAME", help="the new trace's name"))
def start(cli: Invocation, arguments: Arguments) -> object:
    """Begin a unit of work: a trace that holds what happens in the worktree until `overtrace finish`."""
    data = cli.call(api.start, name=arguments.name)
    cli.say("Recording ", styled("bold", data["trace"]), ". `overtrace finish` ends it.")
    return data


@command("finish")
def finish(cli: Invocation, arguments: Arguments) -> object:
    """End the unit of work that is recording. It is kept until 30 days after its work lands."""
    data = cli.call(api.finish)
    name, size = data["trace"], count(data["checkpoints"], "checkpoint")
    cli.say("Finished ", styled("bold", name), f" with {size}. See it with `overtrace diff {name}`.")
    return data
