"""The choices that `run`, `test` and `bisect` take about their command."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypedDict

from overtrace.store.errors import Usage

if TYPE_CHECKING:
    from overtrace.ops.core.repo import Repo

    from .job import Jobs


class Confinement(TypedDict, total=False):
    # Whose state the command gets, when its name does not say: claude, codex, cursor or gemini.
    agent: str | None
    # Both are on unless they are turned off.
    network: bool
    sandbox: bool
    # More paths to show, and variables to pass although they look secret.
    readable: Sequence[str]
    writable: Sequence[str]
    env: Sequence[str]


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
