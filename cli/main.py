"""The `overtrace` program: find the command, run it, and report its result or its error."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from importlib import import_module

from overtrace.store.errors import NotFound, OvertraceError, Usage

from .catalog import COMMANDS, SECTIONS
from .command import DEFINED, Command
from .invocation import Invocation
from .terminal import escape, styled
from .upkeep import prune_if_due

SCHEMA = "overtrace/v1"
_LISTED_PATHS = 50
# How a command fails when it may not write to the store, mount, or make a namespace.
_BLOCKED = ("read-only", "readonly", "unable to open", "not permitted", "denied", "fusermount", "/dev/")
# Commands after which people look at the state of their work.
_REVIEWS = ("list", "status", "mount", "unmount", "run", "accept")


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
    invocation = Invocation(".", "--json" in words[:split])
    status = _run(invocation, words, split)
    # Any other status makes an agent show an error, and 2 makes it refuse the user's prompt.
    return 0 if invocation.command == "hook" else status


def _run(invocation: Invocation, words: Sequence[str], split: int) -> int:
    try:
        own = _take_folder([word for word in words[:split] if word != "--json"], invocation)
        data = _dispatch(invocation, own, words[split + 1 :])
        if "repo" in vars(invocation) and own[0] != "gc":
            prune_if_due(invocation.repo)
            if own[0] == "accept":
                from overtrace.ops.run.residents import after_accept

                after_accept(invocation.repo)
            if own[0] in _REVIEWS:
                _warn_of_sync(invocation)
            if own[0] in (*_REVIEWS, "log"):
                _warn_of_earlier_stores(invocation, only_open=own[0] not in ("list", "log"))
    except BrokenPipeError:
        raise
    except OSError as error:
        where = f": {os.fsdecode(error.filename)}" if isinstance(error.filename, str | bytes) else ""
        return _fail(
            invocation, OvertraceError(f"{error.strerror or error}{where}", "see `overtrace doctor`")
        )
    except OvertraceError as error:
        status = _fail(invocation, error)
        if isinstance(error, NotFound) and "repo" in vars(invocation):
            _warn_of_earlier_stores(invocation, only_open=False)
        return status
    if invocation.wants_json:
        _print_json({"ok": True, "data": {} if data is None else data})
    return invocation.exit_status


def _warn_of_sync(invocation: Invocation) -> None:
    from overtrace.ops.core.open_store import sync_troubles

    for trouble in sync_troubles(invocation.repo.store):
        invocation.say(styled("yellow", "warning: "), trouble, "; `overtrace sync` says more")


def _warn_of_earlier_stores(invocation: Invocation, only_open: bool) -> None:
    from overtrace.worktree import registry

    if not registry.earlier(invocation.repo.home, invocation.repo.worktree):
        return
    from overtrace.ops.upkeep.stores import describe_earlier, earlier_stores

    for store in earlier_stores(invocation.repo):
        if store["traces"] or not only_open:
            invocation.warn(describe_earlier(store))


def _take_folder(words: list[str], invocation: Invocation) -> list[str]:
    while "-C" in words:
        at = words.index("-C")
        if at + 1 == len(words):
            raise Usage("-C needs a folder", "for example: overtrace -C ~/project list")
        invocation.folder = os.path.join(invocation.folder, words[at + 1])
        del words[at : at + 2]
    return words


def _dispatch(invocation: Invocation, words: list[str], rest: Sequence[str]) -> object:
    if words[:1] == ["help"] and words[1:]:
        words = [*words[1:], "--help"]
    if words[:1] in ([], ["help"], ["-h"], ["--help"]):
        return _overview(invocation)
    if words[0] == "--version":
        from importlib.metadata import version

        invocation.print("overtrace ", version("overtrace"))
        return {"version": version("overtrace")}
    invocation.command = words[0]
    if words[0] not in COMMANDS:
        raise _unknown(words[0], list(COMMANDS), "overtrace")
    import_module(f"overtrace.cli.commands.{COMMANDS[words[0]][0]}")
    for length in range(len(words), 0, -1):
        if found := DEFINED.get(" ".join(words[:length])):
            return found.handler(invocation, found.parse(words[length:], rest))
    return _group(invocation, words)


def _overview(invocation: Invocation) -> object:
    invocation.print(
        "Run any coding agent in a private view of a git repository. Every edit is a checkpoint."
    )
    invocation.print()
    invocation.print("usage: overtrace [-C DIR] [--json] COMMAND ...")
    for title, section in SECTIONS.items():
        _print_section(invocation, title, {name: summary for name, (_, summary) in section.items()})
    invocation.print()
    invocation.print("Start with: overtrace run -- claude      Learn more: overtrace COMMAND --help")
    return {"commands": list(COMMANDS)}


def _group(invocation: Invocation, words: list[str]) -> object:
    """Help with a command, such as `story`, that only has subcommands."""
    group = words[0]
    for word in words[1:]:
        if word in ("-h", "--help"):
            break
        if not _members(f"{group} {word}"):
            raise _unknown(word, [name.split()[0] for name in _members(group)], f"overtrace {group}")
        group += f" {word}"
    summaries = {name: each.description.partition("\n")[0] for name, each in _members(group).items()}
    _print_section(invocation, f"usage: overtrace {group} COMMAND ...", summaries)
    return {"commands": list(summaries)}


def _members(group: str) -> dict[str, Command]:
    return {name[len(group) + 1 :]: each for name, each in DEFINED.items() if name.startswith(f"{group} ")}


def _print_section(invocation: Invocation, title: str, summaries: Mapping[str, str]) -> None:
    invocation.print()
    invocation.print(styled("bold", title))
    for name, summary in summaries.items():
        invocation.print("  ", styled("cyan", f"{name:<12}"), " ", summary)


def _unknown(word: str, known: list[str], program: str) -> Usage:
    from difflib import get_close_matches

    close = get_close_matches(word, known, 1)
    hint = f"did you mean `{program} {close[0]}`?" if close else f"`{program} --help` lists them"
    return Usage(f"{word} is not a command", hint)


def _fail(invocation: Invocation, error: OvertraceError) -> int:
    if any(word in str(error).lower() for word in _BLOCKED):
        from overtrace.agents.catalog import is_in_agents_sandbox

        from .forward import USE_THE_TOOLS

        if is_in_agents_sandbox(os.environ):
            error.hint = f"the agent's own sandbox blocks this command; {USE_THE_TOOLS}"
    if invocation.wants_json:
        _print_json({"ok": False, "error": error.to_json()})
    invocation.say(styled("red", "error: "), escape(error.message))
    # `lines` say more about each path than `paths` do.
    listed = error.details.get("lines") or error.details.get("paths")
    if isinstance(listed, list):
        for item in listed[:_LISTED_PATHS]:
            invocation.say("  ", item)
        if len(listed) > _LISTED_PATHS:
            invocation.say(f"  and {len(listed) - _LISTED_PATHS:,} more; --json lists them all")
    if error.hint:
        invocation.say(styled("yellow", "hint: "), error.hint)
    return error.exit_status


def _print_json(fields: dict[str, object]) -> None:
    import json

    print(json.dumps({"schema": SCHEMA, **fields}))
