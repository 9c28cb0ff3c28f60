"""`comment` and `comments`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from overtrace import api
from overtrace.cli.command import DEFAULT_TRACE, TRACE, Arguments, command, flag, option
from overtrace.cli.invocation import Invocation
from overtrace.cli.terminal import styled
from overtrace.store.errors import Usage

if TYPE_CHECKING:
    from overtrace.ops.review.comments import CommentData


@command(
    "comment",
    option("place", metavar="PATH:LINE"),
    option("text", metavar="TEXT"),
    option("--trace", help=DEFAULT_TRACE),
    flag("--removed", help="the line is one that the trace removed, counted in its base"),
)
def comment(cli: Invocation, arguments: Arguments) -> object:
    """Comment on a line of a trace. Its agent gets the comment at its next hook, as your words."""
    path, _, line = arguments.place.rpartition(":")
    if not path or not line.isdecimal():
        raise Usage(f"{arguments.place} is not PATH:LINE", "for example: src/pay.py:12")
    data = cli.call(api.comment, path, int(line), arguments.text, arguments.trace, removed=arguments.removed)
    _print(cli, data)
    return data


@command(
    "comments",
    TRACE,
    flag("--all", help="add those that are done"),
    option("--done", type=int, metavar="ID", help="mark this one as dealt with"),
    option("--reply", default="", metavar="TEXT", help="with --done: tell the reviewer how"),
    option("--reopen", type=int, metavar="ID", help="open this one again"),
)
def comments(cli: Invocation, arguments: Arguments) -> object:
    """List a trace's open review comments, or mark one as done."""
    if arguments.reply and arguments.done is None:
        raise Usage("--reply goes with --done", "add --done ID")
    if arguments.done is not None and arguments.reopen is not None:
        raise Usage("--done and --reopen exclude each other", "use one of them")
    if arguments.done is not None:
        changed = cli.call(api.comment_done, arguments.done, arguments.reply)
    elif arguments.reopen is not None:
        changed = cli.call(api.reopen_comment, arguments.reopen)
    else:
        data = cli.call(api.comments, arguments.trace, arguments.all)
        for each in data["comments"]:
            _print(cli, each)
        if not data["comments"]:
            cli.say(f"{data['trace']} has no {'' if arguments.all else 'open '}comments.")
        return data
    _print(cli, changed)
    return changed


def _print(cli: Invocation, comment: CommentData) -> None:
    notes = [comment["state"], *["removed line"] * comment["removed"], *["outdated"] * comment["outdated"]]
    place = f"{comment['path']}:{comment['line']}"
    cli.print(styled("yellow", str(comment["id"])), " ", styled("bold", place), f" ({', '.join(notes)})")
    if comment["quote"]:
        cli.print(styled("dim", f"  > {comment['quote']}"))
    for line in comment["text"].splitlines():
        cli.print("  ", line)
    for line in comment["reply"].splitlines():
        cli.print(styled("dim", "  reply: "), line)
