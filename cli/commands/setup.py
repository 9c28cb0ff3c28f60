"""`install` and `uninstall`."""

from __future__ import annotations

from overtrace import api
from overtrace.cli.agents import installing
from overtrace.cli.agents.quick_hook import AGENTS
from overtrace.cli.command import Arguments, command, option
from overtrace.cli.invocation import Invocation

_TARGETS = (*AGENTS, "watch", "git-hook")
_TARGET = option("target", choices=_TARGETS, metavar="WHAT", help=", ".join(_TARGETS))


@command("install", _TARGET)
def install(cli: Invocation, arguments: Arguments) -> object:
    """Plug overtrace into another program. It can be repeated, and your other settings stay as they are.

    An agent gets the hooks, the MCP server and the skill, in your own settings, for every repository.
    `watch` starts this worktree's watcher at each login. `git-hook` lands a story at each commit.
    """
    return _configure(cli, arguments.target, True)


@command("uninstall", _TARGET)
def uninstall(cli: Invocation, arguments: Arguments) -> object:
    """Take out what `overtrace install` put in. Traces and stories are kept."""
    return _configure(cli, arguments.target, False)


def _configure(cli: Invocation, target: str, is_wanted: bool) -> object:
    if target == "git-hook":
        changed = cli.call(api.install_git_hook if is_wanted else api.uninstall_git_hook)
        data: installing.InstallData = {"paths": changed["paths"], "notes": []}
    elif target == "watch":
        from overtrace.cli.agents import login_unit

        data = login_unit.configure(cli.repo, is_wanted)
    else:
        data = installing.configure(target, is_wanted)
    for path in data["paths"]:
        cli.print(path)
    if not data["paths"]:
        cli.say("Nothing had to change.")
    for note in data["notes"]:
        cli.say(note)
    return data
