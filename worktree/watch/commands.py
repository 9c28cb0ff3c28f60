"""Recognise programs that make one change and end, so that all of it can go into one checkpoint."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from overtrace.system import proc
from overtrace.system.log import ignoring

# The longest that a checkpoint waits for such a program, in seconds.
LONGEST_WAIT = 5.0

_PROGRAMS = {b"git", b"rm", b"mv", b"cp", b"patch", b"tar", b"unzip", b"chmod"}
_GIT_COMMANDS = {b"apply", b"checkout", b"clean", b"mv", b"reset", b"restore", b"rm", b"stash", b"switch"}
# These wait for the user.
_INTERACTIVE = {b"-i", b"--interactive", b"--patch"}


def is_one_change(name: bytes, command: bytes) -> bool:
    """`name` and `command` are a process's `comm` and `cmdline`."""
    words = command.split(b"\0")[1:]
    if name == b"git":
        return not _GIT_COMMANDS.isdisjoint(words) and _INTERACTIVE.isdisjoint(words) and b"-p" not in words
    return name in _PROGRAMS and _INTERACTIVE.isdisjoint(words)


def is_being_changed(root: Path) -> bool:
    """Whether such a program is running in this folder. Only Linux can tell."""
    return any(folder.is_relative_to(root) for folder in _working_folders())


def _working_folders() -> Iterator[Path]:
    for pid in filter(str.isdigit, os.listdir("/proc") if os.path.isdir("/proc/self") else ()):
        with ignoring(OSError):  # it has ended, or is another user's
            name = proc.read(pid, "comm", 4096).rstrip(b"\n")
            if name in _PROGRAMS and is_one_change(name, proc.read(pid, "cmdline", 4096)):
                yield Path(os.readlink(f"/proc/{pid}/cwd"))
