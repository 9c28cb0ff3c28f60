"""The connection to the kernel: read requests from `/dev/fuse`, and see that each is answered once.

No handler ever waits, so none stalls the others. A request that cannot be served yet is parked, and served
again later.
"""

from __future__ import annotations

import errno
import io
import os
import select
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence

import trio

from overtrace.overlayfs.layer.content import Bytes
from overtrace.overlayfs.record.processes import is_being_killed

from . import protocol
from .protocol import BODY, IN_HEADER, INTERRUPT, NUMBER, OUT_HEADER

MAX_WRITE = 1 << 20
# The next request of a busy program comes within this time, which is less than going to sleep costs.
_SPIN = 100e-6
# Unless the program is waiting for the very core that spins. So a spin that finds a request earns a credit,
# up to this many, and one that does not costs one. Without any, a rare spin sees if it pays again.
_MAX_CREDIT, _TRIAL_AFTER = 16, 32
# Then wait for this many milliseconds without the scheduler, a trip through which costs several requests.
_LINGER = 1
# Timers and the control socket get to run this often.
_SLICE = 0.004
_SHORT_SLICE = 0.0002
_KILL_CHECK_SECONDS = 0.05

# The reply's bytes, an error number, or None for a request that is answered later or needs no answer.
Reply = bytes | Sequence[Bytes] | int | None
# Takes the opcode, inode, thread and the whole request.
Answer = Callable[[int, int, int, memoryview], Reply]


class Device:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.is_connected = True
        # Whether to spin for the next request. It must not while another thread needs the interpreter.
        self.may_spin = True
        self.mapped_writes = 0
        self.served = 0
        # The one that runs the handlers.
        self.task: trio.lowlevel.Task | None = None
        self._buffer = bytearray(MAX_WRITE + 4096)
        # Unlike `os.readv`, it says "nothing yet" without the cost of an exception.
        self._read = io.FileIO(descriptor, closefd=False).readinto
        self._poll = select.poll()
        self._poll.register(descriptor, select.POLLIN)
        self._parked: list[bytes] = []
        self._resumed: deque[bytes] = deque()
        # The requests that wait for an answer, with their threads, and those of them that got a signal.
        self._waiting: dict[int, int] = {}
        self._interrupted: set[int] = set()
        self._has_interrupted = trio.Event()
        self._sleep = trio.CancelScope()
        self._slice_ends = 0.0
        self._credit = _MAX_CREDIT
        os.set_blocking(descriptor, False)

    async def serve(self, answer: Answer, on_idle: Callable[[], None]) -> None:
        """Until the filesystem is unmounted. `on_idle` is called before other tasks get to run."""
        self.task = trio.lowlevel.current_task()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._release_killed)
            while self.is_connected:
                is_idle = self._serve_slice(answer)
                on_idle()
                if is_idle and not self._resumed:
                    with trio.CancelScope() as self._sleep:
                        await trio.lowlevel.wait_readable(self.descriptor)
                else:
                    await trio.lowlevel.checkpoint()
            nursery.cancel_scope.cancel()

    @property
    def has_waiting(self) -> bool:
        return self.is_connected and (self.has_parked or bool(self._poll.poll(0)))

    @property
    def has_parked(self) -> bool:
        return bool(self._resumed or self._parked)

    def defer(self, request: memoryview) -> int:
        """The request will be answered through `reply`, with the number that this returns."""
        _, _, number, _, thread = IN_HEADER.unpack_from(request)
        self._waiting[number] = thread
        self._slice_ends = min(self._slice_ends, time.monotonic() + _SHORT_SLICE)
        return int(number)

    def park(self, request: memoryview, waiting: list[bytes] | None = None) -> None:
        """Keep a request until `resume`, or else in `waiting`, for `serve_again`."""
        self.defer(request)
        (self._parked if waiting is None else waiting).append(bytes(request))

    def resume(self) -> bool:
        """Returns whether any request was parked."""
        parked, self._parked = self._parked, []
        self.serve_again(parked)
        return bool(parked)

    def serve_again(self, requests: list[bytes]) -> None:
        if requests:
            self._resumed += requests
            self._sleep.cancel()

    def reply(self, number: int, error: int = 0) -> None:
        if self._waiting.pop(number, None) is not None:
            self._send([OUT_HEADER.pack(OUT_HEADER.size, -error, number)])

    def invalidate(self, outdated: Iterable[tuple[int, bytes]]) -> None:
        """Make the kernel forget each name in a folder or, with no name, an inode's content and attributes.

        It can wait for a request to be answered, so call it from another thread.
        """
        for inode, name in outdated:
            if name:
                entry = protocol.INVAL_ENTRY_OUT.pack(inode, len(name)) + name + b"\0"
                self._notify(protocol.NOTIFY_INVAL_ENTRY, entry)
            else:
                self._notify(protocol.NOTIFY_INVAL_INODE, protocol.INVAL_INODE_OUT.pack(inode, 0, 0))

    def _serve_slice(self, answer: Answer) -> bool:
        """Serve requests until other tasks are due. True if that is because none has come."""
        # A command takes a dozen steps. Under steady requests, each would otherwise wait for a whole slice.
        is_wanted = trio.lowlevel.current_statistics().tasks_runnable > 0
        buffer = memoryview(self._buffer)
        monotonic, send, header = time.monotonic, self._send, OUT_HEADER.pack
        self._slice_ends = monotonic() + (_SHORT_SLICE if is_wanted else _SLICE)
        while (now := monotonic()) < self._slice_ends:
            if self._resumed:
                request = memoryview(self._resumed.popleft())
                if self._waiting.pop(IN_HEADER.unpack_from(request)[2], None) is None:
                    continue  # its caller was killed
            elif size := self._receive(now):
                request = buffer[:size]
            else:
                return self.is_connected
            _, opcode, number, inode, thread = IN_HEADER.unpack_from(request)
            if opcode == INTERRUPT:
                self._interrupted.add(NUMBER.unpack_from(request, BODY)[0])
                self._has_interrupted.set()
                continue
            reply = answer(opcode, inode, thread, request)
            if type(reply) is bytes:
                send((header(16 + len(reply), 0, number), reply))
            elif isinstance(reply, int):
                send((header(16, -reply, number),))
            elif reply is not None:
                pieces: Sequence[Bytes] = reply  # type: ignore[assignment]
                send((header(16 + sum(map(len, pieces)), 0, number), *pieces))
        return False

    def _receive(self, now: float) -> int:
        """The size of the next request, or 0 if none comes soon."""
        read, buffer = self._read, self._buffer
        try:
            size = read(buffer)
            if not size and self.may_spin and (self._credit > 0 or not self.served % _TRIAL_AFTER):
                until = now + _SPIN
                while not (size := read(buffer)) and time.monotonic() < until:
                    pass
                self._credit = min(self._credit + 1, _MAX_CREDIT) if size else max(self._credit - 1, 0)
            while not size:
                is_short = self._waiting or self._slice_ends - now <= _SHORT_SLICE
                if is_short or not self._poll.poll(_LINGER):
                    return 0
                size = read(buffer)
        except OSError as error:
            if error.errno in (errno.ENODEV, errno.ECONNABORTED):
                self.is_connected = False
            elif error.errno != errno.ENOENT:  # which means that its caller was killed meanwhile
                raise
            return 0
        self.served += 1
        return size

    async def _release_killed(self) -> None:
        """Fail a waiting request once its caller is being killed, which the kernel leaves to us.

        A disk gives no EINTR for a signal that the program handles, so neither does this. The kernel reports
        only a request's first signal, so after that its thread has to be polled.
        """
        while True:
            await self._has_interrupted.wait()
            while interrupted := self._interrupted & self._waiting.keys():
                self._interrupted = interrupted
                for number in interrupted:
                    if is_being_killed(self._waiting[number]):
                        self.reply(number, errno.EINTR)
                await trio.sleep(_KILL_CHECK_SECONDS)
            self._interrupted, self._has_interrupted = set(), trio.Event()

    def _notify(self, kind: int, body: bytes) -> None:
        self._send([OUT_HEADER.pack(OUT_HEADER.size + len(body), kind, 0), body])

    def _send(self, pieces: Sequence[Bytes]) -> None:
        try:
            os.writev(self.descriptor, pieces)
        except OSError as error:
            # The caller was killed, the kernel had not cached the name, or the filesystem is unmounted.
            if error.errno not in (errno.ENOENT, errno.ENODEV, errno.ENOTDIR, errno.EINVAL):
                raise
