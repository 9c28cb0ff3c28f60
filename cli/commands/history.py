"""`log`, `operations`, `show` and `ls`."""

from __future__ import annotations

import binascii
from typing import TYPE_CHECKING

from overtrace import api
from overtrace.cli.command import (
    REVISION_FORMS,
    TRACE,
    Arguments,
    command,
    flag,
    option,
    optional_trace,
    pairs,
)
from overtrace.cli.graph import draw
from overtrace.cli.invocation import Invocation
from overtrace.cli.terminal import clipped, count, local_time, some, styled
from overtrace.store.queries.revisions import split_file

if TYPE_CHECKING:
    from overtrace.ops.history.log import EntryData

_FIRST_PAGE = 50
_LIMIT = option("-n", type=int, metavar="N", help=f"at most N (default: {_FIRST_PAGE}, or all with --json)")
_NAMED_PATHS = 3
_LABEL_WIDTH = 40
# Annotations that overtrace makes on most checkpoints. `show` and --json have them.
_DETAILS = ("command", "merged", "model", "paired", "prompt", "session", "transcript")
_DETAIL_FAMILIES = ("git.", "state.", "tests.", "uncaptured.")


@command(
    "log",
    TRACE,
    option("--annotation", action="append", metavar="K=V", help="only checkpoints with this label"),
    _LIMIT,
    flag("--all", help="every trace, as one graph"),
    flag("--stat", help="with --json, add deleted files and line counts, as the listing has"),
    rest="PATH...",
)
def log(cli: Invocation, arguments: Arguments) -> object:
    """List checkpoints, newest first, with the process that made each.

    With paths, list those that changed them, across renames. Outside a trace and with none named, that
    covers every trace.
    """
    data = cli.call(
        api.log,
        trace=arguments.trace,
        annotations=pairs(arguments.annotation),
        limit=_limit(cli, arguments),
        paths=arguments.rest,
        all=arguments.all,
        stat=arguments.stat or not cli.wants_json,
    )
    if cli.wants_json:
        return data
    names_traces = arguments.rest or not data["trace"]
    for drawing, item in draw(data["checkpoints"], data["forks"]):
        if isinstance(item, str):
            cli.print(drawing, styled("cyan", item and f" {item}"))
        else:
            cli.print(drawing, " ", *_summary(item, names_traces))
    if data["more"] and arguments.n is None:
        cli.say(f"These are the newest {_FIRST_PAGE}; -n N shows more.")
    elif not data["checkpoints"] and not data["more"]:
        cli.say("No checkpoint matches.")
    if data["recovery"]:
        cli.note(data["recovery"])
    return data


def _limit(cli: Invocation, arguments: Arguments) -> int | None:
    return _FIRST_PAGE if arguments.n is None and not cli.wants_json else arguments.n


def _summary(checkpoint: EntryData, names_trace: bool) -> list[str]:
    process = checkpoint["process"]
    labels = (f"{key}={value}" for key, value in checkpoint["annotations"].items() if not _is_detail(key))
    deleted, added, removed = checkpoint["deleted"], checkpoint["added"] or 0, checkpoint["removed"] or 0
    gone = set(deleted)
    parts = [
        styled("yellow", checkpoint["id"][:10]),
        styled("dim", local_time(checkpoint["time"])),
        styled("cyan", checkpoint["trace"] if names_trace else ""),
        checkpoint["cause"],
        styled("magenta", process["name"] if process else ""),
        some([path for path in checkpoint["paths"] if path not in gone], _NAMED_PATHS),
        styled("red", f"deleted {some(deleted, _NAMED_PATHS)}" if deleted else ""),
        styled("dim", f"+{added:,} -{removed:,}" if added or removed else ""),
        styled("green", (checkpoint["commit"] or "")[:7]),
        styled("bold", checkpoint["message"].partition("\n")[0]),
        styled("green", " ".join(clipped(label, _LABEL_WIDTH) for label in labels)),
    ]
    return [piece for part in parts if part for piece in ("  ", part)][1:]


def _is_detail(key: str) -> bool:
    return key in _DETAILS or key.startswith(_DETAIL_FAMILIES)


@command("operations", optional_trace("default: the trace you are in, or else all"), _LIMIT)
def operations(cli: Invocation, arguments: Arguments) -> object:
    """List accepts, discards, restores, applies, reverts, merges, pulls and undos, newest first.

    `overtrace undo --operation ID` reverses any of them, and keeps later work.
    """
    data = cli.call(api.operations, trace=arguments.trace, limit=_limit(cli, arguments))
    for each in data["operations"]:
        notes = (
            f"  of {each['undoes']}" * bool(each["undoes"]),
            "  (undone)" * bool(each["undone_by"]),
            "  (on another machine)" * each["received"],
        )
        cli.print(
            *(styled("yellow", each["id"]), "  ", styled("dim", local_time(each["time"]))),
            *(f"  {each['kind']:<7}  ", styled("cyan", each["trace"])),
            *(f"  {some(each['paths'], 3)}".rstrip(), styled("dim", "".join(notes))),
        )
    if data["more"] and arguments.n is None:
        cli.say(f"These are the newest {_FIRST_PAGE}; -n N shows more.")
    elif not data["operations"] and not data["more"]:
        cli.say("No operation has been made. `overtrace log` lists edits.")
    return data


@command("show", option("revision", nargs="?", default="", metavar="REV[:PATH]", help=REVISION_FORMS))
def show(cli: Invocation, arguments: Arguments) -> object:
    """Describe a checkpoint, or write the exact bytes of one of its files."""
    revision, path = split_file(arguments.revision)
    if path is not None:
        return _show_file(cli, revision, path)
    data = cli.call(api.show, revision=revision)
    cli.print(styled("yellow", f"checkpoint {data['id']}"))
    process = data["process"]
    fields = {
        "trace": data["trace"],
        "time": local_time(data["time"]),
        "cause": data["cause"],
        "commit": data["commit"],
        "process": process and f"{process['command'] or process['name']} (pid {process['pid']})",
        "parent": data["parent"],
    }
    for name, value in (*fields.items(), *data["annotations"].items()):
        if value:
            cli.print(styled("dim", f"{name:<10} "), value)
    for title, lines in (
        ("message", data["message"].splitlines()),
        (count(len(data["paths"]), "changed path"), data["paths"]),
    ):
        if lines:
            cli.print()
            cli.print(styled("bold", title))
        for line in lines:
            cli.print("  ", line)
    return data


def _show_file(cli: Invocation, revision: str, path: str) -> object:
    whole = bytearray()
    offset: int | None = 0
    while offset is not None:
        page = cli.call(api.read_file, revision=revision, path=path, offset=offset)
        revision, offset = page["checkpoint"], page["next"]
        content = binascii.a2b_base64(page["base64"])
        cli.write(content)
        if cli.wants_json:
            whole += content
    return {**page, "offset": 0, "base64": binascii.b2a_base64(whole, newline=False).decode()}


@command(
    "ls",
    option("revision", nargs="?", metavar="REV", help=REVISION_FORMS),
    flag("-l", "--long", help="add each file's permissions and size"),
    rest="PATH...",
)
def ls(cli: Invocation, arguments: Arguments) -> object:
    """List a checkpoint's files. An empty folder ends with a slash."""
    data = cli.call(api.list_files, revision=arguments.revision, paths=arguments.rest)
    for file in data["files"]:
        details = f"{file['kind']:<7} {file['mode']} {file['size']:>12,}  " if arguments.long else ""
        cli.print(details, file["path"], "/" if file["kind"] == "folder" else "")
    return data
