"""Turn a run's options and the user's settings into what it may reach."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from overtrace.agents.catalog import Agent
from overtrace.overlayfs.network import endpoints
from overtrace.overlayfs.network.policy import Policy, host_rules, is_loopback, joined, port_numbers
from overtrace.store.errors import Usage
from overtrace.system.settings import Settings

from .confinement import Confinement, network_limits

_LOGIN_WORDS = {"login", "auth", "signin", "authorize"}


def network_policy(
    choices: Confinement,
    agent: Agent | None,
    settings: Settings,
    command: Sequence[str],
    root: Path,
    home: Path,
    environ: Mapping[str, str],
) -> Policy | None:
    """None for the host's network. An option that picks a kind of network overrides the settings' kind."""
    ports = port_numbers(_listed(choices.get("host_ports", ())), "--host-port")
    hosts = host_rules(_listed(choices.get("allow_hosts", ())), "--allow-host")
    limits = network_limits(choices)
    if len(kinds := [*limits, *["--host-net"] * choices.get("host_net", False)]) > 1:
        raise Usage(f"{kinds[0]} and {kinds[1]} contradict each other", "give one of them")

    ports += port_numbers(settings.get("host_ports", []), f"sandbox.host_ports in {settings.file}")
    usual_hosts = host_rules(settings.strings("allow_hosts"), f"sandbox.allow_hosts in {settings.file}")
    usual = {key: settings.get(key, False) for key in ("host_net", "no_net")} | {"allow_hosts": usual_hosts}
    if len(keys := [key for key, value in usual.items() if value]) > 1:
        raise Usage(f"{keys[0]} and {keys[1]} in {settings.file} contradict each other", "keep one of them")
    if choices.get("host_net") or (usual["host_net"] and not limits):
        return None
    ports = tuple(sorted(set(ports)))
    if "--no-net" in limits or (usual["no_net"] and not limits):
        return Policy("none", host_ports=ports)

    found = list(endpoints.of_agent(agent, command, root, home, environ)) if agent else []
    logs_in = bool(agent or _LOGIN_WORDS.intersection(map(os.path.basename, command)))
    if not hosts and not usual_hosts:
        found += [*endpoints.of_proxies(environ), *endpoints.of_registries(home, environ)]
        named = {(each.host, each.port) for each in found}
        return Policy("open", host_ports=ports, named=tuple(sorted(named)), logs_in=logs_in)
    # A proxy, a registry or an MCP server would each be a way round the list.
    apis = {(each.host, each.port) for each in found if each.is_api}
    remote = [joined(host, port) for host, port in apis if not is_loopback(host)]
    remote += host_rules(agent.api_hosts if agent else (), f"api_hosts in {settings.file}")
    hosts = tuple(sorted({*hosts, *usual_hosts, *remote}))
    proxies = endpoints.http_proxies(environ)
    return Policy("listed", hosts, ports, tuple(sorted(apis)), tuple(sorted(proxies.items())), logs_in)


def _listed(values: Sequence[object]) -> list[str]:
    """A caller's single string is one value, and commas separate several."""
    return [
        part for value in ([values] if isinstance(values, str) else values) for part in str(value).split(",")
    ]
