"""Tell what an agent's shell line says about the tests. No label is better than a wrong one."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable

from .runner_inputs import possible_inputs
from .runner_output import is_test_command, result_annotations

_INTERRUPTED = 130


def results_of(
    command: str,
    status: int | None,
    output: str,
    is_ours: Callable[[str], bool],
    has_changed_files: bool,
    changed: Iterable[str] = (),
) -> dict[str, str]:
    """Annotations for the state after the command, since agents often edit and test in one line.

    `is_ours` tells whether an absolute path is in the repository. `changed` are the paths that anyone
    changed while the line ran.
    """
    if not is_test_command(command):
        return {}
    steps = [step.strip() for step in re.split(r"&&|\|\||[;\n]", command) if step.strip()]
    folders = [
        found[1].strip("\"'") for step in steps if (found := re.fullmatch(r"\(?(?:cd|pushd) +(.+)", step))
    ]
    may_have_changed = has_changed_files or re.search(r"\bgit (?:checkout|switch|restore|reset)\b", command)
    ran_on_other_files = (
        re.search(r"\bgit stash\b", command)
        or not all(_stays_inside(folder, is_ours) for folder in folders)
        or (may_have_changed and not is_test_command(steps[-1]))
    )
    runs = sum(map(is_test_command, steps))
    only_tests = len(steps) == len(folders) + runs
    # The line edits nothing, so someone else did, and the tests may have read the files before that.
    if ran_on_other_files or (only_tests and possible_inputs(changed, (), command)):
        return {}
    # A line's status is that of the tests only if nothing else in it can have decided it.
    is_one_chain = not re.search(r"[|;\n]|(?<![&>])&(?![&>])", command.strip())
    is_theirs = is_one_chain and (status == 0 or only_tests)
    status = status if is_theirs or status == _INTERRUPTED else None
    # The counts of several runs may add up or repeat each other, and the last may hide a failure.
    is_repeated = runs > 1 or re.search(r"\bdo\b(?s:.*)\bdone\b", command)
    return result_annotations(command, status, "" if is_repeated else output)


def _stays_inside(folder: str, is_ours: Callable[[str], bool]) -> bool:
    if folder.startswith(("/", "~")):
        return is_ours(os.path.expanduser(folder))
    # We may be told the folder before the command or after it, so a relative one is not followed.
    return not re.match(r"[$`-]", folder) and ".." not in folder.split("/")
