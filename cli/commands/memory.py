"""`memory`, with the arguments and the output of git-as-memory's `gam`."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from overtrace import api
from overtrace.cli.command import Arguments, Handler, Option, command, flag, option
from overtrace.cli.invocation import Invocation
from overtrace.cli.terminal import escape
from overtrace.store.errors import Usage
from overtrace.story.memory.store import DEFAULT_REF, LARGEST_MEMORY

_ID = option("id", metavar="ID", help="an id, or TYPE/ID")
_TYPE = option("--type", help="where several types have this id")
_ALL = flag("--all", help="include deleted memories")
_GIT = option("--git", action="store_true", required=True, help="exchange with the ref in git")


def _memory(name: str, *options: Option) -> Callable[[Handler], Handler]:
    define = command(
        f"memory {name}",
        *options,
        option("--repo", metavar="DIR", help="the same as -C DIR"),
        option("--ref", default=DEFAULT_REF, help="each ref's name is a separate set of memories"),
    )

    def with_repo_option(handler: Handler) -> Handler:
        @wraps(handler)
        def run(cli: Invocation, arguments: Arguments) -> object:
            arguments.files_folder = cli.folder  # unlike -C, --repo does not move the files that are named
            cli.folder = os.path.join(cli.folder, arguments.repo or ".")
            return handler(cli, arguments)

        define(run)
        return handler

    return with_repo_option


@_memory("init")
def init(cli: Invocation, arguments: Arguments) -> object:
    """Do nothing but confirm that memory is ready."""
    return _print_json(cli, cli.call(api.memory_init, ref=arguments.ref))


@_memory(
    "write",
    option("content", nargs="*", metavar="TEXT", help="what to remember"),
    flag("--stdin", help="read the text from stdin"),
    option("--id", help="default: the time and a hash of the text"),
    option("--type", default="semantic", help="such as semantic, episodic or procedural; default: semantic"),
    option("--tag", action="append", default=[], help="can be repeated"),
    option("--confidence", type=float, metavar="NUMBER", help="how sure this is, usually from 0 to 1"),
    option("--source", metavar="TEXT", help="where it was learnt"),
    option("--source-file", metavar="FILE", help="read the source from a file"),
    option("--events-file", metavar="FILE", help="JSON lines to keep with it"),
    option("--metadata", metavar="JSON", help="any further fields"),
    option("--message", metavar="TEXT", help="the line in its history"),
)
def write(cli: Invocation, arguments: Arguments) -> object:
    """Write a memory, or a new version of one. Secrets are scrubbed."""
    try:
        metadata = json.loads(arguments.metadata) if arguments.metadata else None
    except (ValueError, RecursionError) as error:
        raise Usage(
            f"--metadata is not JSON: {error}", """for example: --metadata '{"area": "auth"}'"""
        ) from None
    read_file = partial(_read_file, arguments.files_folder)
    written = cli.call(
        api.memory_write,
        content=_read(sys.stdin.fileno(), "stdin") if arguments.stdin else " ".join(arguments.content),
        id=arguments.id,
        type=arguments.type,
        tags=arguments.tag,
        confidence=arguments.confidence,
        source=read_file(arguments.source_file) if arguments.source_file else arguments.source,
        events=read_file(arguments.events_file) if arguments.events_file else None,
        metadata=metadata,
        message=arguments.message,
        ref=arguments.ref,
    )
    return _print_json(cli, written)


@_memory("list", _ALL)
def list_all(cli: Invocation, arguments: Arguments) -> object:
    """List memories, newest first."""
    return _print_rows(cli, cli.call(api.memory_list, all=arguments.all, ref=arguments.ref))


@_memory(
    "glob",
    option("pattern", nargs="?", default="*", metavar="PATTERN", help="for TYPE/ID or for the id"),
    _ALL,
    flag("--files", help="list the paths that they have in git"),
)
def glob(cli: Invocation, arguments: Arguments) -> object:
    """List the memories whose name fits a shell pattern."""
    matches = cli.call(
        api.memory_glob,
        pattern=arguments.pattern,
        all=arguments.all,
        files=arguments.files,
        ref=arguments.ref,
    )
    for match in matches:
        for line in match.get("files", [match["key"]]):
            cli.print(line)
    return matches


@_memory("show", _ID, _TYPE, _ALL)
@_memory("read", _ID, _TYPE, _ALL)
def read(cli: Invocation, arguments: Arguments) -> object:
    """Print one memory."""
    entry = cli.call(
        api.memory_read, id=arguments.id, type=arguments.type, all=arguments.all, ref=arguments.ref
    )
    record = entry["record"]
    cli.print("# ", record["id"])
    facts = {
        "type": record["type"],
        "updated": record["updated_at"],
        "tags": ", ".join(record.get("tags", [])),
    }
    for name, value in (facts | {"deleted": record.get("deleted_at")}).items():
        if value:
            cli.print(name, ": ", value)
    source = f"\n\n## Source\n\n{entry['sourceMarkdown']}" if entry.get("sourceMarkdown") else ""
    for line in f"\n{record['content']}{source}".split("\n"):
        _print_columns(cli, *line.split("\t"))
    return entry


@_memory("search", option("query", nargs="+", metavar="WORD", help="each must occur"), _ALL)
def search(cli: Invocation, arguments: Arguments) -> object:
    """Find the memories that contain every word."""
    query = " ".join(arguments.query)
    return _print_rows(cli, cli.call(api.memory_search, query=query, all=arguments.all, ref=arguments.ref))


@_memory("history", _ID, _TYPE)
def history(cli: Invocation, arguments: Arguments) -> object:
    """List the changes to a memory, newest first."""
    rows = cli.call(api.memory_history, id=arguments.id, type=arguments.type, ref=arguments.ref)
    for row in rows:
        _print_columns(cli, row["commit"][:12], row["date"], row["subject"])
    return rows


@_memory("delete", _ID, _TYPE)
def delete(cli: Invocation, arguments: Arguments) -> object:
    """Mark a memory as deleted. --all still shows it."""
    return _print_json(
        cli, cli.call(api.memory_delete, id=arguments.id, type=arguments.type, ref=arguments.ref)
    )


@_memory("purge", _ID, _TYPE)
def purge(cli: Invocation, arguments: Arguments) -> object:
    """Remove a memory from every list. Its history stays."""
    return _print_json(
        cli, cli.call(api.memory_purge, id=arguments.id, type=arguments.type, ref=arguments.ref)
    )


@_memory("import", _GIT)
def import_git(cli: Invocation, arguments: Arguments) -> object:
    """Take in the memories and history of gam's ref."""
    return _print_json(cli, cli.call(api.memory_import, ref=arguments.ref))


@_memory("export", _GIT)
def export_git(cli: Invocation, arguments: Arguments) -> object:
    """Write the memories and their history to gam's ref, under .git."""
    return _print_json(cli, cli.call(api.memory_export, ref=arguments.ref))


def _read_file(folder: str, name: str) -> str:
    return _read(os.path.join(folder, name), name)


def _read(file: str | int, name: str) -> str:
    """One character too many is enough for the memory to be refused."""
    try:
        with open(file, encoding="utf-8-sig", closefd=isinstance(file, str)) as stream:
            return stream.read(LARGEST_MEMORY + 1)
    except UnicodeDecodeError:
        raise Usage(f"{name} is not UTF-8 text", "save it as UTF-8") from None


def _print_rows(cli: Invocation, entries: list[Any]) -> object:
    for record in (entry["record"] for entry in entries):
        type = record["type"] + (" deleted" if record.get("deleted_at") else "")
        _print_columns(cli, record["id"], type, record["updated_at"], record["content"].rstrip("\n"))
    return entries


def _print_columns(cli: Invocation, *columns: str) -> None:
    cli.write("\t".join(map(escape, columns)).encode() + b"\n")


def _print_json(cli: Invocation, data: object) -> object:
    cli.write(json.dumps(data, indent=2).encode() + b"\n")
    return data
