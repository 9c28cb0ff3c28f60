"""`restore`, `undo`, `revert`, `apply`, `merge` and `pull`."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from overtrace import api
from overtrace.cli.command import REVISION, TRACE, Arguments, command, flag, option, optional_trace
from overtrace.cli.invocation import Invocation
from overtrace.cli.terminal import count, some, styled
from overtrace.store.errors import Conflict, Usage

from .accept import EXPECT, MARKERS, print_left_over
from .review import print_conflicts

if TYPE_CHECKING:
    from overtrace.ops.core.transitions import Outcome
    from overtrace.ops.history.merge import MergeData


@command(
    "restore",
    REVISION,
    option("--to", metavar="DIR", help="a new or empty folder; default: one beside the worktree"),
    flag("--in-place", help="rewind REV's own trace, or the worktree, instead"),
    EXPECT,
    rest="PATH...",
)
def restore(cli: Invocation, arguments: Arguments) -> object:
    """Get a checkpoint's files back, in a new folder whose path is printed.

    A checkpoint of the worktree comes back as a git checkout, with the HEAD and the index that it had.
    --in-place rewinds the checkpoint's own trace, mounted or not. That is itself a checkpoint, so nothing is
    lost and `overtrace undo` reverses it. Files that no checkpoint holds stay as they are.
    """
    data = cli.call(
        api.restore,
        revision=arguments.revision,
        to=arguments.to,
        in_place=arguments.in_place,
        paths=arguments.rest,
        expect=arguments.expect,
    )
    if arguments.in_place:
        _report(cli, f"Restored {data['restored'][:10]} in", data)
    else:
        cli.print(data["path"])
        cli.say(f"Restored {count(data['files'], 'file')} of {data['restored'][:10]}.")
        for path in data["without_git"]:
            cli.say(path, " is a plain folder: git no longer has the commit that it was at.")
    return data


@command(
    "undo",
    optional_trace("default: the trace you are in, or else any"),
    option("--operation", metavar="ID", help="reverse this one, as `overtrace operations` lists it"),
    MARKERS,
)
def undo(cli: Invocation, arguments: Arguments) -> object:
    """Reverse the last accept, discard, restore, apply, revert, merge or pull, and keep the edits made since.

    Run it again to reverse the undo.
    """
    data = cli.call(api.undo, trace=arguments.trace, markers=arguments.markers, operation=arguments.operation)
    if data["undone"] == "discard" and data["others"]:
        cli.print("Undid the discard of ", styled("bold", some([data["trace"], *data["others"]], 20)))
    else:
        _report(cli, f"Undid the {data['undone']} in", data)
    if data["recovery"]:
        cli.note(data["recovery"])
    if data["others"] and data["undone"] != "discard":
        cli.print(
            "Its rivals are open again: " if data["undone"] == "accept" else "And in ",
            some(data["others"], 20),
        )
    print_conflicts(cli, data["conflicts"])
    return data


@command("revert", REVISION, MARKERS)
def revert(cli: Invocation, arguments: Arguments) -> object:
    """Take back the change that one checkpoint made, in its trace or the worktree, and keep later ones."""
    data = cli.call(api.revert, revision=arguments.revision, markers=arguments.markers)
    return _report_merge(cli, f"Reverted {arguments.revision} in", data)


@command(
    "apply",
    REVISION,
    option("--onto", metavar="TRACE", help="a trace or `worktree`; default: the trace you are in"),
    MARKERS,
)
def apply(cli: Invocation, arguments: Arguments) -> object:
    """Make the change that one checkpoint made, in another trace or the worktree: all of it, or nothing."""
    data = cli.call(api.apply, revision=arguments.revision, onto=arguments.onto, markers=arguments.markers)
    return _report_merge(cli, f"Applied {arguments.revision} to", data)


@command(
    "merge",
    option("traces", nargs="+", metavar="TRACE", help="the traces whose work to take; they stay as they are"),
    option("--into", metavar="TRACE", help="default: the trace you are in"),
    MARKERS,
)
def merge(cli: Invocation, arguments: Arguments) -> object:
    """Merge the work of traces into another, as one checkpoint. A conflict writes nothing."""
    data = cli.call(api.merge, traces=arguments.traces, into=arguments.into, markers=arguments.markers)
    return _report_merge(cli, f"Merged {some(arguments.traces)} into", data)


@command(
    "pull",
    TRACE,
    flag("--follow", help="keep pulling untouched files, until Ctrl-C"),
    flag("--refs", help="update only its branches, tags and remotes, as `git fetch` would"),
    flag("--worktree", help="merge the worktree's files, also into a trace that began at another ref"),
    MARKERS,
)
def pull(cli: Invocation, arguments: Arguments) -> object:
    """Bring the worktree's changes into a trace, and make its present state the trace's base.

    Git inside the trace, and its view of dependency folders, catch up too. A trace that began at another
    git ref than the worktree's gets that ref's new commits instead.
    """
    if arguments.refs:
        return _pull_refs(cli, arguments)
    data: Any = {"trace": arguments.trace, "paths": [], "conflicts": []}
    try:
        data = cli.call(
            api.pull, trace=arguments.trace, markers=arguments.markers, worktree=arguments.worktree
        )
        _report(cli, f"Pulled {data['source'] or 'the worktree'} into", data)
        if data["source"] and not arguments.follow:
            cli.say("The trace began there. `--worktree` merges the worktree's files instead.")
        print_conflicts(cli, data["conflicts"])
    except Conflict:
        if not arguments.follow:
            raise
        cli.note("some changes conflict, so only untouched files are pulled")
    if arguments.follow:
        cli.say("Following the worktree. Ctrl-C stops.")
        with suppress(KeyboardInterrupt):
            for step in api.follow(cli.repo, arguments.trace):
                cli.say("pulled ", some(step["paths"]))
                data = {**data, **step, "paths": sorted({*data["paths"], *step["paths"]})}
    return data


def _pull_refs(cli: Invocation, arguments: Arguments) -> object:
    if arguments.follow or arguments.markers or arguments.worktree:
        raise Usage("--refs changes no file", "leave out --follow, --markers and --worktree")
    data = cli.call(api.pull_refs, trace=arguments.trace)
    updated, kept = ([name.split("/", 2)[-1] for name in data[key]] for key in ("refs", "kept_refs"))
    cli.print("Updated the refs of ", styled("bold", data["trace"]), ": ", some(updated) or "none has moved")
    if data["switched_to"]:
        cli.say(f"Its work is now on the branch {data['switched_to']}, ready for `git rebase`.")
    if kept:
        cli.say(f"Left as the trace has them: {some(kept)}. The worktree's HEAD is `real/HEAD` there.")
    return data


def _report_merge(cli: Invocation, action: str, data: MergeData) -> MergeData:
    _report(cli, action, data)
    print_conflicts(cli, data["conflicts"])
    return data


def _report(cli: Invocation, action: str, data: Outcome) -> None:
    changed = some(data["paths"]) if data["paths"] else "no file changed"
    cli.print(action, " ", styled("bold", data["trace"]), ": ", changed)
    print_left_over(cli, data)
