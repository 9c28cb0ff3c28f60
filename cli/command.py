"""Declare a command, and parse its arguments."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from overtrace.store.errors import Usage

from .catalog import COMMANDS

if TYPE_CHECKING:
    from .invocation import Invocation

Arguments = argparse.Namespace
# Prints for people through the invocation, and returns the `data` of `--json`.
Handler = Callable[["Invocation", Arguments], object]


class Option(NamedTuple):
    names: tuple[str, ...]
    settings: dict[str, Any]


class Command(NamedTuple):
    # One word, or several for a subcommand such as "story note".
    name: str
    handler: Handler
    options: tuple[Option, ...]
    # What may follow `--`, such as "PATH..."; it arrives as `arguments.rest`.
    rest: str | None

    @property
    def description(self) -> str:
        return "\n".join(
            line.removeprefix("    ") for line in (self.handler.__doc__ or "").strip().splitlines()
        )

    def parse(self, words: Sequence[str], rest: Sequence[str]) -> Arguments:
        parser = _Parser(
            prog=f"overtrace {self.name}",
            description=self.description,
            epilog="Every command also takes -C DIR and --json.",
            # A fixed width spares argparse from importing shutil to measure the terminal.
            formatter_class=lambda prog: argparse.RawDescriptionHelpFormatter(
                prog, max_help_position=30, width=100
            ),
            allow_abbrev=False,
        )
        for names, settings in self.options:
            parser.add_argument(*names, **settings)
        if self.rest and {"-h", "--help"} & set(words):
            parser.usage = f"{parser.format_usage().removeprefix('usage: ').rstrip()} [-- {self.rest}]"
        # Without a use of its own, `--` lets a name start with a dash.
        arguments, extra = parser.parse_known_args([*words, "--", *rest] if rest and not self.rest else words)
        if extra:
            where = f"; {self.rest} goes after --" if self.rest and not extra[0].startswith("-") else ""
            parser.error(f"unexpected {extra[0]}{where}")
        arguments.rest = list(rest) if self.rest else []
        return arguments


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Usage(message, f"see `{self.prog} --help`")


DEFINED: dict[str, Command] = {}


def command(name: str, *options: Option, rest: str | None = None) -> Callable[[Handler], Handler]:
    """The handler's docstring is the command's help."""

    def define(handler: Handler) -> Handler:
        DEFINED[name] = Command(name, handler, options, rest)
        return handler

    return define


def find_command(words: list[str]) -> tuple[Command, list[str]] | None:
    """The command or subcommand that the words start with, and the words after its name."""
    import_module(f"overtrace.cli.commands.{COMMANDS[words[0]][0]}")
    for length in range(len(words), 0, -1):
        if found := DEFINED.get(" ".join(words[:length])):
            return found, words[length:]
    return None


def option(*names: str, **settings: Any) -> Option:
    """Takes what `ArgumentParser.add_argument` takes."""
    return Option(names, settings)


def flag(*names: str, help: str) -> Option:
    return option(*names, action="store_true", help=help)


def optional_trace(help: str) -> Option:
    return option("trace", nargs="?", metavar="TRACE", help=help)


DEFAULT_TRACE = "default: the trace you are in, or the only open one"
TRACE = optional_trace(DEFAULT_TRACE)
REVISION_FORMS = "an id, TRACE, TRACE~N, TRACE@base, TRACE@KEY=VALUE or TRACE@{TIME}"
REVISION = option("revision", metavar="REV", help=REVISION_FORMS)


def pairs(words: Iterable[str] | None) -> dict[str, str]:
    found = {}
    for word in words or ():
        key, equals, found[key] = word.partition("=")
        if not equals:
            raise Usage(f"{word} is not KEY=VALUE", "for example: tests=pass")
    return found
