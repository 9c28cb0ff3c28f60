"""Tell what an agent's shell line says about the tests. No label is better than a wrong one."""

from __future__ import annotations

import os
import re

from overtrace.store.errors import Usage
from overtrace.worktree.hook_formats import Event
from overtrace.worktree.test_results import is_test_command, result_annotations

from .repo import Repo

_INTERRUPTED = 130


def results_of(repo: Repo, event: Event, has_changed_files: bool) -> dict[str, str]:
    """Annotations for the state after the command, since agents often edit and test in one line."""
    if not is_test_command(event.command):
        return {}
    steps = [step.strip() for step in re.split(r"&&|\|\||[;\n]", event.command) if step.strip()]
    folders = [
        found[1].strip("\"'") for step in steps if (found := re.fullmatch(r"\(?(?:cd|pushd) +(.+)", step))
    ]
    ran_on_other_files = (
        re.search(r"\bgit stash\b", event.command)
        or not all(_is_inside(repo, folder) for folder in folders)
        or (has_changed_files and not is_test_command(steps[-1]))
    )
    if ran_on_other_files:
        return {}
    # A line's status is that of the tests only if nothing else in it can have decided it.
    is_one_chain = not re.search(r"[|;\n]|(?<![&>])&(?![&>])", event.command.strip())
    is_theirs = is_one_chain and (event.status == 0 or len(steps) == len(folders) + 1)
    status = event.status if is_theirs or event.status == _INTERRUPTED else None
    return result_annotations(event.command, status, event.output)


def _is_inside(repo: Repo, folder: str) -> bool:
    # The hook may be told the folder before the command or after it, so a relative one is not followed.
    if not re.match(r"[/~$`]", folder):
        return True
    try:
        repo.path(os.path.expanduser(folder))
    except Usage:
        return False
    return folder[0] in "/~"
