"""What a fork of the resident process inherits, and so must have in common with the command it serves."""

from __future__ import annotations

import os
import re
import signal
import sys
import time
from collections.abc import Mapping

from . import proc
from .process import start_time

_STATUS = re.compile(
    rb"(?m)^(?:Umask|Uid|Gid|Groups|Cap(?:Prm|Eff|Bnd)|NoNewPrivs|Seccomp\w*|Cpus_allowed):.*"
)
_NAMESPACES = ("cgroup", "ipc", "mnt", "net", "pid", "user", "uts")
# The interpreter, the C library or our own modules read these as they load.
_READ_AT_START = ("LANG", "LC_", "LD_", "PYTHON", "OVERTRACE_LOG")
# A file's time, and a process's, can be this far behind the clock.
_TICK = 20_000_000


def of(pid: int, environ: Mapping[str, str]) -> object:
    """Equal for two processes only if they have the same rights, limits and view of the machine."""
    try:
        root = os.stat(f"/proc/{pid}/root")
        return (
            _STATUS.findall(proc.read(pid, "status")),
            proc.read(pid, "limits"),
            proc.read(pid, "attr/current"),
            # Each tab of a terminal has a scope of its own. A service's processes end with the service.
            re.sub(rb"(?m)/[^/\n]*\.scope$", b"", proc.read(pid, "cgroup")),
            [os.readlink(f"/proc/{pid}/ns/{name}") for name in _NAMESPACES],
            (root.st_dev, root.st_ino),
            os.getpriority(os.PRIO_PROCESS, pid),
            {name: value for name, value in environ.items() if name.startswith(_READ_AT_START)},
        )
    except OSError:  # it is not ours to look at, and so equals no other
        return object()


def ignored_signals(pid: int) -> list[signal.Signals]:
    """Of those that `nohup` or a shell's `&` has a program ignore."""
    found = re.search(rb"SigIgn:\t(\w+)", proc.read(pid, "status"))
    mask = int(found[1], 16) if found else 0
    return [each for each in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT) if mask >> (each - 1) & 1]


class Code:
    """The files of the interpreter and of each module that this process has loaded."""

    def __init__(self) -> None:
        files = (getattr(module, "__file__", None) for module in list(sys.modules.values()))
        self._files = [sys.executable, *(file for file in files if file and os.path.exists(file))]
        self._versions = self._look()
        age = time.clock_gettime(time.CLOCK_BOOTTIME) - int(start_time(os.getpid())) / os.sysconf(
            "SC_CLK_TCK"
        )
        # A file that changed after this may have been loaded before it did.
        started = time.time_ns() - int(age * 1e9) - _TICK
        self._is_known = all(not started < changed < time.time_ns() for *_, changed in self._versions)

    def is_current(self) -> bool:
        return self._is_known and self._look() == self._versions != []

    def _look(self) -> list[tuple[int, int, int]]:
        """Installers such as uv share files by hard links, and each new link moves the change time."""
        try:
            return [
                (each.st_ino, each.st_size, each.st_ctime_ns if each.st_nlink == 1 else each.st_mtime_ns)
                for each in map(os.stat, self._files)
            ]
        except OSError:
            return []
