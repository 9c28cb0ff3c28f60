"""`log`, `show` and `ls`."""

from __future__ import annotations

import binascii
from typing import TYPE_CHECKING

from overtrace import api
from overtrace.cli.command import TRACE, Arguments, command, flag, option, pairs
from overtrace.cli.graph import draw
from overtrace.cli.invocation import Invocation
from overtrace.cli.terminal import count, local_time, some, styled
from overtrace.store.queries.revisions import split_file

if TYPE_CHECKING:
    from overtrace.ops.history.log import EntryData

_REV = "an id, TRACE, TRACE~N, TRACE@base, TRACE@KEY=VALUE or TRACE@{TIME}"
_FIRST_PAGE = 50
_NAMED_PATHS = 3
_LABEL_WIDTH = 40
# Annotations that overtrace makes on most checkpoints. `show` and --json have them.
_DETAILS = ("command", "merged", "model", "paired", "prompt", "session", "transcript")
_DETAIL_FAMILIES = ("git.", "state.", "tests.", "uncaptured.")


@command(
    "log",
    TRACE,
    option("--annotation", action="append", metavar="K=V", help="only checkpoints with this label"),
    option("-n", type=int, metavar="N", help=f"at most N (default: {_FIRST_PAGE}, or all with --json)"),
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
        limit=_FIRST_PAGE if arguments.n is None and not cli.wants_json else arguments.n,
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
        cli.say(styled("yellow", "note: "), data["recovery"])
    return data


def _summary(checkpoint: EntryData, names_trace: bool) -> list[str]:
    process = checkpoint["process"]
    labels = (f"{key}={value}" for key, value in checkpoint["annotations"].items() if not _is_detail(key))
    deleted, added, removed = (
        checkpoint.get("deleted", []),
        checkpoint.get("added") or 0,
        checkpoint.get("removed") or 0,
    )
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
        styled("green", " ".join(_clipped(label) for label in labels)),
    ]
    return [piece for part in parts if part for piece in ("  ", part)][1:]


def _is_detail(key: str) -> bool:
    return key in _DETAILS or key.startswith(_DETAIL_FAMILIES)


def _clipped(text: str) -> str:
    return text if len(text) <= _LABEL_WIDTH else f"{text[: _LABEL_WIDTH - 1]}…"


@command("show", option("revision", nargs="?", default="", metavar="REV[:PATH]", help=_REV))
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
    option("revision", nargs="?", metavar="REV", help=_REV),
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
