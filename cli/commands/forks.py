"""`fork` and `export`."""

from __future__ import annotations

import json
import shlex

from overtrace import api
from overtrace.cli.command import TRACE, Arguments, command, flag, option
from overtrace.cli.commands.runs.mounts import say_lock_files
from overtrace.cli.invocation import Invocation
from overtrace.store.errors import Usage


@command(
    "fork",
    option("revision", metavar="REV", help="an id, TRACE, TRACE~N, TRACE@base, TRACE@KEY=VALUE or a git ref"),
    option("name", metavar="NAME", help="the new trace's name"),
)
def fork(cli: Invocation, arguments: Arguments) -> object:
    """Start a new trace from any checkpoint, with its commits and its trace's packages, or from a git ref."""
    data = cli.call(api.fork, revision=arguments.revision, name=arguments.name)
    cli.print(f"Forked {data['trace']} from {data['source']} at {data['at'][:10]}.")
    say_lock_files(cli, data["lock_files"])
    cli.say(f"Work in it with `overtrace run {data['trace']} -- COMMAND`.")
    return data


@command(
    "export",
    TRACE,
    flag("--patch", help="write the change to stdout, as a patch for `git apply`"),
    option("--bundle", metavar="FILE", help="write the commits made inside the trace as a git bundle"),
    flag("--agent-trace", help="write who wrote each changed line to stdout, in the Agent Trace format"),
)
def export(cli: Invocation, arguments: Arguments) -> object:
    """Take a trace's work out of overtrace."""
    if arguments.patch + bool(arguments.bundle) + arguments.agent_trace != 1:
        raise Usage("choose one format", "see `overtrace export --help`")
    if arguments.agent_trace:
        record = cli.call(api.export_agent_trace, trace=arguments.trace)
        cli.write(json.dumps(record, indent=2).encode() + b"\n")
        return record
    if arguments.bundle:
        return _bundle(cli, arguments)
    if cli.wants_json:
        return cli.call(api.export_patch, trace=arguments.trace)
    for piece in api.stream_patch(cli.repo, arguments.trace):
        cli.write(piece)
    return None


def _bundle(cli: Invocation, arguments: Arguments) -> object:
    data = cli.call(api.export_bundle, file=arguments.bundle, trace=arguments.trace)
    cli.print(data["path"])
    for ref in data["refs"]:
        verb = "fetch" if ref.startswith(("refs/stashes/", "refs/tags/")) else "pull"
        cli.say("  ", shlex.join(["git", verb, data["path"], ref]))
    if data["left"]:
        cli.note("a bundle cannot carry ", "; ".join(data["left"]), ".")
        cli.say(f"`overtrace branch {data['trace']}` brings that over too.")
    return data
