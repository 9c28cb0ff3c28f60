"""The choices that `run`, `test` and `bisect` take about what their command can reach."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypedDict


class Confinement(TypedDict, total=False):
    # Whose state the command gets, when its name does not say: a name from `agents.catalog`.
    agent: str | None
    # Both are on unless they are turned off.
    network: bool
    sandbox: bool
    # More paths to show, and variables to pass although they look secret.
    readable: Sequence[str]
    writable: Sequence[str]
    env: Sequence[str]
    # Ports of the host's loopback that appear inside.
    host_ports: Sequence[int | str]
    # If there are any, only these hosts and the agent's API can be reached.
    allow_hosts: Sequence[str]
    # The host's own network in place of a private one.
    host_net: bool


def network_limits(choices: Confinement) -> list[str]:
    """The given options that limit the network, and so need a private one."""
    given = {"--no-net": not choices.get("network", True), "--allow-host": choices.get("allow_hosts")}
    return [option for option, value in given.items() if value]
