"""Check a command and its choices, before any of the sandbox's code is loaded."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from overtrace.store.errors import Usage

from .confinement import Confinement

if TYPE_CHECKING:
    from overtrace.ops.core.repo import Repo

    from .job import Jobs


def check_command(operation: str, command: Sequence[str]) -> None:
    if isinstance(command, str) or not command or not command[0]:
        example = "claude" if operation == "run" else "pytest"
        raise Usage(
            f"{operation} needs a program and its arguments, after --",
            f"for example: overtrace {operation} -- {example}",
        )


def jobs_for(repo: Repo, command: Sequence[str], choices: Confinement) -> Jobs:
    """The sandbox's code loads only on Linux, so a machine that cannot mount is told that first."""
    from overtrace.overlayfs.mount import fusermount

    fusermount.check()
    from .job import Jobs

    return Jobs(repo, command, choices)
