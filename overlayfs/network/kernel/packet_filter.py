"""Classic BPF programs, which the kernel runs on packets without any module or privilege."""

from __future__ import annotations

import ctypes
import fcntl
import socket
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from .netlink import Subnet

Step = tuple[int, int, int, int]

_LOAD_WORD, _LOAD_HALF, _LOAD_BYTE_AFTER, _LOAD_WORD_AFTER, _SKIP_IP_HEADER = 0x20, 0x28, 0x50, 0x40, 0xB1
_SKIP_NOTHING, _AND, _JUMP, _IF_EQUAL, _RETURN = 0x01, 0x54, 0x05, 0x15, 0x06
_DROP, _PASS = (_RETURN, 0, 0, 0), (_RETURN, 0, 0, 0xFFFFFFFF)
# Each IP version's EtherType, and where in a frame its destination lies.
_FRAMES = {4: (0x0800, 30), 6: (0x86DD, 38)}
_ETHER_TYPE = 12
_TCP_SEQUENCE, _TCP_FLAGS, _RESET_AND_ACK = 4, 13, 0x14
_SO_ATTACH_FILTER = 26
_TUNATTACHFILTER = 0x400054D5 | struct.calcsize("HP") << 16


def close_destinations(tap: int, closed: Sequence[Subnet]) -> None:
    """Drop each frame for these subnets, and all that is not IP.

    Routes would not do: a socket that is bound to the interface gets past them.
    """
    program: list[Step] = []
    for version, (ether_type, offset) in _FRAMES.items():
        block = [step for subnet in closed if subnet.version == version for step in _drop(subnet, offset)]
        program += [(_LOAD_HALF, 0, 0, _ETHER_TYPE), (_IF_EQUAL, 1, 0, ether_type)]
        program += [(_JUMP, 0, 0, len(block) + 1), *block, _PASS]
    with _compiled([*program, _DROP]) as compiled:
        fcntl.ioctl(tap, _TUNATTACHFILTER, compiled)


def keep_refusals(raw: socket.socket) -> None:
    """Let a raw TCP socket see only the resets that answer a connection to a closed port."""
    start = _SKIP_IP_HEADER if raw.family == socket.AF_INET else _SKIP_NOTHING
    program = [
        (start, 0, 0, 0),
        (_LOAD_BYTE_AFTER, 0, 0, _TCP_FLAGS),
        (_IF_EQUAL, 0, 3, _RESET_AND_ACK),
        (_LOAD_WORD_AFTER, 0, 0, _TCP_SEQUENCE),
        (_IF_EQUAL, 0, 1, 0),
        _PASS,
        _DROP,
    ]
    with _compiled(program) as compiled:
        raw.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, compiled)


def _drop(subnet: Subnet, offset: int) -> list[Step]:
    steps = [_DROP]
    for at in reversed(range(0, len(subnet.netmask.packed), 4)):
        mask, word = (int.from_bytes(a.packed[at : at + 4]) for a in (subnet.netmask, subnet.network_address))
        if mask:
            steps[:0] = [
                (_LOAD_WORD, 0, 0, offset + at),
                (_AND, 0, 0, mask),
                (_IF_EQUAL, 0, len(steps), word),
            ]
    return steps


@contextmanager
def _compiled(program: Sequence[Step]) -> Iterator[bytes]:
    """A `struct sock_fprog`, which points into memory that lasts as long as the block."""
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    yield struct.pack("HP", len(program), ctypes.addressof(code))
