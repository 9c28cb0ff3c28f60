"""What `run`, `test` and `bisect` share: the sandbox's options, and their output."""

from __future__ import annotations

from typing import TYPE_CHECKING

from overtrace.cli.command import Arguments, flag, option
from overtrace.cli.invocation import Invocation
from overtrace.cli.terminal import styled

from . import network_options

if TYPE_CHECKING:
    from overtrace.ops.run.confinement import Confinement

CONFINEMENT = (
    option("--agent", metavar="NAME", help="give CMD the login and settings of this agent, such as claude"),
    *network_options.OPTIONS,
    option("--readable", action="append", default=[], metavar="PATH", help="show one more path"),
    option("--writable", action="append", default=[], metavar="PATH", help="let CMD write there, for real"),
    option("--env", action="append", default=[], metavar="NAME", help="pass a variable that looks secret"),
    flag("--no-sandbox", help="run CMD in the mount with all your rights"),
)


def confinement(arguments: Arguments) -> Confinement:
    return {
        "agent": arguments.agent,
        "network": not arguments.no_net,
        "sandbox": not arguments.no_sandbox,
        "readable": arguments.readable,
        "writable": arguments.writable,
        "env": arguments.env,
        "host_ports": arguments.host_port,
        "allow_hosts": arguments.allow_host,
        "host_net": arguments.host_net,
    }


def output_streams(cli: Invocation) -> tuple[int, int]:
    """With --json, stdout is for the one object alone."""
    return 2 if cli.wants_json else 1, 2


def say_next(cli: Invocation, steps: dict[str, str]) -> None:
    width = max(map(len, steps))
    for words, purpose in steps.items():
        cli.say("  ", styled("cyan", f"overtrace {words:<{width}}"), styled("dim", f"  # {purpose}"))
