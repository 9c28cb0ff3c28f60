"""How a run joins its trace's network."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from overtrace.system import ipc, log, process

from . import resolver_files
from .policy import PROXY_PORT, NoNetwork, Policy, Report, empty_report, find_program, socket_path

# Each try loses only if the network ends just as we join it.
_MOST_TRIES = 5
_GONE = (
    "The network's process was killed, which cut this run off from the network. A new run starts it again."
)


def check(policy: Policy) -> None:
    """Refuse, with the remedy, what is sure to fail."""
    find_program("nsenter")
    if policy.egress == "open":
        find_program("pasta")
        if not os.access("/dev/net/tun", os.R_OK | os.W_OK):
            raise NoNetwork(
                "a private network needs /dev/net/tun, which is missing or closed to you",
                "run `sudo modprobe tun; sudo chmod 666 /dev/net/tun`, or give a container"
                " --device /dev/net/tun",
            )


def files(policy: Policy) -> dict[Path, str]:
    """What the sandbox must see in place of the host's files."""
    if policy.egress == "none":
        return {}
    return resolver_files.for_open_network() if policy.egress == "open" else resolver_files.for_listed_hosts()


def environment(policy: Policy, environ: Mapping[str, str]) -> dict[str, str]:
    """With listed hosts, our proxy takes the place of the user's, and goes through it."""
    if policy.egress != "listed":
        return dict(environ)
    proxy = f"http://127.0.0.1:{PROXY_PORT}"
    ours = {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": "localhost,127.0.0.1,::1,.localhost"}
    kept = {name: value for name, value in environ.items() if not name.lower().endswith("_proxy")}
    return kept | ours | {name.upper(): value for name, value in ours.items()}


def is_running(trace_folder: Path) -> bool:
    return ipc.is_listening(socket_path(trace_folder))


class Spare:
    """A network that is starting and belongs to no trace yet. It ends on `close`, unless given away."""

    def __init__(self, policy: Policy, environ: Mapping[str, str]) -> None:
        self._process = process.start("overtrace.daemons.network", [policy.egress], environ)

    def give_to(self, trace_folder: Path, linger: float) -> None:
        order = json.dumps([str(trace_folder), linger]).encode()
        process.wait_until_ready(self._process, "the private network", order)

    def close(self) -> None:
        self._process.close()


class Member:
    """One run's place in the network."""

    def __init__(self, entry: list[str], policy: Policy) -> None:
        # The words that start a program inside.
        self.entry = entry
        # Complete once the run has left.
        self.report = empty_report(policy.egress)


@contextmanager
def joined(
    trace_folder: Path,
    policy: Policy,
    environ: Mapping[str, str],
    spare: Spare | None = None,
    on_news: Callable[[Report], None] = lambda _: None,
    linger: float = 0,
) -> Iterator[Member]:
    """`on_news` is called from another thread, with all so far, when there is a new preview or problem.

    A network that this call starts stays for `linger` seconds after its last run.
    """
    path = socket_path(trace_folder)
    with ExitStack() as stack:
        ticket = _join(trace_folder, policy, environ, spare, linger)
        member = Member([find_program("nsenter"), "--preserve-credentials"], policy)
        listener = threading.Thread(
            target=_listen, args=(path, ticket["member"], member, on_news), daemon=True
        )
        listener.start()
        stack.callback(_leave, path, ticket["member"], member, listener)
        for kind in ("user", "net"):
            try:
                file = os.open(f"/proc/{ticket['pid']}/ns/{kind}", os.O_RDONLY)
            except OSError as error:
                raise NoNetwork(
                    f"the private network cannot be entered: {error.strerror}", "try again"
                ) from None
            stack.callback(os.close, file)
            # Through our own open file, which cannot come to mean another namespace and is not inherited.
            member.entry.append(f"--{kind}=/proc/{os.getpid()}/fd/{file}")
        if os.fstat(file).st_ino != ticket["inode"]:
            raise NoNetwork("the private network has ended", "try again")
        yield member


def _join(
    folder: Path, policy: Policy, environ: Mapping[str, str], spare: Spare | None, linger: float
) -> Any:
    for _ in range(_MOST_TRIES):
        try:
            return ipc.call(socket_path(folder), "join", {"policy": policy, "pid": os.getpid()})
        except (ipc.NotListening, ipc.NoReply):
            (spare or Spare(policy, environ)).give_to(folder, linger)
            spare = None
    raise NoNetwork("the private network keeps ending", f"see {socket_path(folder).with_name('network.log')}")


def _listen(path: Path, number: int, member: Member, on_news: Callable[[Report], None]) -> None:
    seen = 0
    try:
        while report := ipc.call(path, "news", {"member": number, "seen": seen}):
            member.report, seen = report, len(report["ports"]) + len(report["problems"])
            on_news(report)
    except (ipc.NotListening, ipc.NoReply) as error:
        log.debug("the network has ended: %r", error)


def _leave(path: Path, number: int, member: Member, listener: threading.Thread) -> None:
    try:
        report = ipc.call(path, "leave", {"member": number})
    except (ipc.NotListening, ipc.NoReply):
        report = None
    listener.join()
    if report:
        member.report = report
    else:
        member.report["problems"].append(_GONE)
