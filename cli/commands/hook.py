"""`hook`."""

from __future__ import annotations

import os

from overtrace import api
from overtrace.agents import hook_events
from overtrace.cli.agents import quick_hook
from overtrace.cli.command import Arguments, command, option
from overtrace.cli.invocation import Invocation
from overtrace.store.errors import OvertraceError


@command(
    "hook",
    option("agent", choices=quick_hook.AGENTS, metavar="AGENT", help=", ".join(quick_hook.AGENTS)),
    option("payload", nargs="?", metavar="JSON", help="the event; default: read it from stdin"),
)
def hook(cli: Invocation, arguments: Arguments) -> object:
    """Record one event of a coding agent. `overtrace install AGENT` has the agent run this.

    It always exits 0, so it cannot block or fail the agent.
    """
    try:
        return _handle(cli, arguments.agent, quick_hook.read_payload(arguments.payload))
    except OvertraceError:
        raise
    except Exception as error:
        raise OvertraceError(f"the hook recorded nothing: {error!r}", "see `overtrace doctor`") from error


def _handle(cli: Invocation, agent: str, payload: bytes) -> object:
    event = hook_events.read_event(agent, payload)
    if event is None:
        return None
    folder = hook_events.folder_of(event, cli.folder)
    # A command may have removed the folder that it ran in.
    while not os.path.isdir(folder):
        folder = os.path.dirname(folder)
    cli.folder = folder
    if event.kind in hook_events.WORKTREE_KINDS:
        from overtrace.cli.agents import worktrees

        return worktrees.handle(cli, event)
    if not cli.socket:
        from overtrace.cli.agents.place import project_root

        if project_root(folder) is None:
            return None
    data = cli.call(api.hook, event=event._asdict())
    cli.write(hook_events.answer(event, data["context"]))
    return data
