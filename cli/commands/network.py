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
_MOST_LINES = 20
# The kernel gives ports from here up to whoever takes any, as test suites do by the hundred.
_FIRST_EPHEMERAL = 32768
_MOST_EPHEMERAL = 3


class NetworkNews:
    """Says each preview and problem once: at once if the screen allows, or else in the summary."""

    def __init__(self, cli: Invocation) -> None:
        self._cli = cli
        self._said: set[str] = set()

    def __call__(self, report: Report) -> None:
        if _is_full_screen():
            return
        random = [each for each in report["ports"] if each["port"] >= _FIRST_EPHEMERAL][_MOST_EPHEMERAL:]
        previews = [f"Port {p['port']} is at {p['url']}" for p in report["ports"] if p not in random]
        self._say_once([*previews, *report["problems"]], str)

    def sum_up(self, report: Report, has_failed: bool) -> None:
        cli, is_listed = self._cli, report["network"] == "listed"
        self._said.difference_update(report["problems"])  # by now they may have scrolled away
        self._say_once(report["problems"], lambda text: styled("yellow", text))
        if is_listed:
            cli.say(f"Reached: {', '.join(report['reached']) or 'nothing'}")
        refused = report["refused"] if has_failed or is_listed else []
        for each in refused[:_MOST_LINES]:
            cli.say(f"Refused: {each['target']}; allow it with ", styled("cyan", each["option"]))
        if len(refused) > _MOST_LINES:
            cli.say(f"Refused: {len(refused) - _MOST_LINES:,} more, which --json lists")

    def _say_once(self, lines: list[str], style: Callable[[str], object]) -> None:
        for text in lines:
            if text not in self._said:
                self._said.add(text)
                self._cli.say(style(text))


def _is_full_screen() -> bool:
    """A line of ours would garble an agent's or an editor's screen. Those programs leave canonical mode."""
    import termios

    return sys.stderr.isatty() and not termios.tcgetattr(sys.stderr)[3] & termios.ICANON
