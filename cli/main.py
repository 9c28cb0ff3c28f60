"""The `overtrace` program: find the command, run it, and report its result or its error."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence

from overtrace.store.errors import NotFound, OvertraceError, Usage

from .after_command import after_success, warn_of_earlier_stores
from .catalog import COMMANDS, SECTIONS
from .command import DEFINED, Command, find_command
from .invocation import Invocation
from .terminal import escape, styled

SCHEMA = "overtrace/v1"
_LISTED_PATHS = 50
# How a command fails when it may not write to the store, mount, or make a namespace.
_BLOCKED = ("read-only", "readonly", "unable to open", "not permitted", "denied", "fusermount", "/dev/")


def run_to_the_end(words: Sequence[str]) -> int:
    """The exit status, once the output has gone out or its reader has left."""
    try:
        status = run(words)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader has what it wanted, as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    return status


def run(words: Sequence[str]) -> int:
    split = words.index("--") if "--" in words else len(words)
    cli = Invocation(".", "--json" in words[:split])
    status = _run(cli, words, split)
    # Any other status makes an agent show an error, and 2 makes it refuse the user's prompt.
    return 0 if cli.command == "hook" else status


def _run(cli: Invocation, words: Sequence[str], split: int) -> int:
    try:
        data = _dispatch(cli, cli.take_common_options(words[:split]), words[split + 1 :])
        if cli.has_opened_repo:
            after_success(cli)
    except BrokenPipeError:
        raise
    except OSError as error:
        where = f": {os.fsdecode(error.filename)}" if isinstance(error.filename, str | bytes) else ""
        return _fail(cli, OvertraceError(f"{error.strerror or error}{where}", "see `overtrace doctor`"))
    except OvertraceError as error:
        status = _fail(cli, error)
        if isinstance(error, NotFound) and cli.has_opened_repo:
            warn_of_earlier_stores(cli, only_open=False)
        return status
    if cli.wants_json:
        _print_json({"ok": True, "data": {} if data is None else data})
    return cli.exit_status


def _dispatch(cli: Invocation, words: list[str], rest: Sequence[str]) -> object:
    if words[:1] == ["help"] and words[1:]:
        words = [*words[1:], "--help"]
    if words[:1] in ([], ["help"], ["-h"], ["--help"]):
        return _overview(cli)
    if words[0] == "--version":
        from importlib.metadata import version

        cli.print("overtrace ", version("overtrace"))
        return {"version": version("overtrace")}
    cli.command = words[0]
    if words[0] not in COMMANDS:
        raise _unknown(words[0], list(COMMANDS), "overtrace")
    if found := find_command(words):
        command, arguments = found
        return command.handler(cli, command.parse(arguments, rest))
    return _group(cli, words)


def _overview(cli: Invocation) -> object:
    cli.print("Run any coding agent in a private view of a git repository. Every edit is a checkpoint.")
    cli.print()
    cli.print("usage: overtrace [-C DIR] [--json] COMMAND ...")
    for title, section in SECTIONS.items():
        _print_section(cli, title, {name: summary for name, (_, summary) in section.items()})
    cli.print()
    cli.print("Start with: overtrace run -- claude      Learn more: overtrace COMMAND --help")
    return {"commands": list(COMMANDS)}


def _group(cli: Invocation, words: list[str]) -> object:
    """Help with a command, such as `story`, that only has subcommands."""
    group = words[0]
    for word in words[1:]:
        if word in ("-h", "--help"):
            break
        if not _members(f"{group} {word}"):
            raise _unknown(word, [name.split()[0] for name in _members(group)], f"overtrace {group}")
        group += f" {word}"
    summaries = {name: each.description.partition("\n")[0] for name, each in _members(group).items()}
    _print_section(cli, f"usage: overtrace {group} COMMAND ...", summaries)
    return {"commands": list(summaries)}


def _members(group: str) -> dict[str, Command]:
    return {name[len(group) + 1 :]: each for name, each in DEFINED.items() if name.startswith(f"{group} ")}


def _print_section(cli: Invocation, title: str, summaries: Mapping[str, str]) -> None:
    cli.print()
    cli.print(styled("bold", title))
    for name, summary in summaries.items():
        cli.print("  ", styled("cyan", f"{name:<12}"), " ", summary)


def _unknown(word: str, known: list[str], program: str) -> Usage:
    from difflib import get_close_matches

    close = get_close_matches(word, known, 1)
    hint = f"did you mean `{program} {close[0]}`?" if close else f"`{program} --help` lists them"
    return Usage(f"{word} is not a command", hint)


def _fail(cli: Invocation, error: OvertraceError) -> int:
    if any(word in str(error).lower() for word in _BLOCKED):
        from overtrace.agents.catalog import is_in_agents_sandbox

        from .forward import USE_THE_TOOLS

        if is_in_agents_sandbox(os.environ):
            error.hint = f"the agent's own sandbox blocks this command; {USE_THE_TOOLS}"
    if cli.wants_json:
        _print_json({"ok": False, "error": error.to_json()})
    cli.say(styled("red", "error: "), escape(error.message))
    for item in error.listed[:_LISTED_PATHS]:
        cli.say("  ", item)
    if len(error.listed) > _LISTED_PATHS:
        cli.say(f"  and {len(error.listed) - _LISTED_PATHS:,} more; --json lists them all")
    if error.hint:
        cli.say(styled("yellow", "hint: "), error.hint)
    return error.exit_status


def _print_json(fields: dict[str, object]) -> None:
    import json

    print(json.dumps({"schema": SCHEMA, **fields}))
