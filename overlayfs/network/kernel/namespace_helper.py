"""Make a network namespace, stay in it, and open sockets there for the process outside.

A process without privileges cannot return from such a namespace, but a socket stays in the one where it was
made. This file runs as a script on a bare interpreter. Its standard input is a socket, on which each request
is three integers for `socket()`. Family 0 asks for the tun device. A request that brings a pidfd names a
process to kill when the socket closes, so that pasta never outlives the process outside.
"""

import _socket
import ctypes
import os
import struct
import sys
from contextlib import suppress

_NEW_USER_AND_NETWORK_NAMESPACES = 0x10000000 | 0x40000000
_PIDFD_SEND_SIGNAL, _SIGKILL = 424, 9
_libc = ctypes.CDLL(None, use_errno=True)


def _enter() -> None:
    user, group = os.geteuid(), os.getegid()
    if _libc.unshare(_NEW_USER_AND_NETWORK_NAMESPACES):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    for name, text in (
        ("setgroups", "deny"),
        ("uid_map", f"{user} {user} 1"),
        ("gid_map", f"{group} {group} 1"),
    ):
        _write(f"/proc/self/{name}", text)
    # Port 80 and `ping` are conveniences, and a container's /proc/sys is read-only.
    for name, text in (("ip_unprivileged_port_start", "0"), ("ping_group_range", f"{group} {group}")):
        with suppress(OSError):
            _write(f"/proc/sys/net/ipv4/{name}", text)


def _write(path: str, text: str) -> None:
    with open(path, "wb", buffering=0) as file:
        file.write(text.encode())


def main() -> None:
    channel = _socket.socket(fileno=0)
    try:
        _enter()
    except OSError as error:
        channel.send(struct.pack("i", error.errno))
        sys.exit(1)
    channel.send(struct.pack("i", 0))
    dependents: list[int] = []
    try:
        _serve(channel, dependents)
    finally:
        for pidfd in dependents:
            _libc.syscall(_PIDFD_SEND_SIGNAL, pidfd, _SIGKILL, None, 0)


def _serve(channel: _socket.socket, dependents: list[int]) -> None:
    while True:
        request, attached, _, _ = channel.recvmsg(12, _socket.CMSG_SPACE(4))
        if not request:
            return
        if attached:
            dependents += struct.unpack("i", attached[0][2])
            continue
        family, kind, protocol = struct.unpack("iii", request)
        try:
            made = (
                _socket.socket(family, kind, protocol).detach()
                if family
                else os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
            )
        except OSError as error:
            channel.send(struct.pack("i", error.errno))
            continue
        rights = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", made))
        channel.sendmsg([struct.pack("i", 0)], [rights])
        os.close(made)


if __name__ == "__main__":
    main()
