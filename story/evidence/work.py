"""What is known of one unit of work while its evidence is gathered. Nothing here is scrubbed yet."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from overtrace.story.types import EventKind, Role, Run
from overtrace.story.write.english import words

from .commits import Commit
from .diffs import Diff
from .ledger import Ledger


class Finding(NamedTuple):
    """An event to be. It waits until every secret that the sources give away is known."""

    kind: EventKind
    time: float
    source: str
    text: str
    paths: Sequence[str] = ()
    run: Run | None = None
    undone: bool = False
    led_to: Sequence[str] = ()
    role: Role = ""


@dataclass
class Work:
    since: float
    until: float
    diff: Diff = field(default_factory=dict)
    ledger: Ledger = field(default_factory=Ledger)
    findings: list[Finding] = field(default_factory=list)
    # What hooks said of the edits: the requests behind them, and the transcripts that tell more.
    prompts: list[Finding] = field(default_factory=list)
    transcripts: list[str] = field(default_factory=list)
    # The subjects of its commits.
    subjects: list[str] = field(default_factory=list)
    last_edit: float = 0.0
    # Tests are not run again for a changelog, so edits of prose do not count here.
    last_code_edit: float = 0.0
    skipped_records: int = 0

    def has(self, kind: EventKind) -> bool:
        return any(finding.kind == kind for finding in self.findings)

    def topic(self) -> set[str]:
        """The words of the change. They are not scrubbed, so they only serve to rank what was said."""
        lines = (line[:200] for each in self.diff.values() for line in (*each.added, *each.removed))
        return words("\n".join([*self.subjects, *islice(self.diff, 1000), *islice(lines, 3000)]))


def commit_finding(commit: Commit, paths: Sequence[str]) -> Finding:
    return Finding("commit", commit.time, f"commit {commit.id[:12]}", commit.message, paths)


def unread_test_finding(command: str, time: float, source: str) -> Finding:
    return Finding("test", time, source, f"The tests were run, and their result is unknown\n{command}")


def perhaps_not_final(run: Finding) -> Finding:
    return run._replace(text=run.text.replace("\n", ", perhaps not on the final code\n", 1))


def test_finding(annotations: Mapping[str, str], time: float, source: str) -> Finding | None:
    """Annotations can be set by hand, so a count that is no number is no count."""
    outcome = annotations.get("tests")
    if outcome not in ("pass", "fail"):
        return None
    given = (annotations.get(f"tests.{name}", "") for name in ("passed", "failed", "skipped"))
    passed, failed, skipped = (int(each) if re.fullmatch(r"[0-9]{1,9}", each) else None for each in given)
    counts = [] if passed is None else [f"{passed} passed"]
    counts += [f"{number} {name}" for name, number in (("failed", failed), ("skipped", skipped)) if number]
    headline = "The tests passed" if outcome == "pass" else "The tests failed"
    if outcome == "fail" and not failed and annotations.get("tests.command"):
        headline, counts = "The test command failed, and whether any test did is unknown", []
    text = f"{headline}{': ' if counts else ''}{', '.join(counts)}\n{annotations.get('tests.command', '')}"
    return Finding(
        "test", time, f"{source} (tests={outcome})", text, (), Run(outcome == "pass", passed, failed, skipped)
    )
