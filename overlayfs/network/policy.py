"""What a run may reach, and how users name hosts and ports."""

from __future__ import annotations

import re
import shutil
from collections.abc import Iterable
from ipaddress import ip_address
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypedDict, TypeVar

from overtrace.store.errors import OvertraceError, Usage

from .ports import Port

# On the loopback of a run that may reach only listed hosts.
PROXY_PORT = 10128
# Far above real use. Each costs a listening socket or a comparison for every connection.
_MOST_RULES = 1000
_NAME = re.compile(r"(?:\*\.)?(?:[a-z0-9_](?:[a-z0-9_-]{0,61}[a-z0-9])?\.)*[a-z](?:[a-z0-9-]{0,61}[a-z0-9])?")
_PACKAGES = {"pasta": "passt", "nsenter": "util-linux"}
_T = TypeVar("_T")


class NoNetwork(OvertraceError):
    code = "no_network"

    def __init__(self, message: str, hint: str = "", **details: object) -> None:
        workaround = "--host-net uses the host's network, unconfined"
        super().__init__(message, hint if workaround in hint else f"{hint}; {workaround}", **details)


class Policy(NamedTuple):
    # "open" reaches anything but the host, "listed" only `hosts`, and "none" nothing.
    egress: Literal["open", "listed", "none"] = "open"
    # In the form that `host_rule` gives.
    hosts: tuple[str, ...] = ()
    host_ports: tuple[int, ...] = ()
    # The hosts and ports that the user's settings name. Those that turn out to be the host's are opened.
    named: tuple[tuple[str, int], ...] = ()
    # The host's own proxy variables, through which a listed host is reached.
    proxies: tuple[tuple[str, str], ...] = ()
    # Whether the command may wait for a browser to call back on a port that the kernel chose.
    logs_in: bool = False

    @classmethod
    def from_json(cls, fields: list[Any]) -> Policy:
        egress, hosts, ports, named, proxies, logs_in = fields
        pairs = (tuple(map(tuple, named)), tuple(map(tuple, proxies)))
        return cls(egress, tuple(hosts), tuple(ports), *pairs, logs_in)

    def allows(self, host: str, port: int | None = None) -> bool:
        """Without a port: whether it allows any port of the host."""
        for rule in self.hosts:
            name, only = split_rule(rule)
            matches = host.endswith(name[1:]) if name.startswith("*.") else host == name
            if matches and (only is None or port in (None, only)):
                return True
        return False


class Refusal(TypedDict):
    # A host, host:port or path.
    target: str
    # The option that would allow it.
    option: str


class Report(TypedDict):
    """What happened on the network during one run."""

    # "host", or the policy's `egress`.
    network: str
    ports: list[Port]
    # Only with --allow-host: each host:port.
    reached: list[str]
    refused: list[Refusal]
    problems: list[str]


def empty_report(network: str = "host") -> Report:
    return {"network": network, "ports": [], "reached": [], "refused": [], "problems": []}


def combined(first: Report, second: Report) -> Report:
    """One report for a command and the test that followed it."""

    def both(ours: list[_T], theirs: list[_T]) -> list[_T]:
        return ours + [each for each in theirs if each not in ours]

    return {
        "network": first["network"],
        "ports": both(first["ports"], second["ports"]),
        "reached": both(first["reached"], second["reached"]),
        "refused": both(first["refused"], second["refused"]),
        "problems": both(first["problems"], second["problems"]),
    }


def socket_path(trace_folder: Path) -> Path:
    return trace_folder / "network" / "socket"


def find_program(name: str) -> str:
    program = shutil.which(name)
    if program is None:
        package = _PACKAGES[name]
        raise NoNetwork(
            f"a private network needs {name}, which is not installed",
            f"install it (`sudo apt install {package}` or `sudo dnf install {package}`)",
        )
    return program


def port_numbers(given: Iterable[object], source: str) -> tuple[int, ...]:
    return tuple(sorted(_limited({_port(value, source) for value in given}, source)))


def host_rules(given: Iterable[str], source: str) -> tuple[str, ...]:
    return tuple(sorted(_limited({host_rule(text, source) for text in given}, source)))


def host_rule(text: str, source: str) -> str:
    """NAME, *.NAME or an address, each with an optional port, in its one spelling."""
    written = text.strip()
    parts = re.fullmatch(r"\[(.+)\](?::(.*))?|([^:]*):([^:/]*)", written)
    name, port = (parts[1] or parts[3], parts[2] if parts[1] else parts[4]) if parts else (written, None)
    host = normal_host(name)
    if host is None:
        raise Usage(
            f"{source}: {text!r} is not a host",
            "give a name or an address without a scheme or path, such as example.com, '*.example.com'"
            " or example.com:5432",
        )
    if is_loopback(host) or (is_address(host) and ip_address(host).is_link_local):
        raise Usage(
            f"{source}: {text!r} is this machine or a link-local address",
            "open one of this machine's ports with --host-port PORT, or use --host-net",
        )
    return joined(host, None if port is None else _port(port, source))


def normal_host(name: str) -> str | None:
    """None if it is neither a name nor an address."""
    if is_address(name):
        return None if "%" in name else str(ip_address(name))
    try:
        plain = (name if name.isascii() else name.encode("idna").decode()).lower().removesuffix(".")
    except UnicodeError:
        return None
    return plain if len(plain) <= 253 and _NAME.fullmatch(plain) else None


def is_address(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return True


def is_loopback(host: str) -> bool:
    if is_address(host):
        return ip_address(host).is_loopback or ip_address(host).is_unspecified
    return host == "localhost" or host.endswith(".localhost")


def joined(host: str, port: int | None) -> str:
    return host if port is None else f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def split_rule(rule: str) -> tuple[str, int | None]:
    if rule.startswith("[") or rule.count(":") == 1:
        host, _, port = rule.rpartition(":")
        return host.strip("[]"), int(port)
    return rule, None


def _port(value: object, source: str) -> int:
    text = str(value).strip()
    if not (re.fullmatch(r"[0-9]{1,5}", text) and 0 < int(text) < 1 << 16):
        raise Usage(f"{source}: {value!r} is not a port", "give one number from 1 to 65535, such as 5432")
    return int(text)


def _limited(values: set[_T], source: str) -> set[_T]:
    if len(values) > _MOST_RULES:
        raise Usage(f"{source} takes at most {_MOST_RULES:,} values", "name fewer, or use --host-net")
    return values
