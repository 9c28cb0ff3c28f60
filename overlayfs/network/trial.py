"""Try a private network, for `doctor`. Nothing leaves the machine."""

from __future__ import annotations

import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path

from . import client
from .policy import NoNetwork, Policy

_CONNECT = """import socket, sys
print([not socket.socket().connect_ex(("127.0.0.1", int(port))) for port in sys.argv[1:]])"""
# pasta says nothing when it is ready, and one that cannot work ends well within this.
_SECONDS_FOR_PASTA = 0.3


def try_network(folder: Path, environ: Mapping[str, str]) -> None:
    with socket.create_server(("127.0.0.1", 0)) as named, socket.create_server(("127.0.0.1", 0)) as other:
        ports = [server.getsockname()[1] for server in (named, other)]
        policy = Policy(host_ports=(ports[0],))
        client.check(policy)
        with client.joined(folder, policy, environ) as member:
            command = [*member.entry, sys.executable, "-I", "-S", "-c", _CONNECT, *map(str, ports)]
            done = subprocess.run(command, capture_output=True, text=True)
            time.sleep(_SECONDS_FOR_PASTA)
    if problems := member.report["problems"]:
        raise NoNetwork(problems[0], "upgrade the passt package, and check its AppArmor or SELinux profile")
    if done.stdout.strip() != "[True, False]":
        cause = done.stderr.strip() or "it reached the wrong ports"
        raise NoNetwork(f"a trial of the private network failed: {cause}", "check that `nsenter` works")
