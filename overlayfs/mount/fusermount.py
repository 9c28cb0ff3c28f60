"""Mount and unmount through `fusermount3`, which needs no privileges."""

from __future__ import annotations

import os
import shutil
import socket
import subprocess
from pathlib import Path

from overtrace.store.errors import OvertraceError

from .table import SUBTYPE

_PROGRAM = "fusermount3"
_WITHOUT = "or record edits without a mount: overtrace watch"


def check() -> None:
    """Say what is missing, if this machine cannot mount."""
    if not hasattr(os, "O_PATH"):
        raise OvertraceError("mounts need Linux", _WITHOUT.removeprefix("or "))
    if not shutil.which(_PROGRAM):
        raise OvertraceError(
            f"FUSE is not installed: there is no {_PROGRAM}", f"apt install fuse3, {_WITHOUT}"
        )
    if not os.path.exists("/dev/fuse"):
        hint = f"run `modprobe fuse`, or give the container `--device /dev/fuse`, {_WITHOUT}"
        raise OvertraceError("FUSE is not available: there is no /dev/fuse", hint)
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        raise OvertraceError("you may not open /dev/fuse", f"have root run `chmod 666 /dev/fuse`, {_WITHOUT}")
    if os.getuid() and not os.path.exists("/etc/mtab"):  # a system that has never booted lacks it
        hint = "have root run `ln -s /proc/self/mounts /etc/mtab`"
        raise OvertraceError(f"there is no /etc/mtab, without which {_PROGRAM} cannot unmount", hint)


def mount(path: Path, source: str, allow_other: bool) -> int:
    """Returns the descriptor on which the kernel sends requests."""
    options = f"default_permissions,noatime,subtype={SUBTYPE},fsname={source}" + ",allow_other" * allow_other
    ours, theirs = socket.socketpair()
    with ours, theirs:
        done = subprocess.run(
            [_PROGRAM, "-o", options, "--", path],
            env={**os.environ, "_FUSE_COMMFD": str(theirs.fileno())},
            pass_fds=[theirs.fileno()],
            capture_output=True,
            errors="replace",
        )
        if done.returncode:
            is_option = "user_allow_other" in done.stderr
            hint = "have root add that line to /etc/fuse.conf" if is_option else "see `overtrace doctor`"
            raise OvertraceError(f"cannot mount at {path}: {done.stderr.strip()}", hint)
        device = socket.recv_fds(ours, 1, 1)[1][0]
    os.set_inheritable(device, False)
    return device


def unmount(path: Path, lazily: bool = False) -> bool:
    """False if something still uses the mount. `lazily` takes it out of sight even then."""
    command = [_PROGRAM, "-uz" if lazily else "-u", "--", os.fspath(path)]
    return subprocess.run(command, cwd="/", capture_output=True).returncode == 0
