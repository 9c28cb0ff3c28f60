"""`status` and `diff`."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from overtrace import api
from overtrace.cli.command import DEFAULT_TRACE, TRACE, Arguments, command, flag, option
from overtrace.cli.invocation import Invocation
from overtrace.cli.terminal import count, some, styled
from overtrace.store.errors import Usage

if TYPE_CHECKING:
    from overtrace.ops.review.status import ChangeData, FileData

_KIND_STYLES = {"added": "green", "modified": "yellow", "deleted": "red", "renamed": "cyan"}
_LINE_STYLES = {"+": "green", "-": "red", "\\": "dim"}
_BAR = 40
_LISTED_UNCAPTURED = 20


@command("status", TRACE, rest="PATH...")
def status(cli: Invocation, arguments: Arguments) -> object:
    """List what differs from the trace's base, and what it wrote that no checkpoint holds."""
    data = cli.call(api.status, trace=arguments.trace, paths=arguments.rest)
    changes = count(len(data["changes"]), "change") if data["changes"] else "no changes"
    cli.print(styled("bold", data["trace"]), f" ({data['state']}): {changes}")
    print_changes(cli, data["changes"])
    print_conflicts(cli, data["conflicts"])
    print_uncaptured(cli, data["uncaptured_reasons"])
    if not data["is_uncaptured_known"]:
        cli.print(styled("yellow", "Uncaptured files are not listed: "), "another version has it mounted.")
        cli.print(f"  To see them: overtrace unmount {data['trace']}")
    if lost := data["lost_packages"]:
        cli.print(styled("yellow", "Changed in the worktree, and could not be kept: "), some(lost))
        cli.print(f"  Install them in the trace, or take the worktree's: overtrace pull {data['trace']}")
    if data["accepted_changes"]:
        landed = count(len(data["accepted_changes"]), "change")
        cli.say(f"Accepted so far: {landed}. To see that: overtrace diff {data['trace']} --accepted")
    return data


@command(
    "diff",
    option("revision", nargs="?", metavar="REV", help=DEFAULT_TRACE),
    option("other", nargs="?", metavar="REV", help="compare with this, not with the base"),
    flag("--accepted", help="show what the trace's accepts have landed"),
    flag("--stat", help="count the changed lines of each file"),
    flag("--tool", help="open the change in the tool that `git difftool` uses"),
    rest="PATH...",
)
def diff(cli: Invocation, arguments: Arguments) -> object:
    """Show a change as a patch. One REV is compared with its base.

    Piped or redirected, the output is exact and `git apply` takes it. On a terminal, each hunk shows the id
    that `accept --hunk` and `discard --hunk` take.
    """
    if arguments.tool and arguments.accepted:
        raise Usage(
            "--tool compares two checkpoints, and --accepted can span several", "leave out one of them"
        )
    is_exact = not (sys.stdout.isatty() or cli.wants_json or arguments.stat or arguments.tool)
    data = cli.call(
        api.diff,
        revision=arguments.revision,
        other=arguments.other,
        paths=arguments.rest,
        binary=is_exact,
        accepted=arguments.accepted,
    )
    if arguments.tool and not cli.wants_json:
        from overtrace.cli.difftool import open_tool

        open_tool(cli.repo, data)
    elif arguments.stat:
        _print_stat(cli, data["files"])
    elif is_exact:
        _write_patch(cli, data["files"])
    elif not cli.wants_json:
        for file in data["files"]:
            _print_file(cli, file)
    return data


def print_changes(cli: Invocation, changes: Sequence[ChangeData]) -> None:
    for change in changes:
        cli.print("  ", styled(_KIND_STYLES[change["kind"]], f"{change['kind']:<10}"), _name(change))


def print_conflicts(cli: Invocation, conflicts: list[dict[str, str]]) -> None:
    if conflicts:
        cli.print(styled("red", "Conflicts for you to resolve:"))
    for conflict in conflicts:
        cli.print("  ", conflict["path"], ": ", conflict["reason"])


def print_uncaptured(cli: Invocation, reasons: Mapping[str, str]) -> None:
    if not reasons:
        return
    cli.print("Not captured (`overtrace accept -- PATH` takes one by name):")
    # Caches can number hundreds, and must not crowd out a file that someone will miss.
    ordered = sorted(reasons, key=lambda path: reasons[path] == "dependency")
    for path in ordered[:_LISTED_UNCAPTURED]:
        cli.print("  ", styled("dim", f"{reasons[path]:<12}"), path)
    if len(ordered) > _LISTED_UNCAPTURED:
        cli.print(f"  and {len(ordered) - _LISTED_UNCAPTURED:,} more; --json lists them all")


def _name(change: ChangeData) -> str:
    path = change["path"] + "/" * (change["type"] == "folder")
    return f"{change['old_path']} -> {path}" if change["old_path"] else path


def _write_patch(cli: Invocation, files: Sequence[FileData]) -> None:
    for file in files:
        cli.write(os.fsencode(file["patch"]))
        if file["binary"] and "\nBinary files " in file["patch"]:
            cli.say(file["path"], " is too large for `diff`; `overtrace export --patch` includes it")


def _print_file(cli: Invocation, file: FileData) -> None:
    if not file["patch"]:
        modes = " -> ".join(mode[2:] for mode in (file["old_mode"], file["new_mode"]) if mode)
        cli.print(styled("bold", f"{file['kind']} {_name(file)} (mode {modes})"))
    ids = (hunk["id"] for hunk in file["hunks"])
    in_header = True
    for line in file["patch"].split("\n")[:-1]:
        if line.startswith("@@"):
            in_header = False
            cli.print(styled("cyan", line), styled("dim", f" hunk {next(ids)}"))
        elif in_header or line.startswith("diff"):
            in_header = True
            cli.print(styled("bold", line.rstrip("\t")))
        else:
            text = line[0] + line[1:].expandtabs()
            cli.print(styled(_LINE_STYLES[line[0]], text) if line[0] != " " else text)


def _print_stat(cli: Invocation, files: Sequence[FileData]) -> None:
    width = min(60, max((len(_name(file)) for file in files), default=0))
    most = max([_BAR, *(file["added"] + file["removed"] for file in files)])
    for file in files:
        size = "binary" if file["binary"] else file["added"] + file["removed"]
        added, removed = (-(-lines * _BAR // most) for lines in (file["added"], file["removed"]))
        bar = (" ", styled("green", "+" * added), styled("red", "-" * removed)) if added or removed else ()
        cli.print(f" {_name(file):<{width}} | {size:>6}", *bar)
    added, removed = sum(file["added"] for file in files), sum(file["removed"] for file in files)
    cli.print(f" {count(len(files), 'file')} changed, {count(added, 'line')} added, {removed:,} removed")
