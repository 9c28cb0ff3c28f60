"""Stand-ins for the system's files that would mislead a program in the sandbox."""

from __future__ import annotations

import glob
import os
import pwd
import re
from collections.abc import Iterator
from pathlib import Path

from overtrace.worktree.policy.rules import read_start

_SSH_SETTINGS = Path("/etc/ssh/ssh_config")
_USERS = Path("/etc/passwd")
_LARGEST = 16 << 20


def stand_ins() -> dict[Path, str]:
    """Only the user is mapped into the sandbox, so root's files there seem to be a stranger's."""
    return dict([*_ssh_includes(), *_account()]) if os.geteuid() else {}


def _ssh_includes() -> Iterator[tuple[Path, str]]:
    """ssh refuses to start unless each file that its settings include is root's or the user's."""
    files = [_SSH_SETTINGS]
    for file in files:
        text = os.fsdecode(read_start(bytes(file), _LARGEST))
        if file != _SSH_SETTINGS:
            yield file, text
        for line in re.findall(r"(?im)^\s*include[\s=]+(.+)", text):
            for pattern in line.split():
                found = map(Path, sorted(glob.glob(str(_SSH_SETTINGS.parent / pattern.strip('"')))))
                files += [each for each in found if each not in files and each.is_file()]


def _account() -> Iterator[tuple[Path, str]]:
    """An account from LDAP or systemd comes through a socket that the sandbox does not have."""
    text = os.fsdecode(read_start(bytes(_USERS), _LARGEST))
    if not re.search(rf"(?m)^[^:]*:[^:]*:{os.geteuid()}:", text):
        try:
            name, _, *rest = pwd.getpwuid(os.geteuid())
        except KeyError:  # there is none outside either
            return
        yield _USERS, f"{text.rstrip()}\n{':'.join(map(str, [name, 'x', *rest]))}\n"
