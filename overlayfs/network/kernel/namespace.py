"""A network namespace, used from outside. Its owner holds every capability over it; a sandbox holds none."""

from __future__ import annotations

import errno
import os
import socket
import struct
import subprocess
import sys
import threading

from overtrace.overlayfs.network.policy import NoNetwork
from overtrace.system import linux


class Namespace:
    def __init__(self) -> None:
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._lock = threading.Lock()
        script = os.path.join(os.path.dirname(__file__), "namespace_helper.py")
        with theirs:
            self._helper = subprocess.Popen(
                [sys.executable, "-I", "-S", script],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.STDOUT,
            )
        self.pid = self._helper.pid
        try:
            self._receive()
        except OSError as error:
            self.close()
            raise NoNetwork(
                f"a private network cannot start, because namespaces are denied ({error.strerror})",
                "see `overtrace doctor`",
            ) from None
        # What tells it from another namespace, should the helper's process id be used again.
        self.inode = os.stat(f"/proc/{self.pid}/ns/net").st_ino

    def open_socket(self, family: int, kind: int = socket.SOCK_STREAM, protocol: int = 0) -> socket.socket:
        return socket.socket(fileno=self._open(family, kind, protocol))

    def open_tun(self) -> int:
        return self._open(0, 0, 0)

    def end_with_us(self, pid: int) -> None:
        """Have a child killed when this process ends, however it ends."""
        pidfd = linux.pidfd_open(pid)
        try:
            with self._lock:
                socket.send_fds(self._channel, [b"\0"], [pidfd])
        finally:
            os.close(pidfd)

    def close(self) -> None:
        with self._lock:
            self._channel.close()
        self._helper.wait()

    def _open(self, family: int, kind: int, protocol: int) -> int:
        with self._lock:
            self._channel.send(struct.pack("iii", family, kind, protocol))
            return self._receive()[0]

    def _receive(self) -> list[int]:
        answer, files, _, _ = socket.recv_fds(self._channel, 4, 1)
        for file in files:
            os.set_inheritable(file, False)
        if number := struct.unpack("i", answer)[0] if answer else errno.ESRCH:
            raise OSError(number, os.strerror(number))
        return files
