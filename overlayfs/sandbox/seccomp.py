"""A system call filter. The command shares the user's terminal, so it must not be able to type into it."""

from __future__ import annotations

import errno
import os
import struct
import termios

# Each instruction set that a machine runs: its audit number, `ioctl` numbers and `keyctl` numbers.
_MACHINES = {
    "x86_64": ((0xC000003E, (16, 0x40000202), (250, 0x400000FA)), (0x40000003, (54,), (288,))),
    "aarch64": ((0xC00000B7, (29,), (219,)), (0x40000028, (54,), (311,))),
    "riscv64": ((0xC00000F3, (29,), (219,)),),
}

_LOAD, _IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ALLOW, _DENY = 0x7FFF0000, 0x00050000 | errno.EPERM
# Offsets in `struct seccomp_data`. The kernel reads only the low half of an ioctl's request, and so do we.
_NUMBER, _INSTRUCTION_SET, _REQUEST = 0, 4, 24


def seccomp_filter() -> bytes | None:
    """Refuse TIOCSTI, TIOCLINUX, and `keyctl`, which reads the login session's keys. None if we cannot."""
    instruction_sets = _MACHINES.get(os.uname().machine)
    if instruction_sets is None:
        return None
    deny, allow = (_RETURN, 0, 0, _DENY), (_RETURN, 0, 0, _ALLOW)
    on_ioctl = [
        (_LOAD, 0, 0, _REQUEST),
        (_IF_EQUAL, 2, 0, termios.TIOCSTI),
        (_IF_EQUAL, 1, 0, termios.TIOCLINUX),
        allow,
        deny,
    ]
    program = [(_LOAD, 0, 0, _INSTRUCTION_SET)]
    for audit, ioctls, keyctls in instruction_sets:
        block = [(_LOAD, 0, 0, _NUMBER)]
        for number in ioctls:
            block += [(_IF_EQUAL, 0, len(on_ioctl), number), *on_ioctl]
        for number in keyctls:
            block += [(_IF_EQUAL, 0, 1, number), deny]
        program += [(_IF_EQUAL, 0, len(block) + 1, audit), *block, allow]
    return b"".join(struct.pack("HBBI", *step) for step in [*program, deny])
