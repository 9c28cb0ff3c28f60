"""`branch`."""

from __future__ import annotations

import shlex

from overtrace import api
from overtrace.cli.command import TRACE, Arguments, command, option
from overtrace.cli.invocation import Invocation
from overtrace.cli.terminal import count, some, styled

from .accept import DISCARD_RIVALS, EXPECT

_OUTCOMES = {
    "created": "Created the branch ",
    "fast-forwarded": "Fast-forwarded ",
    "replaced": "Replaced the trace's earlier commits on ",
    "unchanged": "Already up to date: ",
}


@command(
    "branch",
    TRACE,
    option("--name", metavar="BRANCH", help="default: the branch made in the trace, or the trace's name"),
    option("-m", "--message", metavar="TEXT", help="for the uncommitted work; default: the story's summary"),
    DISCARD_RIVALS,
    EXPECT,
)
def branch(cli: Invocation, arguments: Arguments) -> object:
    """Put a trace's work on a branch of the real repository. Your files, index and HEAD stay as they are.

    The trace's commits come over unchanged, and what it has not committed becomes one last commit.
    """
    data = cli.call(
        api.branch,
        trace=arguments.trace,
        name=arguments.name,
        message=arguments.message,
        discard_rivals=arguments.discard_rivals,
        expect=arguments.expect,
    )
    held = f" at {data['commit'][:10]}, with {count(data['commits'], 'commit')} of {data['trace']}."
    cli.print(_OUTCOMES[data["outcome"]], styled("bold", data["branch"]), held)
    if data["made_commit"]:
        cli.say("Its uncommitted work became the last commit.")
    if data["submodules"]:
        cli.say(f"New commits are also in {some(data['submodules'])}. Push those first.")
    if data["lfs_objects"]:
        cli.say(f"{count(data['lfs_objects'], 'LFS object')} came along.")
    if data["uncommitted"]:
        edits = some(data["uncommitted"])
        cli.print(styled("yellow", "note: "), f"the branch includes your own uncommitted edits to {edits}.")
    for each in data["left"]:
        cli.note(f"not brought over: {each}")
    if data["discarded"]:
        cli.say(f"Discarded {some(data['discarded'])}.")
    force = ["--force-with-lease"] * (data["outcome"] == "replaced")
    cli.say("Next: ", shlex.join(["git", "push", *force, "-u", "origin", data["branch"]]))
    return data
