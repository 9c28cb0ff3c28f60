"""The files that tell a sandbox's programs how to look names up."""

from __future__ import annotations

import socket
from pathlib import Path

RESOLV_CONF, HOSTS = Path("/etc/resolv.conf"), Path("/etc/hosts")
# Where a trace's name server listens. systemd's has the same address, so its file would work too.
NAME_SERVER = "127.0.0.53"


def host_name_servers() -> list[str]:
    lines = map(str.split, _resolv_conf())
    return [words[1] for words in lines if len(words) > 1 and words[0] == "nameserver"] or ["127.0.0.1"]


def for_open_network() -> dict[Path, str]:
    kept = [line for line in _resolv_conf() if line.startswith(("search", "domain", "options"))]
    return {RESOLV_CONF: "\n".join([f"nameserver {NAME_SERVER}", *kept, ""])}


def for_listed_hosts() -> dict[Path, str]:
    """Every name must come to our server, which knows what is allowed, and come as it was typed."""
    hosts = f"127.0.0.1 localhost {socket.gethostname()}\n::1 localhost\n"
    return {RESOLV_CONF: f"nameserver {NAME_SERVER}\nsearch .\n", HOSTS: hosts}


def _resolv_conf() -> list[str]:
    try:
        return RESOLV_CONF.read_text(errors="replace").splitlines()
    except FileNotFoundError:
        return []
