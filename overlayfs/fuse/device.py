"""Stand between the kernel and libfuse, so that files need never be opened.

Once `open` is answered with ENOSYS, the kernel stops sending opens and closes and caches folder listings,
so a warm read never leaves it. But requests then carry no file handle, which is all that pyfuse3 passes to
some handlers. So the relay owns `/dev/fuse` and gives libfuse a socket. It copies the inode number into the
handle for listings, and hands file data straight to the filesystem, which also spares the socket's copies.

It can also park a request, and serve it again later. No handler ever waits, so none stalls the others.
The layouts here are those of <linux/fuse.h>.
"""

from __future__ import annotations

import errno
import os
import select
import socket
import struct
import time
from collections import deque
from collections.abc import Iterable, Sequence
from types import SimpleNamespace
from typing import Protocol

import pyfuse3
import trio

from overtrace.overlayfs.layer.content import Bytes

_SETATTR, _SYMLINK, _MKNOD, _MKDIR, _UNLINK, _RMDIR, _RENAME, _LINK = 4, 6, 8, 9, 10, 11, 12, 13
_FORGET, _READ, _WRITE, _FSYNC, _INIT, _FSYNCDIR, _INTERRUPT = 2, 15, 16, 20, 26, 30, 36
_BATCH_FORGET, _FALLOCATE, _READDIRPLUS, _RENAME2 = 42, 43, 44, 45
_CHANGES = {_SETATTR, _SYMLINK, _MKNOD, _MKDIR, _UNLINK, _RMDIR, _RENAME, _RENAME2, _LINK, _WRITE, _FALLOCATE}
_DIRECT = {_READ, _WRITE, _FSYNC, _FSYNCDIR, _FALLOCATE, _INTERRUPT}

NO_OPEN, NO_OPENDIR = 1 << 17, 1 << 24
# Truncation inside `open`, splicing, dropping cached pages when a time changes, and leaving set-user-id
# bits to us.
_UNWANTED = 1 << 3 | 7 << 7 | 1 << 12 | 1 << 19 | 1 << 28
_CACHE_SYMLINKS = 1 << 23
_WRITE_FROM_CACHE = 1
_SETS_SIZE = 8
_NOTIFY_INODE, _NOTIFY_ENTRY = 2, 3

# After the length and opcode: request, inode and thread, then offset, size and flags of a read or write.
_TRANSFER = struct.Struct("<8xQQ8xI4x8xQII")
_WRITE_DATA = 80
_REPLY = struct.Struct("<IiQ")
_WRITE_REPLY = struct.Struct("<IiQI4x")
_LARGEST_REQUEST = (1 << 20) + 8192
# A reply must fit the socket's buffer, or libfuse would wait for us while we wait for it.
_LARGEST_LISTING = 64 << 10

# The next request of a busy program comes within this time, which is less than going to sleep costs.
_SPIN = 100e-6
# Timers and the control socket get a turn this often.
_TURN = 0.004
_SHORT_TURN = 0.0002


class Server(Protocol):
    """What the relay needs of the filesystem. Failures are `pyfuse3.FUSEError`."""

    def admit(self, frees_space: bool) -> bool:
        """Whether a change may go ahead now. If not, it is parked."""

    def read_file(self, inode: int, offset: int, size: int) -> Sequence[Bytes]: ...

    def write_file(self, thread: int, inode: int, offset: int, data: memoryview) -> None: ...

    def allocate(self, thread: int, inode: int, end: int, mode: int) -> None: ...

    def sync(self, request: int) -> None:
        """Answer later, through `Relay.reply`."""

    def idle(self) -> None:
        """Called before other tasks get a turn."""


class Relay:
    def __init__(self, device: int) -> None:
        self.device = device
        self.kernel_flags = 0
        self.is_connected = True
        # Whether to spin for the next request. It must not while another thread needs the interpreter.
        self.may_spin = True
        self.mapped_writes = 0
        self.served = 0
        # The one that runs the handlers.
        self.task: trio.lowlevel.Task | None = None
        self._ours, self._theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._request = bytearray(_LARGEST_REQUEST)
        self._reply = bytearray(_LARGEST_LISTING + 4096)
        self._poll = select.poll()
        self._poll.register(device, select.POLLIN)
        self._parked: list[bytes] = []
        self._resumed: deque[bytes] = deque()
        self._sleep = trio.CancelScope()
        self._size = self._owed = 0
        self._parking: list[bytes] | None = None
        self._turn_ends = 0.0
        os.set_blocking(device, False)

    async def serve(self, operations: pyfuse3.Operations, server: Server) -> None:
        """Until the filesystem is unmounted."""
        self._server = server
        # The seam that `pyfuse3.asyncio` uses: the module that pyfuse3 knows as trio.
        lowlevel = SimpleNamespace(**{**vars(trio.lowlevel), "wait_readable": self._feed_libfuse})
        pyfuse3.trio = SimpleNamespace(**{**vars(trio), "Lock": _NoLock, "lowlevel": lowlevel})  # type: ignore[attr-defined]
        pyfuse3.init(operations, f"/dev/fd/{self._theirs.fileno()}", set())
        await pyfuse3.main(1, 1)

    @property
    def has_waiting(self) -> bool:
        return self.is_connected and (self.has_parked or bool(self._poll.poll(0)))

    @property
    def has_parked(self) -> bool:
        return bool(self._resumed or self._parked)

    def park(self, waiting: list[bytes] | None = None) -> None:
        """Drop the reply to the present request, and keep that until `resume`, or else in `waiting`."""
        self._parking = self._parked if waiting is None else waiting

    def resume(self) -> bool:
        """Returns whether any request was parked."""
        parked, self._parked = self._parked, []
        self.serve_again(parked)
        return bool(parked)

    def serve_again(self, requests: list[bytes]) -> None:
        if requests:
            self._resumed += requests
            self._sleep.cancel()

    def reply(self, request: int, error: int = 0) -> None:
        self._send([_REPLY.pack(_REPLY.size, -error, request)])

    def invalidate(self, outdated: Iterable[tuple[int, bytes]]) -> None:
        """Make the kernel forget each name in a folder or, with no name, an inode's content and attributes.

        It can wait for a request to be answered, so call it from another thread.
        """
        for inode, name in outdated:
            if name:
                code, body = _NOTIFY_ENTRY, struct.pack("<QI4x", inode, len(name)) + name + b"\0"
            else:
                code, body = _NOTIFY_INODE, struct.pack("<Qqq", inode, 0, 0)
            self._send([_REPLY.pack(_REPLY.size + len(body), code, 0), body])

    async def _feed_libfuse(self, _socket: int) -> None:
        """Pass on libfuse's last reply, and return once it has its next request."""
        request, view = self._request, memoryview(self._request)
        if self._owed:
            self._pass_reply()
        while True:
            now = time.monotonic()
            size = self._receive(now) if now < self._turn_ends else 0
            if not size:
                await self._give_turn(is_idle=now < self._turn_ends)
                continue
            self._size = size
            opcode = request[4]
            try:
                if opcode in _CHANGES and not self._server.admit(
                    opcode in (_UNLINK, _RMDIR) or (opcode == _SETATTR and request[40] & _SETS_SIZE > 0)
                ):
                    self._parked.append(bytes(view[:size]))
                    continue
                if opcode in _DIRECT:
                    self._serve_directly(opcode, view)
                    continue
            except pyfuse3.FUSEError as error:
                if not self._took_parked():
                    self.reply(int.from_bytes(view[8:16], "little"), error.errno)
                continue
            if opcode == _READDIRPLUS:
                request[40:48] = request[16:24]
                struct.pack_into("<I", request, 56, min(_TRANSFER.unpack_from(request)[4], _LARGEST_LISTING))
            elif opcode == _INIT:
                (self.kernel_flags,) = struct.unpack_from("<I", request, 52)
                struct.pack_into("<I", request, 52, self.kernel_flags & ~_UNWANTED)
            self._owed = 0 if opcode in (_FORGET, _BATCH_FORGET) else opcode
            self._ours.send(view[:size])
            return

    def _receive(self, now: float) -> int:
        """The size of the next request, or 0 if none comes soon."""
        if self._resumed:
            raw = self._resumed.popleft()
            self._request[: len(raw)] = raw
            return len(raw)
        poll, until = self._poll.poll, now + _SPIN if self.may_spin else now
        while not poll(0):
            if time.monotonic() > until:
                return 0
        try:
            self.served += 1
            return os.readv(self.device, [self._request])
        except (BlockingIOError, FileNotFoundError):  # its caller was killed meanwhile
            return 0
        except OSError as error:
            if error.errno not in (errno.ENODEV, errno.ECONNABORTED):
                raise
            self.is_connected = False
            raise trio.ClosedResourceError from None  # ends pyfuse3's loop

    async def _give_turn(self, is_idle: bool) -> None:
        self.task = trio.lowlevel.current_task()
        self._server.idle()
        if is_idle and not self._resumed:
            with trio.CancelScope() as self._sleep:
                await trio.lowlevel.wait_readable(self.device)
        else:
            await trio.lowlevel.checkpoint()
        # A command takes a dozen steps. Under steady requests, each would otherwise wait for a whole turn.
        is_wanted = trio.lowlevel.current_statistics().tasks_runnable > 0
        self._turn_ends = time.monotonic() + (_SHORT_TURN if is_wanted else _TURN)

    def _serve_directly(self, opcode: int, view: memoryview) -> None:
        request, inode, thread, offset, size, flags = _TRANSFER.unpack_from(view)
        if opcode == _WRITE:
            self.mapped_writes += flags & _WRITE_FROM_CACHE
            self._server.write_file(thread, inode, offset, view[_WRITE_DATA : _WRITE_DATA + size])
            self._send([_WRITE_REPLY.pack(_WRITE_REPLY.size, 0, request, size)])
        elif opcode == _READ:
            pieces = self._server.read_file(inode, offset, size)
            self._send([_REPLY.pack(_REPLY.size + sum(map(len, pieces)), 0, request), *pieces])
        elif opcode == _FALLOCATE:
            length, mode = struct.unpack_from("<QI", view, 56)
            self._server.allocate(thread, inode, offset + length, mode)
            self.reply(request)
        elif opcode != _INTERRUPT:  # every request ends soon, so an interrupt changes nothing
            self._server.sync(request)

    def _pass_reply(self) -> None:
        size = self._ours.recv_into(self._reply)
        if self._owed == _INIT:  # libfuse offers no way to ask for this through pyfuse3
            (flags,) = struct.unpack_from("<I", self._reply, 28)
            struct.pack_into("<I", self._reply, 28, flags | self.kernel_flags & _CACHE_SYMLINKS)
        self._owed = 0
        if self._parking is None or not self._took_parked():
            self._send([memoryview(self._reply)[:size]])

    def _took_parked(self) -> bool:
        waiting, self._parking = self._parking, None
        if waiting is not None:
            waiting.append(bytes(self._request[: self._size]))
            self._turn_ends = time.monotonic() + _TURN  # the others' turn, before it is resumed
        return waiting is not None

    def _send(self, pieces: Sequence[Bytes]) -> None:
        try:
            os.writev(self.device, pieces)
        except OSError as error:
            # The caller was killed, the kernel had not cached the name, or the filesystem is unmounted.
            if error.errno not in (errno.ENOENT, errno.ENODEV, errno.ENOTDIR, errno.EINVAL):
                raise


class _NoLock:
    """One worker needs no lock, and trio's would cost each request a trip through the scheduler."""

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, *_: object) -> None:
        pass
