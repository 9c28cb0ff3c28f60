"""The process that holds a trace's network.

It starts as a spare that belongs to no trace, so that it can get ready while the trace is being mounted.
Runs then `join` and `leave`. While none has joined, every thread is blocked and it uses no processor time.
"""

from __future__ import annotations

import errno
import itertools
import resource
import socket
import threading
import time
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from overtrace.store.sqlite.database import Busy
from overtrace.system import ipc, log, process

from .activity import Activity
from .host import Host
from .kernel import netlink
from .policy import NoNetwork, Policy, Report, socket_path
from .previews import Previews, Servers
from .traffic import relay
from .zone import Zone, zone_key

# The kernel has no event for a new listening socket, so we look this often while a run lasts.
_POLL_SECONDS = 0.1
# How long a network that was just given to a trace waits for its first run.
_FIRST_RUN_SECONDS = 30
_LARGEST_REQUEST = 1 << 20
_DRAIN_SECONDS = 30


class _Member(NamedTuple):
    activity: Activity
    zone: Zone
    pid: int
    started: str


class Network:
    def __init__(self, prepare_open_zone: bool) -> None:
        # Each relayed connection takes two files.
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
        self._state = threading.Condition()
        # Subscribed first, so that no change falls between the two.
        self._route_changes = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW)
        self._route_changes.bind((0, netlink.ROUTE_CHANGES))
        self._host = Host.read()
        self._zones: dict[Hashable, Zone] = {}
        self._members: dict[int, _Member] = {}
        # Not from 1: a run whose network was killed must not be taken for a member of the next.
        self._numbers = itertools.count(time.monotonic_ns())
        self._idle_until = self._linger = 0.0
        self._has_ended = False
        if prepare_open_zone:
            self._zone_for(Policy())
        threading.Thread(target=self._follow_host, daemon=True).start()

    def serve(self, trace_folder: Path, linger: float, on_ready: Callable[[], None]) -> None:
        """Be this trace's network until `linger` seconds after its last run, unless it has one already."""
        path = socket_path(trace_folder)
        path.parent.mkdir(0o700, exist_ok=True)
        service = process.Service(path.parent, "network")
        with ExitStack() as held:
            while True:
                try:
                    held.enter_context(service.claim())
                    break
                except Busy:
                    if ipc.is_listening(path):
                        on_ready()
                        return
                    time.sleep(0.005)  # it is just starting, or just ending
            log.to_file(service.log_file)
            self._previews = Previews(trace_folder, self._problem)
            self._linger, self._idle_until = linger, time.monotonic() + _FIRST_RUN_SECONDS
            threading.Thread(target=self._accept, args=(ipc.listen(path),), daemon=True).start()
            on_ready()
            with self._state:
                self._run_until_idle()
                self._has_ended = True
                path.unlink(missing_ok=True)

    def close(self) -> None:
        relay.drain(_DRAIN_SECONDS)
        with self._state:
            while self._zones:
                self._zones.popitem()[1].close()

    def join(self, policy: list[Any], pid: int) -> dict[str, int]:
        activity = Activity(Policy.from_json(policy))
        self._idle_until = time.monotonic() + self._linger
        zone = self._zone_for(activity.policy)
        zone.admit(activity)
        number = next(self._numbers)
        self._members[number] = _Member(activity, zone, pid, process.start_time(pid))
        self._refresh()
        return {"member": number, "pid": zone.namespace.pid, "inode": zone.namespace.inode}

    def news(self, member: int, seen: int) -> Report | None:
        """Waits until the run has more than `seen` previews and problems. None once it has left."""
        while found := self._members.get(member):
            if len(found.activity.previews) + len(found.activity.problems) > seen:
                return found.activity.report()
            self._state.wait()
        return None

    def leave(self, member: int) -> Report | None:
        if member not in self._members:
            return None
        activity, zone, _, _ = self._members.pop(member)
        zone.release(activity)
        self._idle_until = time.monotonic() + self._linger
        self._refresh()
        return activity.report()

    def _run_until_idle(self) -> None:
        while self._members or time.monotonic() < self._idle_until:
            if self._members:
                self._state.wait(_POLL_SECONDS)
            else:
                self._state.wait(self._idle_until - time.monotonic())
            for number, member in list(self._members.items()):
                if process.start_time(member.pid) != member.started:
                    self.leave(number)
            for key, zone in list(self._zones.items()):
                if not zone.runs and not zone.is_open:
                    self._zones.pop(key).close()
            self._refresh()

    def _refresh(self) -> None:
        """Bring the previews into line with what is listening."""
        servers: Servers = {}
        for zone in self._zones.values():
            zone.note_refusals()
            for port, addresses in zone.servers().items() if zone.runs else ():
                servers.setdefault(port, (zone, addresses))
        try:
            self._previews.update(servers)
        except OSError as error:  # a full disk must not end the network
            log.warning("cannot record the previews: %s", error)
        for zone in self._zones.values():
            if zone.is_open:
                zone.mirror({port: found for port, found in servers.items() if found[0] is not zone})
        for member in self._members.values():
            member.activity.previews.update(self._previews.urls)
        self._state.notify_all()

    def _zone_for(self, policy: Policy) -> Zone:
        key = zone_key(policy)
        if key not in self._zones:
            try:
                self._zones[key] = Zone(policy, self._host)
            except OSError as error:
                raise NoNetwork(
                    f"a private network cannot start: {error}", "see `overtrace doctor`"
                ) from None
        return self._zones[key]

    def _problem(self, text: str) -> None:
        for member in self._members.values():
            member.activity.problem(text)

    def _accept(self, listener: socket.socket) -> None:
        while True:
            threading.Thread(target=self._answer, args=(listener.accept()[0],), daemon=True).start()

    def _answer(self, connection: socket.socket) -> None:
        operations: dict[str, Callable[..., object]] = {
            "join": self.join,
            "news": self.news,
            "leave": self.leave,
        }
        with connection:
            try:
                message = ipc.receive(connection, _LARGEST_REQUEST)
                with self._state:
                    # The caller of a network that has ended gets no reply, and starts another.
                    if not message or self._has_ended:
                        return
                    try:
                        operation, arguments = ipc.read_request(message, _LARGEST_REQUEST)
                        reply = ipc.reply(operations[operation](**arguments))
                    except Exception as error:
                        reply = ipc.error_reply(error, "see `overtrace doctor`")
                    self._state.notify_all()
                    connection.settimeout(_POLL_SECONDS * 50)
                    connection.sendall(reply)
            except OSError as error:
                log.debug("a run hung up: %r", error)

    def _follow_host(self) -> None:
        """An address that the host gains, as from a VPN or a container, must be closed too."""
        while True:
            try:
                self._route_changes.recv(1 << 16)
            except OSError as error:
                if error.errno != errno.ENOBUFS:  # events were lost, but we read everything anyway
                    raise
            with self._state:
                try:
                    if (host := Host.read()) != self._host:
                        self._host = host
                        for zone in self._zones.values():
                            zone.follow(host)
                except OSError as error:
                    for zone in self._zones.values():
                        zone.cut_off(f"the host's new addresses could not be closed ({error.strerror})")
