"""The network options of `run`, `test` and `bisect`, and what those commands say about the network."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from overtrace.cli.command import flag, option
from overtrace.cli.invocation import Invocation
from overtrace.cli.terminal import styled

if TYPE_CHECKING:
    from overtrace.overlayfs.network.policy import Report

OPTIONS = (
    option("--host-port", action="append", default=[], metavar="PORT", help="open one of the host's ports"),
    option("--allow-host", action="append", default=[], metavar="HOST", help="reach only the hosts named so"),
    flag("--host-net", help="use the host's network, unconfined"),
    flag("--no-net", help="turn the network off"),
)


def say_news(cli: Invocation) -> Callable[[Report], None]:
    """A callback that says each preview and problem once, when the screen allows."""
    said: set[str] = set()

    def say(report: Report) -> None:
        from overtrace.overlayfs.network.summary import news

        for line in () if _is_full_screen() else news(report):
            if line not in said:
                said.add(line)
                cli.say(line)

    return say


def say_summary(cli: Invocation, report: Report, has_failed: bool) -> None:
    from overtrace.overlayfs.network.summary import summary

    for line in summary(report, has_failed):
        cli.say(line if line.startswith("Reached") else styled("yellow", line))


def _is_full_screen() -> bool:
    """A line of ours would garble an agent's or an editor's screen. Those programs leave canonical mode."""
    import termios

    return sys.stderr.isatty() and not termios.tcgetattr(sys.stderr)[3] & termios.ICANON
