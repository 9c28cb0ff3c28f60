"""A checkpoint with what is known of it: who wrote it, why, and how its tests went."""

from __future__ import annotations

import os
from typing import NamedTuple

from overtrace.store.checkpoints import KEPT_PATHS, Checkpoint
from overtrace.store.diff.files import file_changes
from overtrace.store.queries import browsing
from overtrace.store.store import Store
from overtrace.store.wording import some

_TITLES = {
    "base": "Base",
    "fork": "Forked",
    "accept": "Accepted",
    "discard": "Discarded",
    "restore": "Restored",
    "apply": "Applied a checkpoint",
    "revert": "Reverted a checkpoint",
    "merge": "Merged",
    "pull": "Pulled the worktree",
    "follow": "Followed the worktree",
    "undo": "Undone",
    "git": "Git's HEAD or index moved",
}
_COUNTED = ("failed", "passed", "skipped")
_LONGEST_TITLE = 200


class Step(NamedTuple):
    checkpoint: Checkpoint
    labels: dict[str, str]
    # For an accept or a discard of only some of the pending work, the paths that it took.
    part: list[bytes]

    @classmethod
    def of(cls, store: Store, checkpoint: Checkpoint) -> Step:
        old, new = change_of(store, checkpoint) if checkpoint.cause == "accept" else (checkpoint, checkpoint)
        part = []
        if checkpoint.cause == "discard":
            part = store.checkpoints.paths(checkpoint)
        elif new.tree != checkpoint.tree:
            part = [change.path for change in file_changes(store, old.tree, new.tree)]
        return cls(checkpoint, store.checkpoints.annotations(checkpoint), part)

    @property
    def title(self) -> str:
        """Its message, or else the operation that made it, or else the names of the files that changed."""
        kept = self.checkpoint.kept_paths
        if message := self.checkpoint.message.strip():
            return _worded(self.checkpoint.cause, message.splitlines()[0][:_LONGEST_TITLE])
        if self.part:
            return f"{_TITLES[self.checkpoint.cause]} part: {_names(self.part)}"
        if self.is_operation:
            return _TITLES[self.checkpoint.cause]
        if kept is None:
            return f"More than {KEPT_PATHS} files"
        return _names(kept.split(b"\0")) or "No change"

    @property
    def is_operation(self) -> bool:
        return self.checkpoint.cause in _TITLES

    @property
    def author(self) -> str:
        """The agent and its tool, or else the program that wrote."""
        process = self.checkpoint.process
        named = [self.labels[key] for key in ("agent", "tool") if key in self.labels]
        return " · ".join(named) or (process.name if process else "")

    @property
    def prompt(self) -> str:
        return self.labels.get("prompt", "")

    @property
    def tests(self) -> str:
        """`pass`, `fail` or nothing."""
        result = self.labels.get("tests", "")
        return result if result in ("pass", "fail") else ""

    @property
    def test_counts(self) -> list[str]:
        counts = ((self.labels.get(f"tests.{name}", "0"), name) for name in _COUNTED)
        found = [f"{number[:12]} {name}" for number, name in counts if number != "0"]
        # A run can fail with no failed test, as when it cannot import one.
        verdict = "passed" if self.tests == "pass" else "failed"
        return found if found and found[0].endswith(verdict) else [f"tests {verdict}", *found]

    @property
    def other_labels(self) -> dict[str, str]:
        """Those that a page does not show in a place of their own."""
        shown = {"prompt", "agent", "tool", "model", "session"}
        if self.tests:
            shown |= {"tests", "tests.command", *(f"tests.{name}" for name in _COUNTED)}
        return {key: value for key, value in self.labels.items() if key not in shown}


def change_of(store: Store, checkpoint: Checkpoint) -> tuple[Checkpoint, Checkpoint]:
    """The two states that show what a step did. A base changes nothing, whatever it branched from."""
    before = browsing.previous(store, checkpoint) or checkpoint
    if before.tree == checkpoint.tree:
        # An accept and its undo change no file of the trace. They move its base by what they wrote.
        if checkpoint.cause in ("accept", "undo") and before.base != checkpoint.base:
            return store.traces.base_of(before), store.traces.base_of(checkpoint)
        # Discarding a whole trace drops all that was pending.
        if checkpoint.cause == "discard":
            return checkpoint, store.traces.base_of(checkpoint)
    return before, checkpoint


def _worded(cause: str, message: str) -> str:
    """An operation's message reads on from its cause, which `log` prints before it."""
    if cause == "undo":
        return message.replace("reverse ", "Undid the ", 1)
    if cause == "git" and message in ("index", "stash", "refs"):
        return f"Git's {message} changed"
    if cause in _TITLES and message.startswith(("from ", "in favour of ")):
        return f"{_TITLES[cause]} {message}"
    return message


def _names(paths: list[bytes]) -> str:
    return some([os.fsdecode(path.rpartition(b"/")[2] if paths[1:] else path) for path in paths], 3)
