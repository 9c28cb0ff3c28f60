"""Show a trace's servers on the host's loopback, each at a port that stays the same."""

from __future__ import annotations

import errno
import json
import socket
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from overtrace.system import log
from overtrace.system.durable import replace_file

from .ports import Port, Publisher
from .summary import FIRST_EPHEMERAL
from .traffic import relay
from .zone import Zone

Servers = dict[int, tuple[Zone, list[str]]]

# Below the ports that the kernel hands out, and above most that people choose.
_HOST_PORTS = range(20000, 32768)
_MOST_PREVIEWS, _MOST_REMEMBERED, _MOST_TRIES = 100, 1000, 50
# Where tools wait for a browser to come back from a login: Codex, Vault, gcloud, Azure, Wrangler, Firebase
# and rclone. Other tools let the kernel choose.
_LOGIN_PORTS = (1455, 8250, 8085, 8400, 8976, 9005, 53682)


class _Preview(NamedTuple):
    url: str
    listener: relay.Listener


class Previews:
    def __init__(self, trace_folder: Path, on_problem: Callable[[str], None]) -> None:
        self._folder, self._on_problem = trace_folder, on_problem
        self._file = trace_folder / "network" / "previews.json"
        self._publisher = Publisher(trace_folder)
        self._servers: Servers = {}
        # The ports for which a preview has been tried.
        self._tried: set[int] = set()
        self._open: dict[int, _Preview] = {}
        self._callbacks: dict[int, relay.Listener] = {}

    @property
    def urls(self) -> dict[int, str]:
        return {port: preview.url for port, preview in sorted(self._open.items())}

    def update(self, servers: Servers) -> None:
        before, self._servers = self.urls, servers
        self._tried.intersection_update(servers)
        for port in self._open.keys() - servers.keys():
            self._open.pop(port).listener.close()
        for port in self._callbacks.keys() - servers.keys():
            self._callbacks.pop(port).close()
        for port in sorted(servers.keys() - self._tried):
            if len(self._open) >= _MOST_PREVIEWS:
                self._on_problem(f"Only {_MOST_PREVIEWS} of the trace's ports have previews.")
                break
            self._tried.add(port)
            self._show(port)
            self._take_callback(port)
        if self.urls != before:
            self._publisher.publish([Port(port=port, url=url) for port, url in self.urls.items()])

    def _show(self, port: int) -> None:
        remembered = self._remembered()
        usual = remembered.get(str(port))
        for at in self._candidates(port, usual, set(remembered.values())):
            try:
                listener = relay.Listener(socket.socket, ["127.0.0.1"], at, lambda c: self._serve(port, c))
            except OSError as error:
                log.debug("port %d of the host cannot be used: %s", at, error)
                continue
            self._open[port] = _Preview(f"http://127.0.0.1:{at}", listener)
            if usual is None:
                self._remember(remembered | {str(port): at})
            elif at != usual:
                self._on_problem(
                    f"Port {port} is usually shown at port {usual} of the host, which is taken, so it is at"
                    f" {at} for now."
                )
            return
        self._on_problem(f"Port {port} has no preview, because the host has no free port for it.")

    def _take_callback(self, port: int) -> None:
        """A login page sends the browser to `localhost` at the very port that the tool listens on."""
        logs_in = any(run.policy.logs_in for run in self._servers[port][0].runs)
        if port not in _LOGIN_PORTS and not (logs_in and port >= FIRST_EPHEMERAL):
            return
        try:
            self._callbacks[port] = relay.Listener(
                socket.socket, relay.LOOPBACKS, port, lambda client: self._serve(port, client)
            )
        except OSError as error:
            log.debug("port %d of the host cannot be used: %s", port, error)
            if port in _LOGIN_PORTS and error.errno == errno.EADDRINUSE:
                self._on_problem(f"Port {port} of the host is taken, so a login cannot call back to it.")

    def _serve(self, port: int, client: socket.socket) -> None:
        if found := self._servers.get(port):
            found[0].connect(found[1], port, client)

    def _candidates(self, port: int, usual: int | None, given_out: set[int]) -> Iterator[int]:
        if usual:
            yield usual
        start = zlib.crc32(b"%s:%d" % (bytes(self._folder), port))
        for step in range(_MOST_TRIES):
            if (at := _HOST_PORTS[(start + step) % len(_HOST_PORTS)]) not in given_out:
                yield at

    def _remembered(self) -> dict[str, int]:
        try:
            found: dict[str, int] = json.loads(self._file.read_bytes())
        except (FileNotFoundError, ValueError):  # the same ports are chosen again, where they are free
            return {}
        return found

    def _remember(self, ports: dict[str, int]) -> None:
        # Test suites use up random ports, so those are forgotten first.
        kept = sorted(ports.items(), key=lambda pair: int(pair[0]))[:_MOST_REMEMBERED]
        replace_file(self._file, json.dumps(dict(kept)).encode())
